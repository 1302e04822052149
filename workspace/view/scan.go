package view

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/paths"
)

const maxSkipped = 100

const gitData = "git's own data: commits are not applied"

// A scan finds the agent's changes, by comparing the copy with the manifest.
type scan struct {
	*Copy
	paths []string // what was asked for; nil for everything
	// found gets each changed file, with a nil info or a folder's for a deleted one.
	found   func(in *folder, name string, info fs.FileInfo, n *node) error
	probing bool // only asking whether a cache has changed at all
	// withGit has git's own data found like any other file. seeksCommits only notes the signs of a commit.
	withGit, seeksCommits bool
	newObjects, movedRefs bool

	entries int
	skipped []string
	gone    []string // the host's folders that the agent removed, innermost first
}

var errChanged = errors.New("changed")

func (s *scan) folder(dir string, n *node) error {
	in := &folder{top: s.work, rel: dir}
	defer in.close()
	entries, err := in.list(s.host.limits.entries)
	if err != nil {
		return fmt.Errorf("can't list %.200q in the copy: %w", dir, err)
	}
	if s.entries += len(entries); s.entries > s.host.limits.entries {
		return overLimit("the copy holds more than %d entries; remove some, or name the paths", s.host.limits.entries)
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(entries)), maps.Keys(n.children))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		child := n.children[name]
		if child == nil {
			child = &node{}
		}
		if err := s.entry(in, name, entries[name], child); err != nil {
			return err
		}
	}
	return nil
}

// covers reports whether rel was asked for, itself or through a folder above.
func (s *scan) covers(rel string) bool {
	return s.paths == nil || slices.ContainsFunc(s.paths, func(p string) bool { return paths.Within(rel, p) })
}

// names reports whether rel, or something below it, was asked for by name.
func (s *scan) names(rel string) bool {
	return slices.ContainsFunc(s.paths, func(p string) bool { return paths.Within(p, rel) })
}

func (s *scan) entry(in *folder, name string, info fs.FileInfo, n *node) error {
	rel := join(in.rel, name)
	isDir := info != nil && info.IsDir()
	switch {
	case isOurs(name), s.host.isPrivate(rel), !s.covers(rel) && !s.names(rel):
		return nil
	case s.hidden[rel] || s.host.hides(rel, isDir || info == nil && n.Dir):
		if info != nil {
			s.skip(rel, "hidden")
		}
		return nil
	case !isLocal(rel):
		s.skip(rel, "not a valid name on the host")
		return nil
	case kindOf(info) == special:
		s.skip(rel, "not a regular file")
		return nil
	}
	if s.covers(rel) {
		if err := s.file(in, name, info, n); err != nil {
			return err
		}
	}
	if !isDir && !n.Dir && len(n.children) == 0 {
		return nil
	}
	// Git's objects are many, and none is protected.
	if cacheNames[name] && !inGit(rel) && !s.names(rel) && !s.probing || isGitObjects(rel) && !s.withGit {
		probe := &scan{Copy: s.Copy, probing: true, found: func(*folder, string, fs.FileInfo, *node) error { return errChanged }}
		if cacheNames[name] && probe.folder(rel, n) != nil {
			s.skip(rel, "a cache: name it to include it")
		} else if s.seeksCommits && isGitObjects(rel) {
			probe.withGit = true
			s.newObjects = s.newObjects || probe.folder(rel, n) != nil
		}
		return nil
	}
	err := s.folder(rel, n)
	if !isDir && n.Dir && s.covers(rel) && !inGit(fold(rel)+"/") {
		s.gone = append(s.gone, rel)
	}
	return err
}

func (s *scan) file(in *folder, name string, info fs.FileInfo, n *node) error {
	rel := join(in.rel, name)
	same, err := in.holds(name, info, n.Base, n.Work)
	if err != nil {
		return fmt.Errorf("can't read %q in the copy: %w", rel, err)
	}
	if same {
		return nil
	}
	if inGit(fold(rel)) && !isProtected(rel, false) && !s.withGit {
		s.movedRefs = s.movedRefs || isRef(rel)
		for parent := range parents(rel) {
			if endsIn(fold(parent), ".git") {
				s.skip(parent, gitData)
				break
			}
		}
		return nil
	}
	return s.found(in, name, info, n)
}

func (s *scan) skip(rel, why string) {
	line := rel + " (" + why + ")"
	switch {
	case len(s.skipped) > maxSkipped || slices.Contains(s.skipped, line):
	case len(s.skipped) == maxSkipped:
		s.skipped = append(s.skipped, "and more")
	default:
		s.skipped = append(s.skipped, line)
	}
}
