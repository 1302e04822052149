package view

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	udiff "github.com/aymanbagabas/go-udiff"
)

const maxDiffBytes = 2 << 20 // of one side of one file

// Diff returns a unified diff from the host's files to the snapshot's, of at most
// limit bytes. cut says that lines are missing, or that a file was too large to compare.
func (s *Snapshot) Diff(limit int) (text string, cut bool) {
	s.copy.mu.Lock()
	defer s.copy.mu.Unlock()
	var out strings.Builder
	for _, it := range s.items {
		part, whole := s.diff(it)
		cut = cut || !whole
		if room := max(limit-out.Len(), 0); len(part) > room {
			out.WriteString(part[:strings.LastIndexByte(part[:room], '\n')+1])
			return out.String(), true
		}
		out.WriteString(part)
	}
	return out.String(), cut
}

func (s *Snapshot) diff(it *item) (text string, whole bool) {
	from, to := label("a/"+it.Path), label("b/"+it.Path)
	head := fmt.Sprintf("diff --git %s %s\n", from, to)
	before, old, err := s.hostContent(it.Path)
	var after []byte
	if err == nil && it.New.Kind != none && it.New.Size <= maxDiffBytes {
		after, err = os.ReadFile(it.blob)
	}
	if err != nil {
		return head + "Not compared: the file can't be read.\n", false
	}
	switch {
	case it.New.Kind == none && old.Kind == none:
	case it.New.Kind == none:
		head, to = head+"deleted file mode "+old.gitMode()+"\n", "/dev/null"
	case old.Kind == none:
		head, from = head+"new file mode "+it.New.gitMode()+"\n", "/dev/null"
	case old.gitMode() != it.New.gitMode():
		head += "old mode " + old.gitMode() + "\nnew mode " + it.New.gitMode() + "\n"
	}
	if it.conflict {
		head += "Conflict: the host changed this path too. Shown against the host's current version.\n"
	}
	switch {
	case old.Size > maxDiffBytes || it.New.Size > maxDiffBytes:
		return head + fmt.Sprintf("Too large to compare: %d bytes before, %d after.\n", old.Size, it.New.Size), false
	case bytes.Equal(before, after):
		return head, true
	case bytes.IndexByte(before, 0) >= 0 || bytes.IndexByte(after, 0) >= 0:
		return head + fmt.Sprintf("Binary files %s and %s differ\n", from, to), true
	}
	body, err := udiff.ToUnified(from, to, string(before), udiff.Lines(string(before), string(after)), udiff.DefaultContextLines)
	if err != nil {
		return head + "Not compared: " + err.Error() + "\n", false
	}
	return head + body, true
}

// hostContent reads the host's file, unless it is too large to compare.
func (s *Snapshot) hostContent(rel string) ([]byte, version, error) {
	in, name := locate(s.copy.host.root, rel)
	defer in.close()
	info, err := in.lstat(name)
	if kindOf(info) == none {
		return nil, version{}, err
	}
	if kindOf(info) == special || s.copy.host.hidesFound(rel, info) {
		return nil, version{}, fs.ErrPermission
	}
	v := version{Kind: kindOf(info), Exec: info.Mode()&0o100 != 0, Size: info.Size()}
	if v.Size > maxDiffBytes {
		return nil, v, nil
	}
	content, err := in.read(name, info)
	if err != nil {
		return nil, v, err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	return data, v, err
}

func (v version) gitMode() string {
	switch {
	case v.Kind == link:
		return "120000"
	case v.Exec:
		return "100755"
	}
	return "100644"
}

// label quotes a name that could pass for lines of the diff.
func label(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) || r == '"' }) {
		return strconv.Quote(name)
	}
	return name
}
