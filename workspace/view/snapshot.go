package view

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A Change is one file that the agent created, modified or deleted.
type Change struct {
	Path      string
	Kind      string // created, modified or deleted
	Size      int64
	SHA256    string      // of the new content, or of a symlink's target; "" when deleted
	Mode      fs.FileMode // as it would be on the host
	Protected bool
	Conflict  bool // the host changed it too, so it can't be applied yet
}

// An item is a change with what it replaces. A checkpoint stores the exported fields.
type item struct {
	Path      string
	Base, New version
	Mode      fs.FileMode

	blob     string // the file of ours that holds the new content
	conflict bool
}

// A Snapshot holds changes out of the sandbox's reach, so that what is shown,
// judged and approved is what gets written.
type Snapshot struct {
	copy    *Copy
	dir     string
	items   []*item // sorted by path
	bytes   int64
	gone    []string
	skipped []string
}

// Snapshot sets aside the changes at or below paths, or all when there are none.
// It skips caches unless they are named, and .git except for its protected paths.
func (c *Copy) Snapshot(paths []string) (*Snapshot, error) {
	var clean []string
	for _, p := range paths {
		clean = append(clean, path.Clean(p))
		if p == "" || !isLocal(path.Clean(p)) {
			return nil, fmt.Errorf("%q is not a path inside the mount; give it relative to the mount", p)
		}
	}
	var s *Snapshot
	err := c.do(func() (err error) {
		if err = c.followAll(); err != nil {
			return err
		}
		if s, err = c.collect(clean, false); err != nil {
			return err
		}
		if err = s.dropEscapingLinks(clean); err != nil {
			return err
		}
		return s.compare()
	})
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (c *Copy) newSnapshot() (*Snapshot, error) {
	if err := os.MkdirAll(c.path(snapshotsDir), 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(c.path(snapshotsDir), "")
	if err != nil {
		return nil, err
	}
	return &Snapshot{copy: c, dir: dir}, nil
}

// collect returns a snapshot that must be closed, even beside an error.
func (c *Copy) collect(paths []string, withGit bool) (*Snapshot, error) {
	s, err := c.newSnapshot()
	if err != nil {
		return nil, err
	}
	walk := &scan{Copy: c, paths: paths, withGit: withGit, found: func(in *folder, name string, info fs.FileInfo, n *node) error {
		it := &item{Path: join(in.rel, name), Base: n.Base, conflict: n.Conflict}
		if kindOf(info) == none {
			return s.add(it, 0, nil)
		}
		content, err := in.read(name, info)
		if err != nil {
			return fmt.Errorf("can't read %q in the copy: %w", it.Path, err)
		}
		defer content.Close()
		it.Mode = info.Mode()
		return s.add(it, info.Size(), content)
	}}
	err = walk.folder(".", c.manifest.root)
	s.gone, s.skipped = walk.gone, walk.skipped
	slices.SortFunc(s.items, func(a, b *item) int { return strings.Compare(a.Path, b.Path) })
	return s, err
}

// add takes in an item, with no content when it is a deletion.
func (s *Snapshot) add(it *item, size int64, content io.Reader) error {
	if l := s.copy.host.limits; len(s.items) >= l.changes || size > l.changeBytes-s.bytes {
		return overLimit(
			"more than %d files or %d MiB have changed (reached at %q); remove build output, or name fewer paths",
			l.changes,
			l.changeBytes>>20,
			it.Path,
		)
	}
	s.items, s.bytes = append(s.items, it), s.bytes+size
	if content == nil {
		return nil
	}
	// No setuid, setgid or sticky bit, and no writing by others.
	it.Mode = it.Mode&(fs.ModeSymlink|0o755) | 0o600
	it.blob = filepath.Join(s.dir, fmt.Sprint(len(s.items)))
	file, err := os.OpenFile(it.blob, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	it.New, err = digest(file, content, it.Mode)
	return errors.Join(err, file.Close())
}

func (s *Snapshot) find(rel string) *item {
	if i, ok := slices.BinarySearchFunc(
		s.items,
		rel,
		func(it *item, rel string) int { return strings.Compare(it.Path, rel) },
	); ok {
		return s.items[i]
	}
	return nil
}

// Changes lists the changes by path. A symlink that is made or changed is Protected.
func (s *Snapshot) Changes() []Change {
	s.copy.mu.Lock()
	defer s.copy.mu.Unlock()
	all := make([]Change, len(s.items))
	for i, it := range s.items {
		all[i] = Change{Path: it.Path, Kind: it.kind(), Size: it.New.Size, Mode: it.Mode, Conflict: it.conflict,
			Protected: Protected(it.Path) || it.New.Kind == link || it.Base.Kind == link}
		if it.New.Kind != none {
			all[i].SHA256 = hex.EncodeToString(it.New.Sum[:])
		}
	}
	return all
}

func (it *item) kind() string {
	switch {
	case it.New.Kind == none:
		return "deleted"
	case it.Base.Kind == none:
		return "created"
	}
	return "modified"
}

// Skipped lists what differs in the copy and is left out, each as "PATH (why)".
func (s *Snapshot) Skipped() []string { return slices.Clone(s.skipped) }

// Open reads a change's new content; for a symlink, that is its target.
func (s *Snapshot) Open(path string) (io.ReadCloser, error) {
	it := s.find(path)
	if it == nil || it.New.Kind == none {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return os.Open(it.blob)
}

// Close removes what was set aside.
func (s *Snapshot) Close() error {
	if s == nil {
		return nil
	}
	return os.RemoveAll(s.dir)
}
