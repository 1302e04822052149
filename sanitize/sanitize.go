// Package sanitize cleans text that leaves a sandbox, and scans files that leave unchanged.
//
// Invariants:
//
//   - The result is valid UTF-8 with no terminal control sequence in it.
//   - Every newline survives, so line numbers hold.
//   - A credential is looked for both in the text as it is and as it reads once
//     escapes and invisible characters are gone. Only its own span is masked.
//   - Ordinary text, in any script, comes back as the same string.
//   - Time is linear in the input, the operator's own patterns aside.
//
// Masking catches accidents and flags are hints. Neither stops code that sets
// out to encode what it has read.
package sanitize

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// Context is how much text callers give Excerpt on each side of a cut.
const Context = 8 << 10

const (
	maskOpen  = "[masked:"
	maskClose = "]"
	maxKind   = 64
)

// Options names what to mask beyond the well-known formats.
type Options struct {
	// Secrets maps names to values. An empty value is ignored.
	Secrets map[string]string
	// Patterns maps names to regular expressions. If one has a group named
	// "secret", only that group is masked.
	Patterns map[string]string
}

// A Sanitizer is safe for concurrent use.
type Sanitizer struct {
	sieve    func() *sieve // built on first use, as it takes 0.25 ms for each secret
	index    index
	needles  []*needle
	patterns []pattern
	wide     bool // a secret or pattern may hold more than visible ASCII
	reach    int  // the context that holds any secret whole
}

type pattern struct {
	kind string
	*regexp.Regexp
}

// New returns a Sanitizer. Its errors never hold a secret's value.
func New(o Options) (*Sanitizer, error) {
	s := &Sanitizer{reach: Context, wide: len(o.Patterns) > 0}
	s.addFormats()
	s.addPhrases()
	for _, name := range slices.Sorted(maps.Keys(o.Secrets)) {
		if err := s.addSecret(name, o.Secrets[name]); err != nil {
			return nil, err
		}
	}
	s.sieve = sync.OnceValue(func() *sieve { return newSieve(s.needles) })
	for _, name := range slices.Sorted(maps.Keys(o.Patterns)) {
		re, err := regexp.Compile(o.Patterns[name])
		if err != nil {
			return nil, fmt.Errorf("pattern %q: %w", name, err)
		}
		if re.MatchString("") {
			return nil, fmt.Errorf("pattern %q matches empty text; make it require at least one character", name)
		}
		s.patterns = append(s.patterns, pattern{kindOf(name), re})
	}
	return s, nil
}

func oddInKind(c rune) bool { return c >= utf8.RuneSelf || !dotted.has(byte(c)) }

// kindOf turns an operator's name into one that HasMask knows.
func kindOf(name string) string {
	kind := strings.Map(func(c rune) rune {
		if oddInKind(c) {
			return '_'
		}
		return c
	}, name)
	return cmp.Or(kind[:min(len(kind), maxKind)], "secret")
}

// HasMask reports whether text holds a mask, "[masked:KIND]". Writing such
// text back to a file would destroy the credential that it stands for.
func HasMask(text string) bool {
	for {
		var found bool
		_, text, found = strings.Cut(text, maskOpen)
		if !found {
			return false
		}
		if n := dotted.run(text, 0, maxKind); n > 0 && strings.HasPrefix(text[n:], maskClose) {
			return true
		}
	}
}

// Text cleans file content, names, diffs and the like, and adds what it did to
// r, which may be nil. Clean text is returned without allocating.
func (s *Sanitizer) Text(text string, r *Report) string {
	return s.Excerpt(text, 0, len(text), false, r)
}

// Excerpt cleans text[from:to], with the rest as context so that a cut can't
// hide a credential or an escape. A cut inside a character moves to its start,
// so adjacent excerpts lose nothing. With terminal, a line that was redrawn
// becomes its last state.
func (s *Sanitizer) Excerpt(text string, from, to int, terminal bool, r *Report) string {
	from, to = runeStart(text, from), runeStart(text, to)
	if from >= to {
		return ""
	}
	gaps := findGaps(text, terminal, s.wide)
	hits := s.findHits(text, gaps)
	if r != nil {
		r.add(gaps, hits, from, to, true)
		if hasPayload(text[from:to]) {
			r.flag(flagEncoded)
		}
	}
	return render(text, from, to, gaps, hits)
}

func runeStart(text string, i int) int {
	i = max(i, 0)
	if i >= len(text) {
		return len(text)
	}
	for j := i; j >= 0 && j > i-utf8.UTFMax; j-- {
		if utf8.RuneStart(text[j]) {
			if _, size := utf8.DecodeRuneInString(text[j:]); j+size > i {
				return j
			}
			break
		}
	}
	return i
}
