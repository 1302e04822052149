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

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	searchWindow = 1 << 20
	longestMatch = 300
	mostMatches  = 200
	mostNeedles  = 16
)

type searcher struct {
	pattern *regexp.Regexp
	needles [][]byte // every match holds one of them, so most of a file never meets the regexp
	folded  bool     // the needles are in lower case, and the text has to be too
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
	literals := required(parsed)
	s.folded = slices.ContainsFunc(literals, func(literal *syntax.Regexp) bool { return literal.Flags&syntax.FoldCase != 0 })
	for _, literal := range literals {
		needle := []byte(string(literal.Rune))
		if s.folded {
			lowerASCII(needle)
		}
		s.needles = append(s.needles, needle)
	}
	return s.listing, walk(request, s.listing, func(name string, entry fs.DirEntry) bool {
		if entry.Type().IsRegular() {
			s.file(name)
		}
		return s.listing.Capped == ""
	})
}

// required gives literals of which every match holds one, or nil if there are none.
func required(node *syntax.Regexp) (literals []*syntax.Regexp) {
	switch node.Op {
	case syntax.OpLiteral:
		if node.Flags&syntax.FoldCase == 0 || len(string(node.Rune)) == len(node.Rune) {
			return []*syntax.Regexp{node}
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, part := range node.Sub {
			if found := required(part); shortest(found) > shortest(literals) {
				literals = found
			}
		}
	case syntax.OpAlternate:
		for _, part := range node.Sub {
			found := required(part)
			if literals = append(literals, found...); found == nil || len(literals) > mostNeedles {
				return nil
			}
		}
	}
	return literals
}

func shortest(literals []*syntax.Regexp) (length int) {
	for i, literal := range literals {
		if i == 0 || len(literal.Rune) < length {
			length = len(literal.Rune)
		}
	}
	return length
}

func lowerASCII(text []byte) {
	for i, b := range text {
		if b-'A' < 26 {
			text[i] = b + 'a' - 'A'
		}
	}
}

// candidate gives the first place from there on where a needle is, or the text's length. places remembers each
// needle's, so that a rare one is not looked for again at every line.
func (s *searcher) candidate(text []byte, from int, places []int) int {
	if len(places) == 0 {
		return from
	}
	for i, needle := range s.needles {
		if from == 0 || places[i] < from {
			places[i] = len(text)
			if index := bytes.Index(text[from:], needle); index >= 0 {
				places[i] = from + index
			}
		}
	}
	return slices.Min(places)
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
	for held, line, first := 0, 1, true; s.listing.Capped == ""; {
		size, err := unix.Read(fd, s.buffer[held:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		text := s.buffer[:held+max(size, 0)]
		if first {
			if e, isText := detect(text[:min(len(text), sniffSize)]); !isText {
				return
			} else if e != plainUTF8 && s.decoded(name) {
				return
			}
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
		held, first = copy(s.buffer, text[end:]), false
	}
}

// decoded searches a file in another encoding as read_file shows it, unless it is too large to hold.
func (s *searcher) decoded(name string) bool {
	content, e, err := readWhole(name)
	if err == nil {
		s.lines(name, []byte(e.decode(content)), 1)
	}
	return err == nil
}

func (s *searcher) lines(name string, text []byte, line int) {
	haystack := text
	if s.folded {
		s.lower = append(s.lower[:0], text...)
		lowerASCII(s.lower)
		haystack = s.lower
	}
	places := make([]int, len(s.needles))
	for from, counted := 0, 0; from < len(text); {
		index := s.candidate(haystack, from, places) - from
		if from+index == len(text) {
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
			s.listing.Capped = fmt.Sprintf(
				"only the first %d matches are listed; narrow the pattern, path or glob",
				len(s.listing.Entries),
			)
			return
		}
		low := max(0, start-wire.Margin)
		excerpt := &wire.Excerpt{Bytes: slices.Clone(text[low:min(len(text), end+1024)]), From: start - low, To: end - low}
		s.listing.Entries = append(s.listing.Entries, wire.Entry{Path: name, Line: line, Text: excerpt})
	}
}
