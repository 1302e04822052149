package audit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
)

// A Volume holds a log's files under flat names.
type Volume interface {
	// Create makes a new, empty file, and fails if the name is taken.
	Create(name string) (Segment, error)
	Open(name string) (io.ReadSeekCloser, error)
	// List returns the names in any order.
	List() ([]string, error)
	Remove(name string) error
}

// A Segment is a file that only grows. It need not be safe for concurrent use.
type Segment interface {
	io.WriteCloser
	// Sync returns nil only if all that was written will survive a power cut.
	Sync() error
	// Truncate takes back a failed write. The next one lands at size.
	Truncate(size int64) error
}

// Dir is the Volume in a folder, which the first write creates.
func Dir(path string) Volume { return dir(path) }

type dir string

func (d dir) path(name string) (string, error) {
	if !filepath.IsLocal(name) || filepath.Base(name) != name {
		return "", fmt.Errorf("%q is not the name of an audit file", name)
	}
	return filepath.Join(string(d), name), nil
}

func (d dir) Create(name string) (Segment, error) {
	path, err := d.path(name)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(string(d)); err != nil {
		if err := os.MkdirAll(string(d), 0o700); err != nil {
			return nil, err
		}
		// The parent may be closed to us; there is nothing more to do then.
		_ = atomicfile.SyncDir(filepath.Dir(filepath.Clean(string(d))))
	}
	// No O_APPEND: Windows can't truncate through such a handle.
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := atomicfile.SyncDir(string(d)); err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(path))
	}
	return &file{f: f}, nil
}

func (d dir) Open(name string) (io.ReadSeekCloser, error) {
	path, err := d.path(name)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d dir) List() ([]string, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, 0, len(entries))
	for _, e := range entries {
		if !e.IsDir() {
			names = append(names, e.Name())
		}
	}
	return names, err
}

func (d dir) Remove(name string) error {
	path, err := d.path(name)
	if err != nil {
		return err
	}
	return os.Remove(path)
}

// shareable lets the Writer sync a segment while it writes to it. Files allow that as they are.
func shareable(s Segment) Segment {
	if _, ok := s.(*file); ok {
		return s
	}
	return &lockedSegment{Segment: s}
}

type lockedSegment struct {
	mu sync.Mutex
	Segment
}

func (s *lockedSegment) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Segment.Write(p)
}

func (s *lockedSegment) Sync() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Segment.Sync()
}

func (s *lockedSegment) Truncate(size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.Segment.Truncate(size)
}
