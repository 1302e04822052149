package sanitize

import (
	"cmp"
	"slices"
	"sort"
	"strings"
)

// A hit is a span to mask or, if it has no kind, only to flag.
type hit struct {
	start, end int
	kind, flag string
	more       bool // a further line of the credential before it
}

// A trigger is something to try wherever its first three bytes occur. One field is set.
type trigger struct {
	needle *needle
	format *format
	phrase *phrase
	prefix string // of the format
}

// An index finds triggers in one pass, at one table look-up a byte.
type index struct {
	maybe    [1 << 15]bool // spares a look-up in triggers: 130 µs on 16 KiB of output, a tenth of a call
	triggers map[uint32][]trigger
}

// fold makes grams blind to letter case. Each trigger then compares exactly, if it wants to.
const fold = 0x202020

func slot(gram uint32) uint32 { return gram * 0x9E3779B1 >> 17 }

func (x *index) add(start string, t trigger) {
	gram := uint32(start[0])<<16 | uint32(start[1])<<8 | uint32(start[2]) | fold
	if x.triggers == nil {
		x.triggers = map[uint32][]trigger{}
	}
	x.maybe[slot(gram)] = true
	if !slices.Contains(x.triggers[gram], t) {
		x.triggers[gram] = append(x.triggers[gram], t)
	}
}

// next returns the first place at or after i that has triggers, or none and the end of text.
func (x *index) next(text string, i int) (int, []trigger) {
	if i+2 >= len(text) {
		return len(text), nil
	}
	maybe := &x.maybe
	window := uint32(text[i])<<8 | uint32(text[i+1])
	for i += 2; i < len(text); i++ {
		window = window<<8 | uint32(text[i])
		if gram := window&0xFFFFFF | fold; maybe[slot(gram)] {
			if t := x.triggers[gram]; t != nil {
				return i - 2, t
			}
		}
	}
	return len(text), nil
}

// find appends the hits in text, in no order.
func (s *Sanitizer) find(hits []hit, text string) []hit {
	readTo := 0 // formats have already read up to here
	for i, triggers := s.index.next(text, 0); triggers != nil; i, triggers = s.index.next(text, i+1) {
		for _, t := range triggers {
			switch {
			case t.needle != nil:
				if end, whole := matchNeedle(t.needle, text, i); whole {
					hits = append(hits, hit{start: i, end: end, kind: t.needle.kind, flag: flagSecret})
				}
			case t.phrase != nil:
				if end := t.phrase.match(text, i); end > 0 {
					hits = append(hits, hit{start: i, end: end, flag: flagInstructions})
				}
			case i >= readTo && t.format.starts(text, i, t.prefix):
				var read int
				hits, read = t.format.find(hits, text, i, i+len(t.prefix))
				readTo = max(readTo, read)
			}
		}
	}
	for _, p := range s.patterns {
		group := max(0, p.SubexpIndex("secret"))
		for _, m := range p.FindAllStringSubmatchIndex(text, -1) {
			if start, end := m[2*group], m[2*group+1]; start < end {
				hits = append(hits, hit{start: start, end: end, kind: p.kind, flag: flagCredential})
			}
		}
	}
	return hits
}

// findHits returns the hits in order, with no two masks overlapping. It looks
// at text without its gaps, where a split credential is whole again, and with
// them, where an escape has not eaten a first letter or joined two words.
func (s *Sanitizer) findHits(text string, gaps []gap) []hit {
	hits := s.find(nil, text)
	if len(gaps) == 0 {
		return merge(hits)
	}
	// A NUL after a whole credential ends it, as in /proc/self/environ.
	ended := map[int]bool{}
	for _, h := range hits {
		if h.end < len(text) && text[h.end] == 0 && h.flag == flagCredential {
			ended[h.start] = true
		}
	}
	raw := len(hits)
	stripped, shifts := strip(text, gaps)
	hits = s.find(hits, stripped)
	kept := hits[:raw]
	for _, h := range hits[raw:] {
		h.start, h.end = shifts.restore(h.start), shifts.restore(h.end-1)+1
		if !ended[h.start] || h.flag != flagCredential {
			kept = append(kept, h)
		}
	}
	return merge(kept)
}

// A shift says that from at on, the stripped text lies by bytes before the text.
type shift struct{ at, by int }

type shifts []shift

func (s shifts) restore(i int) int {
	if n := sort.Search(len(s), func(n int) bool { return s[n].at > i }); n > 0 {
		return i + s[n-1].by
	}
	return i
}

// strip returns text without its gaps. A rewind stays: it parts lines.
func strip(text string, gaps []gap) (string, shifts) {
	var stripped strings.Builder
	stripped.Grow(len(text))
	moved := make(shifts, 0, len(gaps))
	at := 0
	for _, g := range gaps {
		if g.kind != rewind {
			stripped.WriteString(text[at:g.start])
			at = g.end
			moved = append(moved, shift{stripped.Len(), at - stripped.Len()})
		}
	}
	stripped.WriteString(text[at:])
	return stripped.String(), moved
}

// merge sorts hits and unites masks that overlap. A configured secret gives the union its name.
func merge(hits []hit) []hit {
	slices.SortStableFunc(hits, func(a, b hit) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	out, last := hits[:0], -1
	for _, h := range hits {
		if h.kind != "" && last >= 0 && h.start < out[last].end {
			m := &out[last]
			m.end = max(m.end, h.end)
			if h.flag == flagSecret && m.flag != flagSecret {
				m.kind, m.flag, m.more = h.kind, h.flag, false
			}
			continue
		}
		if h.kind != "" {
			last = len(out)
		}
		out = append(out, h)
	}
	return out
}
