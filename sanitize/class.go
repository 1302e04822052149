package sanitize

// A class is a set of ASCII characters.
type class uint16

const (
	digit class = 1 << iota
	upperHex
	upperRest
	lowerHex
	lowerRest
	dash
	underscore
	dot
	plusSlash
	equals
	tilde

	upper     = upperHex | upperRest
	lower     = lowerHex | lowerRest
	letter    = upper | lower
	alnum     = letter | digit
	hexDigit  = digit | upperHex | lowerHex
	word      = alnum | underscore
	base64URL = word | dash
	base64Std = alnum | plusSlash
	padded    = base64Std | equals
	dotted    = base64URL | dot
)

var classes = func() (t [256]class) {
	for c, members := range map[class]string{
		digit: "0123456789", upperHex: "ABCDEF", upperRest: "GHIJKLMNOPQRSTUVWXYZ", lowerHex: "abcdef", lowerRest: "ghijklmnopqrstuvwxyz",
		dash: "-", underscore: "_", dot: ".", plusSlash: "+/", equals: "=", tilde: "~",
	} {
		for _, b := range []byte(members) {
			t[b] = c
		}
	}
	return t
}()

func (c class) has(b byte) bool { return classes[b]&c != 0 }

// at reports whether text has a member of c at i, which may lie outside it.
func (c class) at(text string, i int) bool { return i >= 0 && i < len(text) && c.has(text[i]) }

// run returns the end of the members of c from i on, taking at most limit.
func (c class) run(text string, i, limit int) int {
	for end := i + min(len(text)-i, limit); i < end && c.has(text[i]); {
		i++
	}
	return i
}

// runBack returns the start of the members of c that end at i.
func (c class) runBack(text string, i int) int {
	for i > 0 && c.has(text[i-1]) {
		i--
	}
	return i
}

func classesOf(s string) (seen class) {
	for i := range len(s) {
		seen |= classes[s[i]]
	}
	return seen
}

// looksRandom tells generated strings from names and placeholders: letters and
// digits, or letters of both cases, take turns more often than words make them.
func looksRandom(s string) bool {
	turns, last := 0, class(0)
	for i := range len(s) {
		var now class
		for _, c := range [...]class{digit, upper, lower} {
			if c.has(s[i]) {
				now = c
			}
		}
		// A capital that starts a word is no turn.
		if now != 0 && last != 0 && now != last && (last != upper || now != lower) {
			turns++
		}
		last = now
	}
	return turns >= max(3, min(len(s), 64)/8)
}
