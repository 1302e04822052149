package sanitize

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"
)

// A page collects cleaned text.
type page struct {
	out     []byte
	rewound bool // the next visible text replaces the line
}

// render applies gaps and masks to text[from:to].
func render(text string, from, to int, gaps []gap, hits []hit) string {
	if !changes(from, to, gaps, hits) {
		return text[from:to]
	}
	p := page{out: make([]byte, 0, to-from+64)}
	at := from
	upTo := func(end int) {
		for ; len(gaps) > 0 && gaps[0].start < end; gaps = gaps[1:] {
			g := gaps[0]
			if g.end <= at || g.kind == benign {
				continue
			}
			p.write(text[at:max(at, g.start)])
			p.gap(text[g.start:g.end], g.kind)
			at = g.end
		}
		if at < end {
			p.write(text[at:end])
			at = end
		}
	}
	for _, h := range hits {
		if h.kind == "" || h.end <= at || h.start >= to {
			continue
		}
		upTo(h.start)
		if end := min(h.end, to); at < end { // else it lay inside a sequence that is gone
			p.mask(h.kind, text[at:end])
			at = end
		}
	}
	upTo(to)
	return string(p.out)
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

func (p *page) write(s string) {
	if s == "" {
		return
	}
	if p.rewound && s[0] != '\n' && s[0] != '\r' {
		p.out = p.out[:bytes.LastIndexByte(p.out, '\n')+1]
	}
	p.rewound = false
	p.out = append(p.out, s...)
}

func (p *page) gap(s string, kind gapKind) {
	switch c, _ := utf8.DecodeRuneInString(s); {
	case kind == erased:
	case kind == rewind:
		p.rewound = true
	case kind == invalid:
		p.write(string(utf8.RuneError))
	case c < ' ':
		p.write(string('␀' + c))
	case c == 0x7f:
		p.write("␡")
	default:
		p.write(fmt.Sprintf("<U+%04X>", c))
	}
}

// mask stands in for s, and keeps its line ends.
func (p *page) mask(kind, s string) {
	p.write(maskOpen + kind + maskClose)
	for line := range strings.Lines(s) {
		if strings.HasSuffix(line, "\r\n") {
			p.write("\r\n")
		} else if strings.HasSuffix(line, "\n") {
			p.write("\n")
		}
	}
}
