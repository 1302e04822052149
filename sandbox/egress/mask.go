package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// masking hides secrets in one response, without changing any length.
type masking struct {
	forms   []string
	encoded func(io.Writer) io.WriteCloser // may be nil
}

// copy streams src to dst. After an error, what could be the start of a secret
// is never written.
func (m *masking) copy(dst io.Writer, src io.Reader) error {
	p := &pacer{out: dst, newMasker: m.encoded}
	p.exact.out = &p.ready
	for _, form := range m.forms {
		p.exact.forms = append(p.exact.forms, []byte(form))
	}
	if err := p.restart(); err != nil {
		return err
	}
	if err := pump(p, src); err != nil {
		return err
	}
	if err := errors.Join(p.exact.release(len(p.exact.masked)), p.restart()); err != nil {
		return err
	}
	_, err := p.ready.WriteTo(dst)
	return err
}

const maxHeldBytes = 1 << 10

// pacer holds back the end of an unfinished line, whatever it says. A masker
// alone pauses only at the start of a secret, so a sandbox that had a host echo
// its guesses could learn the secret from the pauses, byte by byte.
type pacer struct {
	// Bytes pass through exact, encoded (if any), ready and out.
	exact     overwriter
	encoded   io.WriteCloser
	newMasker func(io.Writer) io.WriteCloser
	ready     bytes.Buffer
	out       io.Writer

	pending int // taken and not yet passed on
	line    int // bytes since the last line break
}

// restart flushes the masker of encoded forms, and starts another.
func (p *pacer) restart() (err error) {
	if p.encoded != nil {
		err = p.encoded.Close()
	}
	if p.newMasker != nil {
		p.encoded = p.newMasker(&p.ready)
		p.exact.out = p.encoded
	}
	return err
}

func (p *pacer) Write(data []byte) (int, error) {
	if _, err := p.exact.Write(data); err != nil {
		return 0, err
	}
	tail := data[max(0, len(data)-maxHeldBytes):]
	if i := bytes.LastIndexAny(tail, "\r\n"); i >= 0 {
		p.line = len(tail) - i - 1
	} else {
		p.line = min(p.line+len(tail), maxHeldBytes)
	}
	p.pending += len(data)
	// Waiting past a line break, for the rest of wrapped base64, would show too.
	if p.line < maxHeldBytes && p.ready.Len() < p.pending-p.line {
		if err := p.restart(); err != nil {
			return 0, err
		}
	}
	due := p.ready.Next(p.pending - p.line)
	p.pending -= len(due)
	if len(due) == 0 {
		return len(data), nil
	}
	_, err := p.out.Write(due)
	return len(data), err
}

func (m *masking) text(s string) string {
	var out strings.Builder
	if err := m.copy(&out, strings.NewReader(s)); err != nil {
		return ""
	}
	return out.String()
}

// header masks values, and drops a field whose name holds a secret. Parsing
// has changed the letter case of names.
func (m *masking) header(h http.Header) {
	for name, values := range h {
		lower := strings.ToLower(name)
		if m.text(lower) != lower ||
			slices.ContainsFunc(m.forms, func(f string) bool { return strings.Contains(lower, strings.ToLower(f)) }) {
			delete(h, name)
			continue
		}
		for i, value := range values {
			values[i] = m.text(value)
		}
	}
}

// overwriter writes stars over each of forms, even when split across writes or
// overlapping. It holds back only what could be the start of one.
type overwriter struct {
	out           io.Writer
	forms         [][]byte
	plain, masked []byte
}

func (o *overwriter) Write(p []byte) (int, error) {
	o.plain, o.masked = append(o.plain, p...), append(o.masked, p...)
	safe := len(o.plain)
	for _, form := range o.forms {
		for at := 0; ; at++ {
			i := bytes.Index(o.plain[at:], form)
			if i < 0 {
				break
			}
			at += i
			for j := range form {
				o.masked[at+j] = '*'
			}
		}
		for at := max(0, len(o.plain)-len(form)+1); at < safe; at++ {
			if bytes.HasPrefix(form, o.plain[at:]) {
				safe = at
			}
		}
	}
	return len(p), o.release(safe)
}

func (o *overwriter) release(n int) error {
	if n == 0 {
		return nil
	}
	_, err := o.out.Write(o.masked[:n])
	o.plain, o.masked = slices.Delete(o.plain, 0, n), slices.Delete(o.masked, 0, n)
	return err
}
