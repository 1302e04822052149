package view

import (
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/guest/watch"
)

// rescanEvery spaces out the full scans that stand in for a watch.
const rescanEvery = 2 * time.Second

// An origin is a mount's folder on the host, with word of what changes in it.
type origin struct {
	path   string // without symlinks
	rules  Rules
	limits limits
	skip   func(dir string) bool // not watched, besides hidden and private folders
	*filter
	root *os.Root
	tree *watch.Tree // nil where the system has none to give

	stale   bool // the next poll asks for a full scan
	blind   bool // the last poll could not tell what changed
	scanned time.Time
}

func openOrigin(source string, r Rules, l limits, skip func(string) bool) (*origin, error) {
	resolved, _, err := prepare(source, r)
	if err != nil {
		return nil, err
	}
	o := &origin{path: resolved, rules: r, limits: l, skip: skip}
	return o, o.reopen()
}

func (o *origin) reopen() error {
	resolved, f, err := prepare(o.path, o.rules)
	if err != nil {
		return err
	}
	if resolved != o.path {
		return fmt.Errorf("the mounted folder %s now leads elsewhere through a symlink; restore it or restart Glovebox", o.path)
	}
	root, err := os.OpenRoot(o.path + string(filepath.Separator) + ".")
	if err != nil {
		return fmt.Errorf("can't open the mounted folder: %w", err)
	}
	o.close()
	o.root, o.filter, o.stale = root, f, true
	tree, err := watch.New(o.path, watch.Options{Skip: func(dir string) bool {
		return f.skips(dir) || o.skip != nil && o.skip(dir)
	}})
	if err == nil { // otherwise poll falls back on scans
		o.tree = tree
	}
	return nil
}

func (o *origin) close() {
	if o.tree != nil {
		_ = o.tree.Close()
		o.tree = nil
	}
	if o.root != nil {
		_ = o.root.Close()
	}
}

// poll returns the paths that changed: true for one that was created, removed or
// replaced, and so must be scanned whole. With all set, the whole tree must be.
// A caller that fails to act on the answer sets stale.
func (o *origin) poll() (changed map[string]bool, all bool, err error) {
	now, err := os.Stat(o.path)
	held, heldErr := o.root.Stat(".")
	if err != nil || heldErr != nil || !os.SameFile(now, held) {
		if err := o.reopen(); err != nil {
			return nil, false, err
		}
	}
	changed = map[string]bool{}
	blind := o.tree == nil || o.tree.Drain(func(e watch.Event) {
		changed[e.Path] = changed[e.Path] || e.Op != watch.Changed
	}) != ""
	all = o.stale || blind != o.blind || blind && time.Since(o.scanned) >= rescanEvery
	o.stale, o.blind = false, blind
	if all {
		o.scanned = time.Now()
	}
	for rel := range changed {
		for parent := range parents(rel) {
			if changed[parent] {
				delete(changed, rel)
				break
			}
		}
	}
	return changed, all, nil
}

// gitHint explains why git can't work when .git points out of the mount.
func (o *origin) gitHint() []string {
	top := &folder{top: o.root, rel: "."}
	info, _ := top.lstat(".git")
	if kindOf(info) != regular || o.hidesFound(".git", info) {
		return nil
	}
	content, err := top.read(".git", info)
	if err != nil {
		return nil
	}
	defer content.Close()
	text, _ := io.ReadAll(io.LimitReader(content, maxLinkBytes))
	line, _, _ := strings.Cut(string(text), "\n")
	dir, ok := strings.CutPrefix(strings.TrimSpace(line), "gitdir: ")
	if !ok || filepath.IsLocal(dir) {
		return nil
	}
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(o.path, dir)
	}
	main, _, found := strings.Cut(filepath.ToSlash(dir), "/.git/")
	if !found { // a bare repository's worktrees/NAME
		main = path.Dir(path.Dir(main))
	}
	return []string{
		fmt.Sprintf(
			"This folder is a linked git worktree or a submodule, so git will not work in it: its data is outside the mount. For git, mount the main repository %q instead, or a clone of it.",
			main,
		),
	}
}
