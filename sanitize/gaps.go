package sanitize

import (
	"strings"
	"unicode/utf8"
)

// A gap is a stretch of text that a reader does not see as it is.
type gap struct {
	start, end int
	kind       gapKind
}

type gapKind uint8

const (
	erased  gapKind = iota + 1 // a terminal sequence: removed
	rewind                     // a return to the line's start: what follows replaces the line
	control                    // one control character: shown
	hidden                     // one invisible character that can deceive: shown
	invalid                    // bytes that are not UTF-8: replaced
	benign                     // invisible but ordinary: kept, though it can't hide a credential
)

const (
	esc = 0x1b
	bel = 0x07
	csi = 0x9b // the one-character form of ESC [
)

var plain = func() (t [256]bool) {
	for c := ' '; c < 0x7f; c++ {
		t[c] = true
	}
	t['\t'], t['\n'], t['\f'] = true, true, true
	return t
}()

type gapFinder struct {
	text           string
	terminal, wide bool
	gaps           []gap
	closer         int // where the end of an accepted bidirectional pair is
}

// findGaps returns the gaps of text in order. Unless wide, it leaves out benign
// ones that can't be inside an ASCII credential.
func findGaps(text string, terminal, wide bool) []gap {
	f := gapFinder{text: text, terminal: terminal, wide: wide, closer: -1}
	for i := 0; i < len(text); {
		for i < len(text) && plain[text[i]] {
			i++
		}
		if i < len(text) && text[i] < utf8.RuneSelf {
			i = f.control(i)
		}
		for i < len(text) && text[i] >= utf8.RuneSelf {
			c, size := utf8.DecodeRuneInString(text[i:])
			switch {
			case size == 1:
				i = f.join(i, i+1, invalid)
			case c == csi:
				i = f.add(i, csiEnd(text, i+size), erased)
			case c < 0xa0:
				i = f.add(i, i+size, control)
			case isInvisible(c):
				i = f.invisible(i)
			default:
				i += size
			}
		}
	}
	return f.gaps
}

func (f *gapFinder) add(start, end int, kind gapKind) int {
	f.gaps = append(f.gaps, gap{start, end, kind})
	return end
}

// join is add, but extends a gap of the same kind that ends here.
func (f *gapFinder) join(start, end int, kind gapKind) int {
	if last := f.last(); last.end == start && last.kind == kind {
		f.gaps[len(f.gaps)-1].end = end
		return end
	}
	return f.add(start, end, kind)
}

func (f *gapFinder) last() gap {
	if len(f.gaps) == 0 {
		return gap{}
	}
	return f.gaps[len(f.gaps)-1]
}

// control handles the ASCII control at i, and returns where to go on.
func (f *gapFinder) control(i int) int {
	text := f.text
	switch text[i] {
	case esc:
		end := escapeEnd(text, i)
		if seq := text[i+1 : end]; f.terminal && (seq == "[G" || seq == "[0G" || seq == "[1G") {
			return f.add(i, end, rewind)
		}
		return f.add(i, end, erased)
	case '\r':
		switch {
		case i+1 < len(text) && text[i+1] == '\n':
			return i + 2
		case f.terminal:
			return f.add(i, i+1, rewind)
		case i+1 == len(text): // half of a CRLF that the caller split
			return i + 1
		}
	case '\b':
		return f.backspace(i)
	case bel, 0x0e, 0x0f: // the last two shift character sets
		return f.add(i, i+1, erased)
	}
	// Removing these would join what they part: names from find -print0, or
	// a comment and the code that a lone CR starts.
	return f.add(i, i+1, control)
}

// backspace erases, on a terminal, a character of the line for each backspace in a row.
func (f *gapFinder) backspace(i int) int {
	start, end, floor := i, i, f.last().end
	for ; end < len(f.text) && f.text[end] == '\b'; end++ {
		if f.terminal && start > floor && f.text[start-1] != '\n' {
			_, size := utf8.DecodeLastRuneInString(f.text[:start])
			start -= size
		}
	}
	return f.add(start, end, erased)
}

// escapeEnd returns the end of the ECMA-48 sequence that starts with ESC at i.
// No sequence takes in a newline or another ESC, which keeps the scan linear.
func escapeEnd(text string, i int) int {
	i++
	if i == len(text) {
		return i
	}
	switch text[i] {
	case '[':
		return csiEnd(text, i+1)
	case ']', 'P', 'X', '^', '_': // a string, up to its terminator
		n := strings.IndexAny(text[i:], "\a\x1b\n")
		switch {
		case n >= 0 && text[i+n] == bel:
			return i + n + 1
		case n >= 0 && strings.HasPrefix(text[i+n:], "\x1b\\"):
			return i + n + 2
		}
		return i + 1 // unterminated: better to show the rest than to lose it
	}
	return finalEnd(text, i, 0x2f)
}

func csiEnd(text string, i int) int { return finalEnd(text, i, 0x3f) }

// finalEnd skips bytes from space to highest, then one final byte.
func finalEnd(text string, i int, highest byte) int {
	for i < len(text) && text[i] >= ' ' && text[i] <= highest {
		i++
	}
	if i < len(text) && text[i] > highest && text[i] < 0x7f {
		i++
	}
	return i
}
