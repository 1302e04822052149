package sanitize

import (
	"slices"
	"strings"
)

const (
	privateKey = "private-key"
	armour     = "----"
	longestKey = 64 << 10
	keyLine    = 40 // a run of base64 this long is a full line of a key
	maxMisses  = 5  // lines between a header and its key, such as DEK-Info
)

// privateLabel returns the end of a label such as `RSA PRIVATE KEY-----` at i, or 0.
func privateLabel(text string, i int) int {
	label, _, found := strings.Cut(text[i:min(len(text), i+48)], armour)
	if !found || !strings.Contains(label, "PRIVATE KEY") {
		return 0
	}
	return dash.run(text, i+len(label), len(armour)+1)
}

// A keyBody collects the lines of one key. They may be indented, quoted,
// numbered, in a diff, or joined by a literal \n; only their base64 is masked.
type keyBody struct {
	text  string
	diff  bool // lines start with the + of a diff, which is also base64
	hits  []hit
	first int
}

func newKeyBody(hits []hit, text string, marker int) keyBody {
	before := strings.TrimRight(text[max(0, marker-80):marker], "- \t\"")
	return keyBody{text: text, diff: before == "+" || strings.HasSuffix(before, "\n+"), hits: hits, first: len(hits)}
}

func (k *keyBody) found() bool { return len(k.hits) > k.first }

func (k *keyBody) add(start, end int) {
	if k.diff && start > 0 && strings.HasPrefix(k.text[start-1:], "\n+") {
		start++
	}
	if start >= end {
		return
	}
	more := k.found()
	if more {
		// One mask for all of a key that is on one line.
		if last := &k.hits[len(k.hits)-1]; last.end <= start && !strings.Contains(k.text[last.end:start], "\n") {
			last.end = end
			return
		}
	}
	k.hits = append(k.hits, hit{start: start, end: end, kind: privateKey, flag: flagCredential, more: more})
}

// addFull masks the full lines of key in text[i:end], and reports whether there were any.
func (k *keyBody) addFull(i, end int) (found bool) {
	for ; i < end; i++ {
		start := i
		i = padded.run(k.text, i, end-i)
		if i-start < keyLine {
			continue
		}
		if run := k.text[start:i]; k.isFull(run) {
			k.add(start, i)
			found = true
		}
	}
	return found
}

// isFull tells a line of key from a long path or identifier. Zeros come out as As.
func (k *keyBody) isFull(run string) bool {
	seen := classesOf(run)
	return strings.Contains(run, "AAAA") || seen&upper != 0 && looksRandom(run) && (k.found() || seen&(digit|plusSlash) != 0)
}

// lastRun finds the base64 that ends text[i:end], before any closing quote.
func (k *keyBody) lastRun(i, end int) (from, to int) {
	line := strings.TrimRight(k.text[i:end], " \t\r\\")
	if rest := strings.TrimRight(line, " +,;)"); strings.HasSuffix(rest, `"`) || strings.HasSuffix(rest, "'") {
		line = rest[:len(rest)-1]
	}
	return i + padded.runBack(line, len(line)), i + len(line)
}

// lineEnd returns the end of the line at i and the start of the next. A written \n or \r ends one too.
func lineEnd(text string, i, limit int) (end, next int) {
	for ; i < limit; i++ {
		if text[i] == '\n' {
			return i, i + 1
		}
		if text[i] == '\\' && i+1 < limit && (text[i+1] == 'n' || text[i+1] == 'r') {
			return i, i + 2
		}
	}
	return limit, limit
}

// findKeyAfter masks the body that follows a header. The footer may be missing.
func findKeyAfter(hits []hit, _, text string, start, label int) ([]hit, int) {
	i := privateLabel(text, label)
	if i == 0 {
		return hits, 0
	}
	limit, closed := min(len(text), i+longestKey), false
	if n := strings.Index(text[i:limit], armour); n >= 0 {
		limit = i + n
		closed = strings.HasPrefix(strings.TrimLeft(text[limit:min(len(text), limit+12)], "- "), "END ")
	}
	footer := limit
	// A few characters before the footer on its line are a line number or a diff's mark.
	if n := strings.LastIndexByte(text[i:limit], '\n'); closed && n >= 0 && len(strings.TrimSpace(text[i+n:limit])) < 8 {
		limit = i + n + 1
	}
	k := newKeyBody(hits, text, start)
	bare := closed && padded.lines(text, i) >= limit // nothing but base64 up to the footer
	afterFull := false
	for misses := 0; i < limit && misses <= maxMisses; {
		end, next := lineEnd(text, i, limit)
		full := k.addFull(i, end)
		from, to := k.lastRun(i, end)
		// A key's last line is short, and known only by where it stands.
		last := from < to && (text[to-1] == '=' || closed && limit-next < 200 || from == i && next == len(text))
		switch {
		case full:
			if closed && end == footer && from >= k.hits[len(k.hits)-1].end {
				k.add(from, to) // the key's newlines became spaces
			}
			misses, afterFull = 0, true
		case from == to && end-i <= 8: // blank, or only quotes
		case bare && (k.found() || to-from >= 8), afterFull && last:
			k.add(from, to)
			afterFull = false
		default:
			misses, afterFull = misses+1, false
		}
		i = next
	}
	if closed && k.found() {
		return k.hits, footer + len(armour) + 1 // past the footer's trigger
	}
	return k.hits, skip(start, i)
}

// findPuTTYKey masks the lines of base64 under "Private-Lines: N".
func findPuTTYKey(hits []hit, _, text string, start, count int) ([]hit, int) {
	k := newKeyBody(hits, text, start)
	i := digit.run(text, count, 4)
	for i > count && i < len(text) {
		from := len(text) - len(strings.TrimPrefix(strings.TrimPrefix(text[i:], "\r"), "\n"))
		to := padded.run(text, from, 80)
		if from == i || to == from || to < len(text) && text[to] != '\r' && text[to] != '\n' {
			break
		}
		k.add(from, to)
		i = to
	}
	return k.hits, i
}

// lines returns the end of the members of c and white space from i on.
func (c class) lines(text string, i int) int {
	for i < len(text) && (c.has(text[i]) || text[i] == '\n' || text[i] == '\r' || text[i] == ' ' || text[i] == '\t') {
		i++
	}
	return i
}

// findKeyBefore masks the body above a footer whose header is out of sight, as after tail or in a diff.
func findKeyBefore(hits []hit, _, text string, start, label int) ([]hit, int) {
	if privateLabel(text, label) == 0 {
		return hits, 0
	}
	floor := max(0, dash.runBack(text, start)-longestKey)
	if n := strings.LastIndex(text[floor:dash.runBack(text, start)], armour); n >= 0 {
		floor += n + len(armour)
	}
	k := newKeyBody(hits, text, start)
	above := func(end int) (int, bool) { // the start of the line that ends at end
		n := strings.LastIndexByte(text[floor:end], '\n')
		return floor + n + 1, n >= 0
	}
	footer, ok := above(start)
	if !ok {
		return hits, 0
	}
	last, more := above(footer - 1)
	lastIsFull := k.addFull(last, footer-1)
	for line := last; more; {
		end := line - 1
		line, more = above(end)
		if !k.addFull(line, end) {
			break
		}
	}
	if from, to := k.lastRun(last, footer-1); !lastIsFull && from < to && (k.found() || text[to-1] == '=') {
		k.add(from, to)
	}
	lines := k.hits[k.first:]
	slices.SortFunc(lines, func(a, b hit) int { return a.start - b.start })
	for i := range lines {
		lines[i].more = i > 0
	}
	return k.hits, 0
}
