package sanitize

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"
)

// A renderer collects cleaned text.
type renderer struct {
	out     []byte
	rewound bool // the next visible text replaces the line
}

// render applies gaps and masks to text[from:to].
func render(text string, from, to int, gaps []gap, hits []hit) string {
	if !changes(from, to, gaps, hits) {
		return text[from:to]
	}
	r := renderer{out: make([]byte, 0, to-from+64)}
	at := from
	upTo := func(end int) {
		for ; len(gaps) > 0 && gaps[0].start < end; gaps = gaps[1:] {
			g := gaps[0]
			if g.end <= at || g.kind == benign {
				continue
			}
			r.write(text[at:max(at, g.start)])
			r.gap(text[g.start:g.end], g.kind)
			at = g.end
		}
		if at < end {
			r.write(text[at:end])
			at = end
		}
	}
	for _, h := range hits {
		if h.kind == "" || h.end <= at || h.start >= to {
			continue
		}
		upTo(h.start)
		if end := min(h.end, to); at < end { // else it lay inside a sequence that is gone
			r.mask(h.kind, text[at:end])
			at = end
		}
	}
	upTo(to)
	return string(r.out)
}

func changes(from, to int, gaps []gap, hits []hit) bool {
	for _, g := range gaps {
		if g.kind != benign && g.end > from && g.start < to {
			return true
		}
	}
	for _, h := range hits {
		if h.kind != "" && h.end > from && h.start < to {
			return true
		}
	}
	return false
}

func (r *renderer) write(s string) {
	if s == "" {
		return
	}
	if r.rewound && s[0] != '\n' && s[0] != '\r' {
		r.out = r.out[:bytes.LastIndexByte(r.out, '\n')+1]
	}
	r.rewound = false
	r.out = append(r.out, s...)
}

func (r *renderer) gap(s string, kind gapKind) {
	switch c, _ := utf8.DecodeRuneInString(s); {
	case kind == erased:
	case kind == rewind:
		r.rewound = true
	case kind == invalid:
		r.write(string(utf8.RuneError))
	case c < ' ':
		r.write(string('␀' + c))
	case c == 0x7f:
		r.write("␡")
	default:
		r.write(fmt.Sprintf("<U+%04X>", c))
	}
}

// mask stands in for s, and keeps its line ends.
func (r *renderer) mask(kind, s string) {
	r.write(maskOpen + kind + maskClose)
	for line := range strings.Lines(s) {
		if strings.HasSuffix(line, "\r\n") {
			r.write("\r\n")
		} else if strings.HasSuffix(line, "\n") {
			r.write("\n")
		}
	}
}
