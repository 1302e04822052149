package sanitize

import (
	"strings"
	"unicode/utf8"
)

const (
	maxInvisibleRun = 6   // no script needs more in a row
	maxBidiSpan     = 256 // bytes

	blackFlag = "\U0001F3F4"
	cancelTag = 0xE007F

	embedLTR, embedRTL, popEmbedding, overrideLTR, overrideRTL = 0x202A, 0x202B, 0x202C, 0x202D, 0x202E
	isolateLTR, popIsolate                                     = 0x2066, 0x2069
)

// isInvisible reports whether c draws nothing. These are, but for a few
// annotation marks, Unicode's default ignorable code points.
func isInvisible(c rune) bool {
	switch {
	case c < 0x200B:
		return c == 0xAD || c == 0x34F || c == 0x61C ||
			c >= 0x115F && (c <= 0x1160 || c == 0x17B4 || c == 0x17B5 || c >= 0x180B && c <= 0x180F)
	case c < 0xFE00:
		return c <= 0x200F || c >= embedLTR && c <= overrideRTL || c >= 0x2060 && c <= 0x206F || c == 0x3164
	case c <= 0xFFFF:
		return c <= 0xFE0F || c == 0xFEFF || c == 0xFFA0 || c >= 0xFFF0 && c <= 0xFFFB
	}
	return c >= 0x1BCA0 && c <= 0x1BCA3 || c >= 0x1D173 && c <= 0x1D17A || c >= 0xE0000 && c <= 0xE0FFF
}

func isSelector(c rune) bool { return c >= 0xFE00 && c <= 0xFE0F || c >= 0xE0100 && c <= 0xE01EF }

func isBidi(c rune) bool {
	return c >= embedLTR && c <= overrideRTL || c >= isolateLTR && c <= popIsolate
}

// invisible handles the run of invisible characters at start, and returns its end.
func (f *gapFinder) invisible(start int) int {
	text := f.text
	if n := flagTags(text, start); n > 0 {
		return start + n
	}
	end, count, selectors := start, 0, 0
	for {
		c, size := utf8.DecodeRuneInString(text[end:])
		if !isInvisible(c) {
			break
		}
		end += size
		count++
		if isSelector(c) {
			selectors++
		}
	}
	// Long runs, and selectors piled on one character, are how data is smuggled.
	suspicious := count > maxInvisibleRun || selectors > 2
	for i := start; i < end; {
		c, size := utf8.DecodeRuneInString(text[i:])
		switch {
		case suspicious, c >= 0xE0000 && !isSelector(c), isBidi(c) && !f.ordinaryBidi(c, i):
			f.add(i, i+size, hidden)
		case f.wide || i > 0 && (f.last().end == i || text[i-1] > ' ' && text[i-1] < utf8.RuneSelf):
			f.join(i, i+size, benign)
		}
		i += size
	}
	return end
}

// flagTags returns the length of the tags at i if they spell a region's flag, such as Scotland's.
func flagTags(text string, i int) int {
	if !strings.HasSuffix(text[:i], blackFlag) {
		return 0
	}
	letters := 0
	for at, c := range text[i:] {
		if c == cancelTag && letters >= 3 {
			return at + utf8.RuneLen(c)
		}
		ascii := c - 0xE0000
		letters++
		if letters > 6 || (ascii < 'a' || ascii > 'z') && (ascii < '0' || ascii > '9') {
			break
		}
	}
	return 0
}

// ordinaryBidi accepts an embedding or isolate as translated text uses them:
// closed soon, with no other inside, around nothing that could disguise code.
// An override is never accepted.
func (f *gapFinder) ordinaryBidi(c rune, i int) bool {
	want := rune(popIsolate)
	switch c {
	case overrideLTR, overrideRTL:
		return false
	case popEmbedding, popIsolate:
		return i == f.closer
	case embedLTR, embedRTL:
		want = popEmbedding
	}
	i += utf8.RuneLen(c)
	for at, c := range f.text[i:min(len(f.text), i+maxBidiSpan)] {
		if c == want {
			f.closer = i + at
			return true
		}
		if c < ' ' || isBidi(c) || strings.ContainsRune("\"'`/*#;=<>(){}", c) {
			break
		}
	}
	return false
}
