package sanitize

import "strings"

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
	if k.diff && k.text[start] == '+' && start > 0 && k.text[start-1] == '\n' {
		start++
	}
	if start == end {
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
func (k *keyBody) addFull(i, end int) (any bool) {
	for ; i < end; i++ {
		start := i
		if i = padded.run(k.text, i, end-i); i-start < keyLine {
			continue
		}
		// Paths and identifiers get this long too. A line of zeros is all As.
		if run := k.text[start:i]; looksRandom(run) && classesOf(run)&upper != 0 || strings.Contains(run, "AAAA") {
			k.add(start, i)
			any = true
		}
	}
	return any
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
func findKeyAfter(hits []hit, _, text string, start, i int) ([]hit, int) {
	if text[start] == '-' { // else it is PuTTY's, which has no label
		if i = privateLabel(text, i); i == 0 {
			return hits, 0
		}
	}
	limit, closed := min(len(text), i+longestKey), false
	if n := strings.Index(text[i:limit], armour); n >= 0 && text[start] == '-' {
		limit = i + n
		closed = strings.HasPrefix(strings.TrimLeft(text[limit:min(len(text), limit+12)], "- "), "END ")
	} else if text[start] != '-' {
		limit = min(limit, padded.lines(text, i))
	}
	k := newKeyBody(hits, text, start)
	bare := closed && padded.lines(text, i) >= limit
	afterFull := false
	for misses := 0; i < limit && misses <= maxMisses; {
		end, next := lineEnd(text, i, limit)
		full := k.addFull(i, end)
		from, to := k.lastRun(i, end)
		switch {
		case from == to: // blank, or only quotes
			if afterFull = afterFull || full; end-i > 8 && !full {
				misses++
			}
		case full:
			if closed && end == limit && from >= k.hits[len(k.hits)-1].end {
				k.add(from, to) // the short end of a key whose newlines became spaces
			}
			misses, afterFull = 0, true
		case bare && (k.found() || to-from >= 8), afterFull && (text[to-1] == '=' || end == limit && !closed && text[from-1] == '\n' || closed && limit-next < 200 && !k.isPrefix(to)):
			k.add(from, to)
			afterFull = false
		default:
			misses, afterFull = misses+1, false
		}
		i = next
	}
	if closed && k.found() {
		return k.hits, limit + len(armour) + 1 // past the footer's trigger
	}
	return k.hits, skip(start, i)
}

// isPrefix reports whether what ends at i is only the line number or diff mark before a footer.
func (k *keyBody) isPrefix(i int) bool {
	return strings.HasPrefix(strings.TrimLeft(k.text[i:min(len(k.text), i+16)], " \t"), armour) && i-padded.runBack(k.text, i) < 4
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
		if line, more = above(end); !k.addFull(line, end) {
			break
		}
	}
	if from, to := k.lastRun(last, footer-1); !lastIsFull && from < to && (k.found() || text[to-1] == '=') {
		k.add(from, to)
	}
	return k.hits, 0
}
