package view

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/glovebox-mcp/glovebox/internal/paths"
)

// Follow brings the host's edits into the copy, at a cost that follows what
// changed. Where the agent changed the same file, it starts a conflict instead.
func (c *Copy) Follow() error { return c.do(c.follow) }

// followAll trusts no watch, and so also finds what the kernel doesn't report.
func (c *Copy) followAll() error {
	c.host.stale = true
	return c.follow()
}

func (c *Copy) follow() error {
	changed, all, err := c.host.poll()
	if err != nil {
		return err
	}
	maps.Copy(changed, c.blocked)
	clear(c.blocked)
	if all {
		changed = map[string]bool{".": true}
	} else {
		for rel := range c.manifest.conflicts {
			if _, ok := changed[rel]; !ok { // it may have been merged
				changed[rel] = false
			}
		}
	}
	for _, rel := range slices.Sorted(maps.Keys(changed)) {
		if err := c.followPath(rel, changed[rel]); err != nil {
			c.host.stale = true
			return err
		}
	}
	for _, rel := range c.host.private {
		point := &folder{top: c.work, rel: rel}
		if err := point.create(); err != nil && c.note(c.told, rel) {
			c.notify("The private folder %q has no mount point: %v.", rel, err)
		}
		point.close()
	}
	return c.manifest.flush()
}

// A pass is one walk over the host's tree, or part of it.
type pass struct {
	*Copy
	workers errgroup.Group
}

// A pair is one folder on both sides. One worker at a time uses it and its node.
type pair struct {
	host, work *folder
	node       *node
}

func (c *Copy) pair(dir string, n *node) pair {
	return pair{&folder{top: c.host.root, rel: dir}, &folder{top: c.work, rel: dir}, n}
}

func (p pair) close() {
	p.host.close()
	p.work.close()
}

func (c *Copy) followPath(rel string, whole bool) error {
	// Start no lower than the folders that both sides are known to have.
	n := c.manifest.root
	for parent := range parents(rel) {
		_, name := split(parent)
		if next := n.children[name]; next != nil && next.Dir {
			n = next
			continue
		}
		rel, whole = parent, true
		break
	}
	dir, name := split(rel)
	c.shared.Lock()
	delete(c.hidden, rel)
	if child := n.children[name]; whole && (rel == "." || child != nil && child.Dir) {
		maps.DeleteFunc(c.hidden, func(hidden string, _ bool) bool { return paths.Within(hidden, rel) })
	}
	c.shared.Unlock()

	p := &pass{Copy: c}
	p.workers.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	at := c.pair(dir, n)
	defer at.close()
	var err error
	if rel == "." {
		var entries map[string]fs.FileInfo
		if entries, err = at.host.list(c.host.limits.entries); err == nil {
			err = p.folder(at, entries)
		}
	} else if info, statErr := at.host.lstat(name); statErr != nil {
		err = c.tolerate(rel, statErr)
	} else {
		err = c.tolerate(rel, p.entry(at, name, info, whole))
	}
	return errors.Join(err, p.workers.Wait())
}

// folder follows what the host has in a folder, and what it used to have.
func (p *pass) folder(at pair, entries map[string]fs.FileInfo) error {
	var names []string
	for name := range at.node.children { // removals first, for a rename that changes only letter case
		if entries[name] == nil {
			names = append(names, name)
		}
	}
	for _, name := range slices.AppendSeq(names, maps.Keys(entries)) {
		if err := p.tolerate(join(at.host.rel, name), p.entry(at, name, entries[name], true)); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) entry(at pair, name string, info fs.FileInfo, whole bool) error {
	rel := join(at.host.rel, name)
	n := at.node.child(name)
	descended := false
	defer func() {
		if !descended && n.entry == (entry{}) && len(n.children) == 0 {
			delete(at.node.children, name)
		}
	}()
	if p.leavesOut(rel, info) {
		if n.entry == (entry{}) {
			return nil
		}
		// It was copied under earlier rules.
		if err := at.work.removeAll(name); err != nil {
			return fmt.Errorf("%w: %w", errStillVisible, err)
		}
		p.manifest.drop(rel, n)
		return nil
	}
	isDir := info != nil && info.IsDir()
	if !isDir && (n.Dir || len(n.children) > 0) {
		if err := p.vacate(at, name, n); err != nil {
			return err
		}
	}
	if err := p.reconcile(at, name, info, n); err != nil {
		return err
	}
	if !isDir || n.Dir && !whole {
		return nil
	}
	descended = true
	return p.descend(rel, n)
}

func (p *pass) leavesOut(rel string, info fs.FileInfo) bool {
	if _, name := split(rel); isOurs(name) || p.host.isPrivate(rel) {
		return true
	}
	if info == nil || kindOf(info) != special && !p.host.hidesFound(rel, info) {
		return false
	}
	p.note(p.hidden, rel)
	return true
}

// vacate follows the removal of a folder. The agent's files in it stay.
func (p *pass) vacate(at pair, name string, n *node) error {
	rel := join(at.host.rel, name)
	inner := p.pair(rel, n)
	err := p.folder(inner, nil)
	inner.close()
	if err == nil && n.Dir {
		at.work.removeEmpty(name)
		e := n.entry
		e.Dir = false
		p.manifest.set(rel, n, e)
	}
	return err
}

func (p *pass) descend(rel string, n *node) error {
	inner := p.pair(rel, n)
	entries, err := inner.host.list(p.host.limits.entries)
	if err == nil && !n.Dir {
		if err = p.manifest.admit(p.host.limits, 0); err == nil {
			err = inCopy(inner.work.create())
		}
	}
	if err != nil {
		inner.close()
		return err
	}
	e := n.entry
	e.Dir = true
	p.manifest.set(rel, n, e)
	walk := func() error {
		defer inner.close()
		return p.folder(inner, entries)
	}
	if p.workers.TryGo(walk) {
		return nil
	}
	return walk()
}

var (
	errInCopy       = errors.New("in the copy")
	errStillVisible = errors.New("a file that is now hidden can't be removed from the copy")
)

// inCopy marks a failure that the agent's side caused, which no host event will end.
func inCopy(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", errInCopy, err)
}

// tolerate turns one path's trouble into a notice, so that the agent can still
// work and put it right. Limits and the host's own failures stay errors.
func (c *Copy) tolerate(rel string, err error) error {
	if err == nil || isFatal(err) {
		return err
	}
	passing := errors.Is(err, errReplaced) || errors.Is(err, fs.ErrNotExist)
	if passing || errors.Is(err, errInCopy) {
		c.note(c.blocked, rel)
	}
	if !passing && c.note(c.told, rel) {
		c.notify("The host's version of %q is missing from the copy: %v.", rel, err)
	}
	return nil
}

func isFatal(err error) bool {
	fatal := []error{errLimit, errStillVisible, syscall.ENOSPC, syscall.EDQUOT, syscall.EIO, syscall.EMFILE, syscall.ENFILE}
	return slices.ContainsFunc(fatal, func(target error) bool { return errors.Is(err, target) })
}
