package storage

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

const (
	// LeastOnDisk is what an entry counts as, so that empty files can't use up the disk's inodes for nothing.
	LeastOnDisk = 4 << 10
	largeFile   = 1 << 20
)

type facts struct {
	id      fileID
	bytes   int64
	linked  bool
	changed time.Time
}

type large struct {
	facts
	path   string
	length int64
}

// Size is the disk that a workspace takes.
type Size struct {
	Own, Total int64
	Lifted     []string // the new names of folders that lay too deep
	large      map[fileID]large
}

// Measure walks the workspace. Beside an error it gives what it could count.
func (s Stored) Measure() (Size, error) {
	size, counted := Size{large: map[fileID]large{}}, map[fileID]bool{}
	err := tree.Walk(s.dir, func(entry tree.Entry) error {
		if !strings.Contains(entry.Path, "/") {
			return nil
		}
		f := factsOf(entry, entry.Path)
		if f.linked && !entry.IsDir() {
			if counted[f.id] {
				return nil
			}
			counted[f.id] = true
		}
		size.Total += max(f.bytes, LeastOnDisk)
		if strings.HasPrefix(entry.Path, ownDir+"/") {
			size.Own += max(f.bytes, LeastOnDisk)
		}
		if f.bytes >= largeFile && entry.Mode().IsRegular() {
			size.large[f.id] = large{f, entry.Path, entry.Size()}
		}
		return nil
	})
	return size, err
}

// Excess is growth that has to be undone.
type Excess struct {
	Bytes   int64
	OwnOnly bool
	// Before is an earlier measurement. What has not grown since is never cut.
	Before Size
	// Since is when a reply last vouched for every file. What has not changed since is never cut.
	Since time.Time
	// Floor gives a length that a file, by its full path, is never cut below.
	Floor func(path string) int64
}

// covers leaves out Glovebox's own files.
func (e Excess) covers(name string) bool {
	parts := strings.SplitN(name, "/", 4)
	inACopy := parts[0] == reviewDir && len(parts) == 4 && parts[2] == filepath.Base(view.WorkOf("."))
	return parts[0] == ownDir || !e.OwnOnly && (parts[0] == privateDir || inACopy)
}

// Trim does what a full disk would have done, had it come in time: it takes the excess off the ends of the large
// files that grew, the last written first. It lists them. No process may be writing.
func (f *Folder) Trim(now Size, excess Excess) (trimmed []string, err error) {
	var grown []large
	for id, file := range now.large {
		if excess.covers(file.path) && file.changed.After(excess.Since) && file.bytes > excess.Before.large[id].bytes {
			grown = append(grown, file)
		}
	}
	slices.SortFunc(grown, func(a, b large) int { return b.changed.Compare(a.changed) })
	lengths := map[fileID]int64{}
	for _, file := range grown {
		floor := max(largeFile, excess.Before.large[file.id].length, excess.Floor(f.path(filepath.FromSlash(file.path))))
		length := max(floor, file.bytes-excess.Bytes)
		if excess.Bytes > 0 && length < file.bytes {
			lengths[file.id] = min(length, file.length)
			excess.Bytes -= file.bytes - length
		}
	}
	if len(lengths) == 0 {
		return nil, nil
	}
	walkErr := tree.Walk(f.dir, func(entry tree.Entry) error {
		id := factsOf(entry, entry.Path).id
		length, chosen := lengths[id]
		if !chosen {
			return nil
		}
		delete(lengths, id)
		file, openErr := entry.Open(os.O_WRONLY)
		if openErr == nil {
			openErr = errors.Join(file.Truncate(length), file.Close())
			trimmed = append(trimmed, entry.Name())
		}
		err = errors.Join(err, openErr)
		return nil
	})
	return trimmed, errors.Join(err, walkErr)
}
