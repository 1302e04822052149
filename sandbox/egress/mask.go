package egress

import (
	"bytes"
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
	paced := &pacer{out: dst}
	exact := &overwriter{out: &paced.ready}
	for _, form := range m.forms {
		exact.forms = append(exact.forms, []byte(form))
	}
	var encoded io.WriteCloser
	if m.encoded != nil {
		encoded = m.encoded(&paced.ready)
		exact.out = encoded
	}
	paced.maskers = exact
	err := pump(paced, src)
	if err == nil {
		err = exact.release(len(exact.masked))
	}
	if err == nil && encoded != nil {
		err = encoded.Close()
	}
	if err == nil {
		_, err = paced.ready.WriteTo(dst)
	}
	return err
}

const maxHeldBytes = 1 << 10

// pacer holds back the end of an unfinished line, whatever it says. A masker
// alone pauses only at the start of a secret, so a sandbox that had a host echo
// its guesses could learn the secret from the pauses, byte by byte.
type pacer struct {
	maskers io.Writer // they write to ready
	ready   bytes.Buffer
	out     io.Writer
	pending int // taken and not yet passed on
	line    int // bytes since the last line break
}

func (p *pacer) Write(data []byte) (int, error) {
	if _, err := p.maskers.Write(data); err != nil {
		return 0, err
	}
	tail := data[max(0, len(data)-maxHeldBytes):]
	if i := bytes.LastIndexAny(tail, "\r\n"); i >= 0 {
		p.line = len(tail) - i - 1
	} else {
		p.line = min(p.line+len(tail), maxHeldBytes)
	}
	p.pending += len(data)
	due := p.ready.Next(p.pending - p.line)
	if p.pending -= len(due); len(due) == 0 {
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
		if m.text(lower) != lower || slices.ContainsFunc(m.forms, func(f string) bool { return strings.Contains(lower, strings.ToLower(f)) }) {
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
