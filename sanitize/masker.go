package sanitize

import (
	"encoding/binary"
	"io"
)

// A sieve lets a stream be searched by samples. Every match covers one whole four-byte window of those that start
// stride bytes apart, and the sieve knows each window that the start of a needle can have.
//
// It searches 32 KiB in 3 to 5 µs, where the index takes 36 to 46. A whole download from a secret's host takes
// about 85 µs for as much.
type sieve struct {
	stride  int
	windows [1 << 12]uint64
	byFirst [256][]*needle
}

func newSieve(needles []*needle) *sieve {
	v := &sieve{stride: 13}
	for _, n := range needles {
		v.stride = min(v.stride, len(n.text)-3)
		v.byFirst[n.text[0]] = append(v.byFirst[n.text[0]], n)
	}
	for _, n := range needles {
		for i := range v.stride {
			v.learn("", n.text[i:], n.wraps)
			if n.wraps && i > 0 {
				for _, gap := range lineBreaks {
					v.learn(gap, n.text[i:], true)
				}
			}
		}
	}
	return v
}

var lineBreaks = []string{"\r", "\n", "\r\n"}

func windowBit(window []byte) uint32 { return binary.LittleEndian.Uint32(window) * 0x9E3779B1 >> 14 }

// learn adds each window that starts with head and goes on with rest, broken into lines anywhere if it wraps.
func (v *sieve) learn(head, rest string, wraps bool) {
	if len(head) >= 4 {
		bit := windowBit([]byte(head))
		v.windows[bit/64] |= 1 << (bit % 64)
		return
	}
	head += rest[:1]
	v.learn(head, rest[1:], wraps)
	if wraps && len(head) < 4 {
		for _, gap := range lineBreaks {
			v.learn(head+gap, rest[1:], true)
		}
	}
}

// candidates calls try for every place where a needle, or its start at the end of text, can be.
func (v *sieve) candidates(text []byte, try func(n *needle, i int)) {
	between := func(from, to int) {
		for i := max(from, 0); i < to; i++ {
			for _, n := range v.byFirst[text[i]] {
				try(n, i)
			}
		}
	}
	at, stride := 0, v.stride
	for ; at+4 <= len(text); at += stride {
		if bit := windowBit(text[at : at+4]); v.windows[bit/64]&(1<<(bit%64)) != 0 {
			between(at-stride+1, at+1)
		}
	}
	between(at-stride+1, len(text))
}

// MaskSecrets returns a writer that passes bytes on to w, with each configured
// secret overwritten by as many asterisks. It holds back only what could be the
// start of one. Close writes that out, and leaves w open.
func (s *Sanitizer) MaskSecrets(w io.Writer) io.WriteCloser { return &masker{s: s, w: w} }

type masker struct {
	s    *Sanitizer
	w    io.Writer
	held []byte // as it came, since one secret may start inside another
	out  []byte // held, as it will go out
	err  error
}

func (m *masker) Write(p []byte) (int, error) {
	if m.err != nil {
		return 0, m.err
	}
	if len(m.s.needles) == 0 {
		return m.w.Write(p)
	}
	m.held, m.out = append(m.held, p...), append(m.out, p...)
	text, out := m.held, m.out
	hold := len(text)
	m.s.sieve().candidates(text, func(n *needle, i int) {
		end, whole := matchNeedle(n, text, i)
		for j := i; whole && j < end; j++ {
			if !n.wraps || text[j] != '\n' && text[j] != '\r' {
				out[j] = '*'
			}
		}
		// A line that chances to end in the first letters of an encoding must not stall a stream.
		lineEnd := n.wraps && end-i < 6 && text[len(text)-1] == '\n'
		if !whole && end > 0 && !lineEnd {
			hold = min(hold, i)
		}
	})
	if hold > 0 {
		if _, m.err = m.w.Write(out[:hold]); m.err != nil {
			return 0, m.err
		}
	}
	m.held, m.out = append(m.held[:0], text[hold:]...), append(m.out[:0], out[hold:]...)
	return len(p), nil
}

func (m *masker) Close() error {
	if len(m.out) > 0 && m.err == nil {
		_, m.err = m.w.Write(m.out)
	}
	m.held, m.out = nil, nil
	return m.err
}
