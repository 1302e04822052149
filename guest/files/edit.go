//go:build linux

package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const largestEdit = 32 << 20

func readWhole(path string) ([]byte, encoding, error) {
	file, info, err := openRegular(path, os.O_RDONLY)
	if err != nil {
		return nil, encoding{}, err
	}
	defer file.Close()
	if info.Size() > largestEdit {
		return nil, encoding{}, fmt.Errorf("%s is over 32 MiB; change it with run_command or run_code", path)
	}
	content, err := io.ReadAll(file)
	e, isText := detect(content[:min(len(content), sniffSize)])
	if err == nil && !isText {
		err = fmt.Errorf("%s is not a text file", path)
	}
	return content, e, err
}

func edit(request *wire.File) (int64, error) {
	changing.Lock()
	defer changing.Unlock()
	content, e, err := readWhole(request.Path)
	if err != nil {
		return 0, err
	}
	text := e.decode(content)
	if again, err := e.encode(text); err != nil || !bytes.Equal(again, content) {
		return 0, fmt.Errorf("%s is not valid %s, so an edit would change other bytes too", request.Path, e.name)
	}
	matches := find(text, request.Old)
	switch {
	case len(matches) == 0 && request.HoldsMask:
		return 0, errors.New("old_text holds a [masked:...] placeholder, which is not in the file; match the text around it")
	case len(matches) == 0:
		return 0, errors.New("old_text was not found, and the file is unchanged" + nearest(text, request.Old))
	case len(matches) > 1 && !request.All:
		return 0, fmt.Errorf(
			"old_text was found %d times, first on lines %d and %d, and the file is unchanged; add surrounding text, or set replace_all",
			len(matches),
			lineAt(text, matches[0][0]),
			lineAt(text, matches[1][0]),
		)
	}
	var edited strings.Builder
	done := 0
	for _, match := range matches {
		edited.WriteString(text[done:match[0]])
		edited.WriteString(withLineEnds(request.New, request.Old, text, match[0]))
		done = match[1]
		if edited.Len() > 2*largestEdit {
			return 0, errors.New("the edit would make the file larger than 64 MiB")
		}
	}
	edited.WriteString(text[done:])
	if content, err = e.encode(edited.String()); err != nil {
		return 0, err
	}
	_, err = replace(request.Path, bytes.NewReader(content))
	return int64(len(matches)), err
}

// find gives the spans that equal old, where "\n" in old also stands for "\r\n".
func find(text, old string) [][2]int {
	lines := strings.Split(old, "\n")
	var spans [][2]int
	for from := 0; from < len(text); {
		anchor := lines[0]
		if anchor == "" {
			anchor = "\n"
		}
		index := strings.Index(text[from:], anchor)
		if index < 0 {
			break
		}
		start := from + index
		end, matched := start+len(lines[0]), true
		for _, line := range lines[1:] {
			if strings.HasPrefix(text[end:], "\r\n") {
				end++
			}
			if matched = end < len(text) && text[end] == '\n' && strings.HasPrefix(text[end+1:], line); !matched {
				break
			}
			end += 1 + len(line)
		}
		if !matched {
			from = start + 1
			continue
		}
		if lines[0] == "" && start > from && text[start-1] == '\r' {
			start--
		}
		spans, from = append(spans, [2]int{start, end}), end
	}
	return spans
}

// withLineEnds gives the new text the line ends in use where it goes, unless the caller matched a CR and gave none back.
func withLineEnds(replacement, old, text string, at int) string {
	end := strings.IndexByte(text[at:], '\n') + at
	if end < at {
		end = strings.LastIndexByte(text[:at], '\n')
	}
	if end > 0 && text[end-1] == '\r' && (!strings.Contains(old, "\r") || strings.Contains(replacement, "\r\n")) {
		return strings.ReplaceAll(strings.ReplaceAll(replacement, "\r\n", "\n"), "\n", "\r\n")
	}
	return replacement
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }

// nearest points to the line that is most like the start of old.
func nearest(text, old string) string {
	wanted, _, _ := strings.Cut(strings.TrimSpace(old), "\n")
	pairs := map[string]bool{}
	for i := 0; i+2 <= len(wanted); i++ {
		pairs[wanted[i:i+2]] = true
	}
	hint, bestScore, number := "", 0.3, 0
	for line := range strings.Lines(text) {
		number++
		if line = strings.TrimSpace(line); len(line) > 500 {
			continue
		}
		shared := 0
		for i := 0; i+2 <= len(line); i++ {
			if pairs[line[i:i+2]] {
				shared++
			}
		}
		if score := float64(shared) / float64(max(len(line), len(wanted), 1)); score > bestScore {
			// Only the number is given: a line on its own may be part of a key that needs its context to be masked.
			hint, bestScore = fmt.Sprintf("; the nearest is line %d, which read_file can show", number), score
		}
	}
	return hint
}
