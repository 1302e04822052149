package view

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/glovebox-mcp/glovebox/internal/paths"
)

// A filter is Rules compiled for one source.
type filter struct {
	hide, show patterns
	showsAll   bool
	private    []string
	forbidden  map[string]bool        // folded, relative
	identities map[string]fs.FileInfo // of the forbidden paths, to know them under other names
}

func newFilter(source string, r Rules) (*filter, error) {
	f := &filter{forbidden: map[string]bool{}, identities: map[string]fs.FileInfo{}}
	var err error
	if f.hide, err = compile("hide", r.Hide); err != nil {
		return nil, err
	}
	if f.show, err = compile("show", r.Show); err != nil {
		return nil, err
	}
	for _, dir := range r.Private {
		clean := path.Clean(filepath.ToSlash(dir))
		if clean == "." || !isLocal(clean) {
			return nil, fmt.Errorf("private: %q is not a folder inside the mount; write it like node_modules or web/.venv", dir)
		}
		f.private = append(f.private, clean)
	}
	for _, forbidden := range r.Forbidden {
		if forbidden == "" {
			continue
		}
		if forbidden, err = filepath.Abs(forbidden); err != nil {
			return nil, err
		}
		if info, err := os.Stat(forbidden); err == nil {
			f.identities[forbidden] = info
		}
		for _, spelling := range spellings(forbidden) {
			if rel, err := filepath.Rel(source, spelling); err == nil && filepath.IsLocal(rel) {
				f.forbidden[fold(filepath.ToSlash(rel))] = true
			}
		}
	}
	return f, nil
}

// spellings lists a path as written, and with each of its leading parts resolved.
// The path need not exist.
func spellings(abs string) []string {
	all := []string{abs}
	for dir := abs; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			all = append(all, filepath.Join(resolved, abs[len(dir):]))
		}
	}
	return all
}

func (f *filter) isPrivate(rel string) bool { return slices.Contains(f.private, rel) }

// hides judges one entry whose parents are known to be visible.
func (f *filter) hides(rel string, isDir bool) bool {
	if f.showsAll {
		return false
	}
	folded := fold(rel)
	if f.forbidden[folded] {
		return true
	}
	if !isSecret(folded, isDir) && !f.hide.match(rel, isDir) {
		return false
	}
	for parent := range parents(rel) {
		if f.show.match(parent, true) {
			return false
		}
	}
	return !f.show.match(rel, isDir)
}

// hidesFound is hides for an entry that exists on the host.
func (f *filter) hidesFound(rel string, info fs.FileInfo) bool {
	for name, known := range f.identities {
		if os.SameFile(known, info) {
			// A deleted file's inode may have been given to another.
			if now, err := os.Stat(name); err == nil && os.SameFile(now, info) {
				return true
			}
		}
	}
	return info.Mode()&fs.ModeSocket != 0 || f.hides(rel, info.IsDir())
}

// excludes reports whether the file rel, or a folder above it, is hidden or private.
func (f *filter) excludes(rel string) bool {
	for parent := range parents(rel) {
		if f.skips(parent) {
			return true
		}
	}
	return f.isPrivate(rel) || f.hides(rel, false)
}

func (f *filter) skips(dir string) bool { return f.isPrivate(dir) || f.hides(dir, true) }

// leadsToForbidden reports whether a symlink at rel would redirect a forbidden path.
func (f *filter) leadsToForbidden(rel string) bool {
	for forbidden := range f.forbidden {
		if paths.Within(forbidden, fold(rel)) {
			return true
		}
	}
	return false
}

type pattern struct {
	glob                        string
	anchored, dirOnly, negative bool
}

type patterns []pattern

func compile(key string, globs []string) (patterns, error) {
	var all patterns
	for _, text := range globs {
		var p pattern
		p.glob, p.negative = strings.CutPrefix(strings.ToLower(text), "!")
		p.glob, p.dirOnly = strings.CutSuffix(p.glob, "/")
		p.anchored = strings.Contains(p.glob, "/")
		p.glob = strings.TrimPrefix(strings.TrimPrefix(p.glob, "./"), "/")
		if p.glob == "" || paths.Within(p.glob, "..") || !doublestar.ValidatePattern(p.glob) {
			return nil, fmt.Errorf(
				"%s: %q is not a pattern inside the mount; write it as in .gitignore, like *.db or /data/raw/",
				key,
				text,
			)
		}
		if strings.HasSuffix(p.glob, "/**") { // what is in the folder, not the folder
			p.glob += "/*"
		}
		all = append(all, p)
	}
	return all, nil
}

// match lets the last matching pattern decide.
func (ps patterns) match(rel string, isDir bool) bool {
	if len(ps) == 0 {
		return false
	}
	rel = strings.ToLower(rel)
	for _, p := range slices.Backward(ps) {
		subject := rel
		if !p.anchored {
			_, subject = split(rel)
		}
		if (isDir || !p.dirOnly) && doublestar.MatchUnvalidated(p.glob, subject) {
			return !p.negative
		}
	}
	return false
}
