// Package yamlfile decodes the YAML files that people write, strictly.
//
// A file either means exactly what it says or is refused with "FILE:LINE: cause". No key is ignored,
// and no error quotes the file's lines, which may hold secrets. Size, depth and alias expansion are bounded.
//
// Struct fields take part when they have a `yaml:"name"` tag, or `yaml:",inline"`.
// The tags `doc:"..."` and `enum:"a,b"` feed Schema and Reference; callers check values themselves.
package yamlfile

import (
	"fmt"
	"strings"
)

// Source remembers where each value of a decoded file stood. Its methods accept a nil receiver.
type Source struct {
	file  string
	lines map[string]int
}

// Has reports whether the file wrote path, such as "rules.2.when", even with an empty value.
func (s *Source) Has(path string) bool { return s != nil && s.lines[path] > 0 }

// Line returns the line of path or of its nearest known parent, or 0.
func (s *Source) Line(path string) int {
	for s != nil && path != "" {
		if line := s.lines[path]; line > 0 {
			return line
		}
		path = path[:max(strings.LastIndexByte(path, '.'), 0)]
	}
	return 0
}

// Errorf returns an error that cites the file and the line of path.
func (s *Source) Errorf(path string, format string, a ...any) error {
	if s == nil {
		return fmt.Errorf(format, a...)
	}
	return s.at(s.Line(path), format, a...)
}

func (s *Source) at(line int, format string, a ...any) error {
	if line == 0 {
		return fmt.Errorf("%s: %w", s.file, fmt.Errorf(format, a...))
	}
	return fmt.Errorf("%s:%d: %w", s.file, line, fmt.Errorf(format, a...))
}

// Nearest returns the known word that word most likely misspells, or "" when nothing is close.
func Nearest(word string, known []string) string {
	if word == "" || len(word) > 100 {
		return ""
	}
	word = strings.ToLower(word)
	best, least := "", max(1, len(word)/3)+1
	for _, k := range known {
		if d := distance(word, strings.ToLower(k)); d < least {
			best, least = k, d
		}
	}
	if best != "" {
		return best
	}
	for _, k := range known {
		if min(len(word), len(k)) >= 3 && (strings.HasPrefix(k, word) || strings.HasPrefix(word, k)) {
			return k
		}
	}
	return ""
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			replace := old[j]
			if a[i] != b[j] {
				replace++
			}
			row[j+1] = min(replace, old[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
