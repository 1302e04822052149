package view

import (
	"errors"
	"io/fs"
	"strings"
	"time"
)

// reconcile compares one file on the host and in the copy with its base:
//
//	host unchanged     nothing to do
//	agent's unchanged  take the host's
//	both the same      that is the new base
//	otherwise          a conflict
//
// An open conflict keeps the host's version that the agent was shown. Were it
// refreshed, the agent could remove it having merged only the earlier one.
func (c *Copy) reconcile(at pair, name string, info fs.FileInfo, n *node) error {
	rel := join(at.host.rel, name)
	if n.Conflict {
		if beside, err := at.work.lstat(name + hostSuffix); beside != nil || err != nil {
			return inCopy(err)
		}
		c.manifest.set(rel, n, entry{Base: n.Theirs, Dir: n.Dir})
	}
	e, seen := n.entry, stampOf(info)
	same, err := at.host.holds(name, info, e.Base, e.Host)
	if err != nil {
		return err
	}
	if same {
		e.Host = seen
		c.manifest.set(rel, n, e)
		return nil
	}
	var mine fs.FileInfo
	if !c.fresh {
		if mine, err = at.work.lstat(name); err != nil {
			return inCopy(err)
		}
	}
	untouched, err := at.work.holds(name, mine, e.Base, e.Work)
	if err != nil {
		return inCopy(err)
	}
	if mine != nil && mine.IsDir() && kindOf(info) != none {
		if untouched = untouched && at.work.removeEmpty(name); untouched {
			mine = nil
		}
	} else if isGitIndex(rel) { // git status rewrites it on either side, and it can't be merged
		untouched = true
	}
	if !untouched {
		return c.diverge(at, name, info, mine, n)
	}
	e = entry{Host: seen, Dir: n.Dir}
	if kindOf(info) != none {
		e.Base, e.Work, err = c.bring(at, name, info, name, mine)
	} else if kindOf(mine) != none {
		err = inCopy(at.work.root.Remove(name))
	}
	if err == nil {
		c.manifest.set(rel, n, e)
	}
	return err
}

func isGitIndex(rel string) bool {
	return endsIn(rel, ".git/index") || strings.HasSuffix(rel, "/index") && strings.Contains("/"+rel, "/.git/modules/")
}

// diverge handles a file that both sides changed.
func (c *Copy) diverge(at pair, name string, info, mine fs.FileInfo, n *node) error {
	rel := join(at.host.rel, name)
	if kindOf(info) != none {
		if err := c.manifest.admit(c.host.limits, info.Size()-n.Base.Size); err != nil {
			return err
		}
	}
	theirs, err := at.host.version(name, info)
	if err != nil {
		return err
	}
	if agree, err := at.work.holds(name, mine, theirs, stamp{}); agree || err != nil {
		if agree {
			c.manifest.set(rel, n, entry{Base: theirs, Dir: n.Dir})
		}
		return inCopy(err)
	}
	beside := name + hostSuffix
	if err := errors.Join(at.work.create(), at.work.removeAll(beside)); err != nil {
		return inCopy(err)
	}
	if theirs.Kind == none {
		if _, err := at.work.write(beside, 0o644, strings.NewReader(""), nil); err != nil {
			return inCopy(err)
		}
		c.notify(
			"Conflict: the host deleted %q, which you changed. Keep or delete it, then remove the empty marker %q.",
			rel,
			rel+hostSuffix,
		)
	} else {
		if theirs, _, err = c.bring(at, name, info, beside, nil); err != nil {
			return err
		}
		c.notify(
			"Conflict: both you and the host changed %q. The host's version is in %q: merge it into yours, then remove it.",
			rel,
			rel+hostSuffix,
		)
	}
	e := n.entry
	e.Conflict, e.Theirs = true, theirs
	c.manifest.set(rel, n, e)
	return nil
}

// bring copies the host's file into the copy under the name as, in place of old.
func (c *Copy) bring(at pair, name string, info fs.FileInfo, as string, old fs.FileInfo) (version, stamp, error) {
	if err := c.manifest.admit(c.host.limits, info.Size()-at.node.child(name).Base.Size); err != nil {
		return version{}, stamp{}, err
	}
	trusted := stampOf(info) != stamp{}
	content, err := at.host.read(name, info)
	if err != nil {
		return version{}, stamp{}, err
	}
	defer content.Close()
	if err := at.work.create(); err != nil {
		return version{}, stamp{}, inCopy(err)
	}
	temp := as
	if !c.fresh {
		temp = tempName()
	}
	v, err := at.work.write(temp, info.Mode()|0o600, content, nil)
	if err != nil {
		return v, stamp{}, inCopy(err)
	}
	if v.Kind == regular { // build tools compare mtimes
		err = at.work.root.Chtimes(temp, time.Time{}, info.ModTime())
	}
	if err == nil && temp != as {
		err = swap(at.work, temp, as, old)
	}
	if err != nil {
		_ = at.work.root.Remove(temp)
		return v, stamp{}, inCopy(err)
	}
	// Another mtime means that the sandbox has written to it already.
	if now, _ := at.work.lstat(as); trusted && now != nil && now.ModTime().Equal(info.ModTime()) {
		return v, stampOf(now), nil
	}
	return v, stamp{}, nil
}

// swap renames temp over name, unless a running job has changed it meanwhile.
func swap(f *folder, temp, name string, old fs.FileInfo) error {
	now, err := f.lstat(name)
	if err != nil {
		return err
	}
	if (now == nil) != (old == nil) || now != nil && (now.Size() != old.Size() || !now.ModTime().Equal(old.ModTime())) {
		return errReplaced
	}
	return f.root.Rename(temp, name)
}
