package view

import (
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/paths"
)

// Reset returns the copy to the host's state, caches and .git included. Work stays the same folder.
func (c *Copy) Reset() error { return c.do(c.reset) }

func (c *Copy) reset() error {
	if err := errors.Join(c.manifest.discard(), os.Chmod(c.Work(), 0o755)); err != nil {
		return err
	}
	c.host.stale = true
	if err := c.revert(".", c.manifest.root); err != nil {
		return err
	}
	clear(c.told)
	c.Notices() // they are about changes that are gone
	return c.follow()
}

// revert removes from a folder all that differs from the manifest, and forgets
// those paths, so that the next follow copies them anew.
func (c *Copy) revert(dir string, n *node) error {
	in := &folder{top: c.work, rel: dir}
	defer in.close()
	entries, err := in.list(c.host.limits.entries)
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for name, info := range entries {
		child := n.children[name]
		if child == nil {
			child = &node{}
		}
		if kept[name], err = c.revertEntry(in, name, info, child); err == nil && !kept[name] {
			err = in.removeAll(name)
		}
		if err != nil {
			return err
		}
	}
	for name, child := range n.children {
		if !kept[name] {
			c.manifest.drop(join(dir, name), child)
			delete(n.children, name)
		}
	}
	return nil
}

func (c *Copy) revertEntry(in *folder, name string, info fs.FileInfo, n *node) (keep bool, err error) {
	rel := join(in.rel, name)
	if !info.IsDir() {
		same, _ := in.holds(name, info, n.Base, n.Work) // what can't be read is copied anew
		return same && !n.Conflict && !n.Dir, nil
	}
	// Removing a mount point would detach the private folder from a running sandbox.
	if !n.Dir && !slices.ContainsFunc(c.host.private, func(p string) bool { return paths.Within(p, rel) }) {
		return false, nil
	}
	if info.Mode()&0o700 != 0o700 {
		if err := in.root.Chmod(name, 0o755); err != nil {
			return false, err
		}
	}
	c.manifest.set(rel, n, entry{Dir: n.Dir})
	if err = c.revert(rel, n); errors.Is(err, errLimit) {
		return false, nil
	}
	return true, err
}
