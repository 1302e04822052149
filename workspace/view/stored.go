package view

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
)

// Pending is what a copy holds that the host's folder lacks.
type Pending struct {
	Folder  string   `json:"folder"` // the real path that it is a copy of
	Changes int      `json:"changes"`
	Commits bool     `json:"commits,omitempty"`
	LeftOut []string `json:"left_out,omitempty"` // what differs and is in no review, each as "PATH (why)"
	// Problem says why the changes can't be counted. Such a copy is kept as if it had some.
	Problem string `json:"problem,omitempty"`
}

// Undelivered reports whether the copy holds work that must never expire.
func (p Pending) Undelivered() bool { return p.Changes > 0 || p.Commits || p.Problem != "" }

// Empty reports whether the copy could be made anew with no loss.
func (p Pending) Empty() bool { return !p.Undelivered() && len(p.LeftOut) == 0 }

func (c *Copy) pending() Pending {
	p := Pending{Folder: c.manifest.source}
	s := &scan{Copy: c, seeksCommits: true, found: func(*folder, string, fs.FileInfo, *node) error {
		p.Changes++
		return nil
	}}
	if err := s.folder(".", c.manifest.root); err != nil {
		p.Problem = err.Error()
	} else if c.unsound {
		p.Problem = "an apply was interrupted"
	}
	p.Commits = s.newObjects && s.movedRefs
	p.LeftOut = slices.DeleteFunc(s.skipped, func(line string) bool { return strings.Contains(line, gitData) })
	return p
}

// isRef reports whether a path in .git is one that keeps commits reachable.
func isRef(rel string) bool {
	return strings.Contains(rel, "/refs/") || slices.Contains([]string{"HEAD", "packed-refs"}, path.Base(rel))
}

// openStored reads a copy as it lies on disk. It takes no lock, and needs neither the host's folder nor its rules,
// so nothing counts as hidden.
func openStored(dir string) (*Copy, error) {
	c := &Copy{dir: dir, host: &origin{filter: &filter{showsAll: true}, limits: defaultLimits}}
	c.manifest = newManifest(c.path(manifestFile), "")
	err := c.manifest.load()
	if err == nil {
		c.work, err = os.OpenRoot(c.Work())
	}
	_, noUndo := os.Stat(c.path(undoFile))
	c.unsound = noUndo == nil
	return c, err
}

// Inspect describes the copy in dir, whether or not a server has it open. One that was never finished is Empty.
func Inspect(dir string) Pending {
	c, err := openStored(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return Pending{Folder: c.manifest.source}
	} else if err != nil {
		return Pending{Folder: c.manifest.source, Problem: err.Error()}
	}
	defer c.work.Close()
	return c.pending()
}

// WorkOf is Work for a copy that is not open.
func WorkOf(dir string) string { return (&Copy{dir: dir}).Work() }

// HostSize is the size that a file of the copy had when it last came from the host.
func (c *Copy) HostSize(rel string) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.manifest.root
	for name := range strings.SplitSeq(strings.TrimSuffix(rel, hostSuffix), "/") {
		if n = n.children[name]; n == nil {
			return 0
		}
	}
	return max(n.Base.Size, n.Theirs.Size)
}
