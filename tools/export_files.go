package tools

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

const mostExports = 1000

func exportFiles() *Tool {
	return &Tool{
		Name:        "export_files",
		Description: "Hand files or folders to the user, by copying them to their output folder. Nothing there is overwritten.",
		Params:      []Param{{Name: "paths", Type: policies.StringList, Required: true, isPath: true, Doc: "What to export."}},
		Run:         export,
	}
}

func export(ctx context.Context, c *Call) (*Result, error) {
	room, err := c.Workspace.Room(ctx)
	if err != nil {
		return nil, err
	}
	dir := c.Workspace.ExportDir()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	staged, err := c.stage(ctx, c.Args.list("paths"), dir, min(room, 4*int64(c.Workspace.Scope.Limits.Disk)))
	if err != nil {
		return nil, err
	}
	defer staged.discard()
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	result := ok("")
	taken := map[string]bool{}
	for i := range staged.files {
		file := &staged.files[i]
		name := freeName(root, file.Destination, taken)
		if name != file.Destination {
			result.Notices = append(result.Notices, fmt.Sprintf("%s exists already, so this one is %s", file.Destination, name))
		}
		file.Destination = name
	}
	if err := c.Decider.Decide(ctx, Event{On: "export", Files: staged.files}); err != nil {
		return nil, err
	}
	var exported []string
	for i, file := range staged.files {
		if err := place(root, filepath.Join(filepath.Base(staged.dir), strconv.Itoa(i)), file.Destination); err != nil {
			return nil, &Error{Failed, fmt.Sprintf("exported %d of %d files, then: %v", i, len(staged.files), err)}
		}
		exported = append(exported, filepath.Join(dir, file.Destination))
	}
	result.Message, result.Fields = "exported "+workspace.Few(exported), []Field{quiet("files", exported)}
	result.Notices = append(result.Notices[:min(len(result.Notices), 10)], staged.notices()...)
	return result, nil
}

// place never replaces a file: it claims the name first.
func place(root *os.Root, staged, name string) error {
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	claim, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	claim.Close()
	return root.Rename(staged, name)
}

func freeName(root *os.Root, wanted string, taken map[string]bool) string {
	extension := path.Ext(wanted)
	for name, copies := wanted, 2; ; copies++ {
		if _, err := root.Lstat(name); err != nil && !taken[strings.ToLower(name)] {
			taken[strings.ToLower(name)] = true
			return name
		}
		name = fmt.Sprintf("%s (%d)%s", strings.TrimSuffix(wanted, extension), copies, extension)
	}
}

// staging holds files on the host while they are judged, so that what leaves is what was looked at.
type staging struct {
	dir     string
	files   []File
	skipped []string
}

func (s *staging) discard() { _ = os.RemoveAll(s.dir) }

func (s *staging) notices() []string {
	var notices, flagged []string
	if len(s.skipped) > 0 {
		notices = append(notices, "links were left out: "+workspace.Few(s.skipped))
	}
	for _, file := range s.files {
		if len(file.Flags) > 0 {
			flagged = append(flagged, fmt.Sprintf("%s (%s)", file.Path, strings.Join(file.Flags, ", ")))
		}
	}
	if len(flagged) > 0 {
		notices = append(notices, "flagged, and passed on unchanged: "+workspace.Few(flagged))
	}
	return notices
}

// stage copies regular files out of the sandbox, to numbered files in a new folder under parent, and scans them.
func (c *Call) stage(ctx context.Context, paths []string, parent string, room int64) (_ *staging, err error) {
	s := &staging{}
	if s.dir, err = os.MkdirTemp(parent, ".glovebox-"); err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		const headers = 64 << 20
		_, err := c.Workspace.Do(
			ctx,
			wire.OpPack,
			wire.File{Paths: paths, Follow: true},
			nil,
			&workspace.Bounded{W: writer, Room: max(room, 0) + headers},
		)
		writer.CloseWithError(err)
	}()
	defer func() {
		reader.Close()
		<-packed
		if err != nil {
			s.discard()
		}
	}()
	for archive, left := tar.NewReader(reader), room; ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		source := path.Clean("/" + header.Name)
		switch left -= header.Size; {
		case header.Typeflag == tar.TypeSymlink && len(s.skipped) < mostExports:
			s.skipped = append(s.skipped, source)
		case header.Typeflag != tar.TypeReg:
		case left < 0:
			return nil, &Error{
				Denied,
				fmt.Sprintf(
					"the files take more than the %s that you may take out now; compress them, or take fewer",
					units.Size(max(room, 0)),
				),
			}
		case len(s.files) == mostExports:
			return nil, &Error{Failed, fmt.Sprintf("that is more than %d files; pack them in one archive", mostExports)}
		default:
			if err := s.add(c, source, destination(source, paths), archive); err != nil {
				return nil, err
			}
		}
	}
	if _, err := io.Copy(io.Discard, reader); err != nil {
		return nil, err
	}
	if len(s.files) == 0 {
		return nil, &Error{Failed, "those paths hold no regular file"}
	}
	return s, nil
}

func (s *staging) add(c *Call, source, name string, content io.Reader) error {
	if !fs.ValidPath(name) || name == "." {
		return wire.ErrProtocol
	}
	file, err := os.OpenFile(filepath.Join(s.dir, strconv.Itoa(len(s.files))), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	described, err := c.scan(io.TeeReader(content, file))
	described.Path, described.Destination, described.Kind, described.Protected = source, name, "created", view.Protected(name)
	s.files = append(s.files, described)
	return errors.Join(err, file.Close())
}

// scan reads a file to its end, for its size, hash, type and flags.
func (c *Call) scan(content io.Reader) (File, error) {
	sum := sha256.New()
	counted := &io.LimitedReader{R: io.TeeReader(content, sum), N: 1 << 62}
	report, kind, err := c.Sanitizer.Scan(counted)
	if err == nil {
		_, err = io.Copy(io.Discard, counted)
	}
	return File{
		File: audit.File{Size: 1<<62 - counted.N, SHA256: fmt.Sprintf("%x", sum.Sum(nil)), Flags: report.Flags},
		Type: kind,
	}, err
}

// unfitForHosts matches what some host's file system refuses, or a file manager would show misleadingly.
var unfitForHosts = regexp.MustCompile(`[\pC\\:*?"<>|]`)

// destination names a file from the last element of the path that it was asked for by.
func destination(source string, asked []string) string {
	for _, top := range asked {
		if rest, inside := beneath(source, top, false); inside {
			return unfitForHosts.ReplaceAllString(path.Join(path.Base(top), rest), "_")
		}
	}
	return ""
}
