package view

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const maxLinkHops = 8

// dropEscapingLinks skips the symlinks that must not reach the host. One that
// was asked for by name is an error.
func (s *Snapshot) dropEscapingLinks(named []string) error {
	const why = "a symlink that leaves the mount or leads to a hidden file"
	report := &scan{skipped: s.skipped}
	refused := map[*item]bool{}
	for _, it := range s.items {
		if it.New.Kind != link || s.staysInside(it.Path, maxLinkHops) && !s.copy.host.leadsToForbidden(it.Path) {
			continue
		}
		if slices.Contains(named, it.Path) {
			return fmt.Errorf("%q is %s, so it can't be applied; use a relative link within the mount, or a copy", it.Path, why)
		}
		refused[it] = true
		report.skip(it.Path, why)
	}
	s.items, s.skipped = slices.DeleteFunc(s.items, func(it *item) bool { return refused[it] }), report.skipped
	return nil
}

// targets returns where rel leads, in the snapshot and on the host: either may
// be in force afterwards.
func (s *Snapshot) targets(rel string) (all []string, err error) {
	if it := s.find(rel); it != nil && it.New.Kind == link {
		target, err := os.ReadFile(it.blob)
		if err != nil {
			return nil, err
		}
		all = append(all, string(target))
	}
	in, name := locate(s.copy.host.root, rel)
	defer in.close()
	info, err := in.lstat(name)
	if kindOf(info) != link {
		return all, err
	}
	target, err := in.root.Readlink(name)
	return append(all, target), err
}

// staysInside reports whether rel, if it is a symlink, ends at a visible path in the mount.
func (s *Snapshot) staysInside(rel string, hops int) bool {
	targets, err := s.targets(rel)
	if err != nil || hops == 0 {
		return false
	}
	if it := s.find(rel); hops == maxLinkHops && it != nil {
		targets = targets[:1] // the link being judged replaces the host's
	}
	for _, target := range targets {
		end, ok := resolve(rel, filepath.ToSlash(target))
		if !ok || end != "." && s.copy.host.excludes(end) || s.copy.hidden[end] {
			return false
		}
		// Below a symlinked folder, the path's text says nothing about where it ends.
		for parent := range parents(end) {
			if through, err := s.targets(parent); err != nil || len(through) > 0 || s.copy.hidden[parent] {
				return false
			}
		}
		if !s.staysInside(end, hops-1) {
			return false
		}
	}
	return true
}

// resolve joins a symlink's folder and target. It takes ".." only at the start,
// where it climbs real folders.
func resolve(rel, target string) (end string, ok bool) {
	if path.IsAbs(target) || strings.Contains(target, `\`) {
		return "", false
	}
	climbing := true
	for name := range strings.SplitSeq(target, "/") {
		if name == ".." && !climbing {
			return "", false
		}
		climbing = climbing && (name == ".." || name == ".")
	}
	end = path.Join(path.Dir(rel), target)
	return end, isLocal(end)
}
