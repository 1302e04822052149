package model

import (
	"maps"
	"slices"
	"strings"
)

// A place is where a file lasts: own, home, or one of the user's folders.
const (
	own  = "own"
	home = "home"
)

var folders = []string{"project1", "project2"}

const (
	// baseFile is the one file in each of the user's folders. It holds the folder's name.
	baseFile = "base"
	deleted  = "(deleted)"
)

// mounts gives the folder of each review mount.
type mounts map[string]string

// places are those that a checkpoint or a restore covers with these mounts.
func (m mounts) places() []string { return append(slices.Sorted(maps.Values(m)), own) }

type file struct{ place, path string }

// contents is what a workspace holds. For the user's folders, that is the changes. It is never edited in place.
type contents map[file]string

func (c contents) only(places ...string) contents {
	kept := contents{}
	for f, text := range c {
		if slices.Contains(places, f.place) {
			kept[f] = text
		}
	}
	return kept
}

func (c contents) without(places ...string) contents {
	kept := maps.Clone(c)
	maps.DeleteFunc(kept, func(f file, _ string) bool { return slices.Contains(places, f.place) })
	return kept
}

func (c contents) with(top contents) contents {
	joined := contents{}
	maps.Copy(joined, c)
	maps.Copy(joined, top)
	maps.DeleteFunc(joined, func(f file, text string) bool { return text == deleted && f.path != baseFile })
	return joined
}

// seenThrough is what a sandbox with these mounts shows, in the form that the script look prints.
func (c contents) seenThrough(m mounts) map[string]string {
	seen, prefixes := map[string]string{}, map[string]string{own: "", home: "import "}
	for name, folder := range m {
		prefixes[folder], seen[name+"/"+baseFile] = name+"/", folder
	}
	for f, text := range c {
		if prefix, mounted := prefixes[f.place]; mounted {
			seen[prefix+f.path] = text
		}
	}
	maps.DeleteFunc(seen, func(_, text string) bool { return text == deleted })
	return seen
}

// possible lists what a workspace may hold. It has one entry, except from a call that got no reply until a look
// settles which it was.
type possible []contents

func (p possible) each(change func(contents) contents) (next possible) {
	for _, c := range p {
		next = next.or(change(c))
	}
	return next
}

func (p possible) or(more ...contents) possible {
	p = slices.Clone(p)
	for _, c := range more {
		if !slices.ContainsFunc(p, func(known contents) bool { return maps.Equal(known, c) }) {
			p = append(p, c)
		}
	}
	return p
}

func (p possible) where(holds func(contents) bool) possible {
	return slices.DeleteFunc(slices.Clone(p), func(c contents) bool { return !holds(c) })
}

func (p possible) surelyHas(places ...string) bool {
	return !slices.ContainsFunc(p, func(c contents) bool { return len(c.only(places...)) == 0 })
}

// caller is a family of tokens that share workspaces.
type caller string

const (
	selfSigned caller = "self-signed"
	lesser     caller = "lesser"
	greater    caller = "greater"
)

var callers = []caller{selfSigned, lesser, greater}

func (c caller) sees(owner caller) bool { return c == owner || c == greater && owner == lesser }

// granted are the names of the mounts that its tokens have.
func (c caller) granted() []string {
	if c == lesser {
		return []string{"a"}
	}
	return mountNames
}

var mountNames = []string{"a", "b", "c"}

type workspace struct {
	id, sandbox string
	owner       caller
	holds       possible
}

func (ws *workspace) hasWork() bool { return ws.holds.surelyHas(append(folders[:2:2], own)...) }

type checkpoint struct {
	name   string
	from   *workspace
	places []string
	holds  possible
}

// automatic reports whether the server made it, before a reset or a restore.
func (c *checkpoint) automatic() bool { return strings.HasPrefix(c.name, "before-") }
