package storage

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

const filesDir, homeDir, tmpDir = sandbox.FilesDir, sandbox.HomeDir, sandbox.TmpDir

// Stored reads a workspace's folder, which another process may be using.
type Stored struct{ dir string }

// Stored gives the folder of a record.
func (h Home) Stored(r Record) Stored { return Stored{h.dir(r.Tenant, r.ID)} }

func (s Stored) path(name ...string) string { return filepath.Join(s.dir, filepath.Join(name...)) }

// Own is the path of one of the sandbox's own folders.
func (s Stored) Own(name string) string { return s.path(ownDir, name) }

// Review is the path of a folder's review copy.
func (s Stored) Review(realPath string) string { return s.path(reviewDir, Digest(realPath)) }

// Private is the path of a private folder within a mounted one.
func (s Stored) Private(realPath, folder string) string {
	return s.path(privateDir, Digest(realPath, folder))
}

// Contents says what a workspace holds. Of one that is not settled, the size is as last measured.
func (h Home) Contents(r Record) Contents {
	if r.Settled {
		return r.Contents
	}
	s := h.Stored(r)
	contents := Contents{Bytes: r.Contents.Bytes, Files: s.holdsFiles(r.Placed), Reviews: s.reviews(nil)}
	if j := s.Unfinished(); j != nil && j.Reset {
		contents.Files = false
		contents.Reviews = slices.DeleteFunc(
			contents.Reviews,
			func(p view.Pending) bool { return slices.Contains(j.Folders, p.Folder) },
		)
	} else {
		contents.Restoring = j != nil
	}
	return contents
}

func (s Stored) reviews(known []view.Pending) []view.Pending {
	dirs, err := names(s.path(reviewDir))
	if err != nil {
		return []view.Pending{{Problem: err.Error()}}
	}
	var all []view.Pending
	for _, name := range dirs {
		var p view.Pending
		if i := slices.IndexFunc(known, func(p view.Pending) bool { return Digest(p.Folder) == name }); i >= 0 {
			p = known[i]
		} else {
			p = view.Inspect(s.path(reviewDir, name))
		}
		if !p.Empty() {
			all = append(all, p)
		}
	}
	return all
}

var errFound = errors.New("found")

// holdsFiles does not count the empty folders that a sandbox's start makes. What can't be read counts.
func (s Stored) holdsFiles(placed []string) bool {
	for _, top := range []string{ownDir, incomingDir, privateDir} {
		err := tree.Walk(s.path(top), func(entry tree.Entry) error {
			switch {
			case entry.Path == tmpDir && top != privateDir:
				return fs.SkipDir
			case slices.Contains(placed, entry.Path), entry.IsDir() && !strings.HasPrefix(entry.Path, filesDir+"/"):
				return nil
			}
			return errFound
		})
		if err != nil {
			return true
		}
	}
	return false
}

// WalkFiles visits what the agent has in /workspace, by its path from there.
func (s Stored) WalkFiles(placed []string, visit func(tree.Entry) error) error {
	// A crash while a sandbox was being filled leaves some in each.
	for _, top := range []string{ownDir, incomingDir} {
		err := tree.Walk(s.path(top, filesDir), func(entry tree.Entry) error {
			if entry.Path == wire.Staged {
				return fs.SkipDir
			}
			if slices.Contains(placed, path.Join(filesDir, entry.Path)) {
				return nil
			}
			return visit(entry)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// CountFiles counts what is in /workspace, and gives up once that is more than most bytes.
func (s Stored) CountFiles(placed []string, most int64) (count int, bytes int64) {
	err := s.WalkFiles(placed, func(entry tree.Entry) error {
		count++
		if bytes += max(entry.Size(), LeastOnDisk); bytes > most {
			return errFound
		}
		return nil
	})
	if err != nil {
		return max(count, 1), max(bytes, most+1)
	}
	return count, bytes
}

// PackFiles writes /workspace as the tar archive that a guest would make of it.
func (s Stored) PackFiles(placed []string, w io.Writer) error {
	archive := tar.NewWriter(w)
	err := s.WalkFiles(placed, func(entry tree.Entry) error {
		return entry.Pack(archive, path.Join(wire.Workspace[1:], entry.Path))
	})
	if err != nil {
		return err
	}
	return archive.Close()
}
