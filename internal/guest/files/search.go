//go:build linux

package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"regexp/syntax"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/internal/wire"
)

const (
	searchWindow = 1 << 20
	longestMatch = 300
	mostMatches  = 200
)

type searcher struct {
	pattern *regexp.Regexp
	needle  []byte // every match holds it, so most of a file never meets the regexp
	folded  bool
	listing *wire.Listing
	room    int
	buffer  []byte
	lower   []byte
}

func search(request *wire.File) (*wire.Listing, error) {
	expression := request.Pattern
	if request.IgnoreCase {
		expression = "(?i)" + expression
	}
	parsed, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		return nil, fmt.Errorf("%w; the pattern is an RE2 regular expression, so put \\ before ( [ * + and ?", err)
	}
	s := &searcher{listing: &wire.Listing{}, room: int(request.Max), buffer: make([]byte, searchWindow)}
	if s.pattern, err = regexp.Compile(expression); err != nil {
		return nil, err
	}
	s.findNeedle(parsed)
	return s.listing, walk(request, s.listing, func(name string, entry fs.DirEntry) bool {
		if entry.Type().IsRegular() {
			s.file(name)
		}
		return s.listing.Capped == ""
	})
}

func (s *searcher) findNeedle(node *syntax.Regexp) {
	switch node.Op {
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, part := range node.Sub {
			s.findNeedle(part)
		}
	case syntax.OpLiteral:
		literal, folded := []byte(string(node.Rune)), node.Flags&syntax.FoldCase != 0
		if len(literal) > len(s.needle) && (!folded || len(literal) == len(node.Rune)) {
			if s.needle, s.folded = literal, folded; folded {
				s.needle = bytes.ToLower(literal)
			}
		}
	}
}

// file searches one file a window at a time. Binary files are passed over.
func (s *searcher) file(name string) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) == nil && system.Type == unix.PROC_SUPER_MAGIC {
		return
	}
	for held, line := 0, 1; s.listing.Capped == ""; {
		size, err := unix.Read(fd, s.buffer[held:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		text := s.buffer[:held+max(size, 0)]
		if line == 1 && bytes.IndexByte(text[:min(len(text), sniffSize)], 0) >= 0 {
			if content, e, err := readWholeIfMarked(name, text); err == nil {
				s.lines(name, []byte(e.decode(content)), 1)
			}
			return
		}
		if len(text) < len(s.buffer) {
			s.lines(name, text, line)
			return
		}
		end := bytes.LastIndexByte(text, '\n') + 1
		if end == 0 {
			end = len(text)
		}
		s.lines(name, text[:end], line)
		line += bytes.Count(text[:end], []byte("\n"))
		held = copy(s.buffer, text[end:])
	}
}

func readWholeIfMarked(name string, start []byte) ([]byte, encoding, error) {
	if e, isText := detect(start); !isText || e.order == nil {
		return nil, e, errors.New("not text")
	}
	return readWhole(name)
}

func (s *searcher) lines(name string, text []byte, line int) {
	haystack := text
	if s.folded {
		s.lower = append(s.lower[:0], text...)
		for i, b := range s.lower {
			if b >= 'A' && b <= 'Z' {
				s.lower[i] = b + 'a' - 'A'
			}
		}
		haystack = s.lower
	}
	for from, counted := 0, 0; from < len(text); {
		index := bytes.Index(haystack[from:], s.needle)
		if index < 0 {
			return
		}
		start, end := from+bytes.LastIndexByte(text[from:from+index], '\n')+1, len(text)
		if next := bytes.IndexByte(text[from+index:], '\n'); next >= 0 {
			end = from + index + next
		}
		from = end + 1
		content := bytes.TrimSuffix(text[start:end], []byte("\r"))
		match := s.pattern.FindIndex(content)
		if match == nil {
			continue
		}
		line, counted = line+bytes.Count(text[counted:start], []byte("\n")), start
		end = start + len(content)
		if end-start > longestMatch {
			start += max(0, match[0]-longestMatch/3)
			end = min(end, start+longestMatch)
		}
		if s.room -= len(name) + end - start; s.room < 0 || len(s.listing.Entries) == mostMatches {
			s.listing.Capped = fmt.Sprintf("only the first %d matches are listed; narrow the pattern, path or glob", len(s.listing.Entries))
			return
		}
		low := max(0, start-wire.Margin)
		excerpt := &wire.Excerpt{Bytes: slices.Clone(text[low:min(len(text), end+1024)]), From: start - low, To: end - low}
		s.listing.Entries = append(s.listing.Entries, wire.Entry{Path: name, Line: line, Text: excerpt})
	}
}
