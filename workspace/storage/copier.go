package storage

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/tree"
)

// deepestCopied is well within what a walk reaches, so that all that was copied can be checked afterwards.
const deepestCopied = 256

// A copier writes hostile trees into a folder. A copy takes no more disk than its original: holes stay holes, and
// hard links stay links.
type copier struct {
	ctx     context.Context
	root    *os.Root
	linked  map[fileID]string
	files   int
	skipped []Skipped
}

// Skipped is what an export could not take.
type Skipped struct {
	Path string `json:"path"`
	Why  string `json:"why"`
}

// into gives the visit that copies a walk to a folder of the root. One bad entry does not stop the rest.
func (c *copier) into(top string) func(tree.Entry) error {
	return func(entry tree.Entry) error {
		name := path.Join(top, entry.Path)
		err := c.copy(entry, name)
		if err == nil || c.ctx.Err() != nil {
			return c.ctx.Err()
		} else if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			return errors.New("the disk is full")
		}
		if inner, ok := errors.AsType[*fs.PathError](err); ok {
			err = inner.Err
		}
		c.skipped = append(c.skipped, Skipped{name, err.Error()})
		return fs.SkipDir
	}
}

func (c *copier) copy(entry tree.Entry, name string) error {
	if strings.Count(name, "/") >= deepestCopied {
		return errors.New("nested too deep")
	}
	if err := c.root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	switch entry.Mode().Type() {
	case 0:
		return c.file(entry, name)
	case fs.ModeDir:
		if there, err := c.root.Lstat(name); err == nil && there.IsDir() {
			return nil
		}
		return c.root.Mkdir(name, 0o755)
	case fs.ModeSymlink:
		target, err := entry.In.Readlink(entry.Name())
		if err != nil {
			return err
		}
		return c.root.Symlink(target, name)
	}
	return errors.New("not a file, a folder or a link")
}

func (c *copier) file(entry tree.Entry, name string) error {
	facts := factsOf(entry, name)
	if first := c.linked[facts.id]; facts.linked && first != "" && c.root.Link(first, name) == nil {
		c.files++
		return nil
	}
	from, err := entry.Open(os.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := c.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, entry.Mode()&0o755|0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(c.content(to, from, entry.Size()), to.Close()); err != nil {
		_ = c.root.Remove(name)
		return err
	}
	_ = c.root.Chtimes(name, time.Time{}, entry.ModTime()) // the content matters more
	c.files++
	if facts.linked {
		c.linked[facts.id] = name
	}
	return nil
}

// content copies no more than size, as the file may still be growing.
func (c *copier) content(to, from *os.File, size int64) error {
	const step = 64 << 20
	for at := int64(0); at < size; {
		start, end := nextData(from, at, size)
		at = min(end, start+step)
		_, err := io.Copy(io.NewOffsetWriter(to, start), io.NewSectionReader(from, start, at-start))
		if err = errors.Join(err, c.ctx.Err()); err != nil {
			return err
		}
	}
	return to.Truncate(size)
}
