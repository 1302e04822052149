package view

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

type action uint8

const (
	setAside action = iota + 1 // rename Path to Old
	makeDir
	stage   // write the new content to Temp
	install // keep Path as Old, and rename Temp to Path
)

// A step works within one folder, and can be undone whether or not it ran.
type step struct {
	Action    action
	Path      string
	Temp, Old string // names beside Path
	New       version

	item *item // nil for a folder
}

// A plan is on disk before its first step runs.
type plan struct {
	Steps []step
	Gone  []string // folders to remove afterwards, if they are empty
}

// Apply writes the snapshot to the host: all of it, or none. When the host has
// changed one of its paths too, the error is a *ConflictError.
func (s *Snapshot) Apply() error {
	c := s.copy
	applied := false
	err := c.do(func() error {
		if err := c.follow(); err != nil {
			return err
		}
		p, err := s.plan()
		if err != nil || len(p.Steps)+len(p.Gone) == 0 {
			return err
		}
		if err := c.begin(p); err != nil {
			return fmt.Errorf("nothing was applied: %w", err)
		}
		if err := c.commit(p); err != nil {
			if undoErr := c.undo(p); undoErr != nil {
				return errors.Join(err, undoErr)
			}
			if conflict, ok := errors.AsType[*ConflictError](err); ok {
				return conflict
			}
			return fmt.Errorf("nothing was applied: %w", err)
		}
		for _, it := range s.items {
			n := c.manifest.at(it.Path)
			c.manifest.set(it.Path, n, entry{Base: it.New, Dir: n.Dir})
		}
		applied = true
		if err := c.tidy(p); err != nil {
			c.notify("The changes were applied, but %v.", err)
		}
		c.host.stale = c.host.blind
		return nil
	})
	if applied { // a manifest that can't be written now is written by the next call
		return nil
	}
	return err
}

// plan orders the work so that nothing is replaced until all new content is on disk.
func (s *Snapshot) plan() (*plan, error) {
	if err := s.compare(); err != nil {
		return nil, err
	}
	var conflicts []string
	for _, it := range s.items {
		if it.conflict {
			conflicts = append(conflicts, it.Path)
		}
	}
	if conflicts != nil {
		return nil, &ConflictError{Paths: conflicts}
	}
	var room, stages, swaps []step
	aside, made := map[string]bool{}, map[string]bool{}
	for _, it := range s.items {
		if it.New.Kind == none {
			continue
		}
		missing, obstacle, err := s.missingParents(it.Path)
		if err != nil {
			return nil, err
		}
		if info, _ := lstat(s.copy.host.root, it.Path); info != nil && info.IsDir() {
			obstacle = it.Path
		}
		if obstacle != "" && !aside[obstacle] {
			aside[obstacle] = true
			first := step{Action: setAside, Path: obstacle, Old: tempName()}
			if obstacle != it.Path {
				first.item = s.find(obstacle)
			}
			room = append(room, first)
		}
		for _, dir := range missing {
			if !made[dir] {
				made[dir] = true
				room = append(room, step{Action: makeDir, Path: dir})
			}
		}
		temp := tempName()
		stages = append(stages, step{Action: stage, Path: it.Path, Temp: temp, item: it})
		swaps = append(swaps, step{Action: install, Path: it.Path, Temp: temp, New: it.New, item: it})
		if it.Base.Kind != none {
			swaps[len(swaps)-1].Old = tempName()
		}
	}
	var deletions []step
	for _, it := range s.items {
		covered := aside[it.Path] ||
			slices.ContainsFunc(slices.Collect(parents(it.Path)), func(dir string) bool { return aside[dir] })
		if it.New.Kind == none && !covered {
			deletions = append(deletions, step{Action: setAside, Path: it.Path, Old: tempName(), item: it})
		}
	}
	return &plan{Steps: slices.Concat(room, stages, deletions, swaps), Gone: s.gone}, nil
}

func (c *Copy) commit(p *plan) error {
	dirs := map[string]bool{}
	for _, st := range p.Steps {
		if err := c.run(st); err != nil {
			return fmt.Errorf("%q: %w", st.Path, err)
		}
		dir, _ := split(st.Path)
		dirs[dir] = true
	}
	for dir := range dirs {
		syncDir(c.host.root, dir)
	}
	if err := os.Rename(c.path(undoFile), c.path(doneFile)); err != nil {
		return err
	}
	c.syncOwnDir()
	return nil
}

func (c *Copy) run(st step) error {
	in, name := locate(c.host.root, st.Path)
	defer in.close()
	if err := in.open(); err != nil {
		return err
	}
	info, err := in.lstat(name)
	if err != nil {
		return err
	}
	switch st.Action {
	case makeDir:
		if err := in.root.Mkdir(name, 0o755); err != nil {
			return err
		}
		return inherit(in, func(uid, gid int) error { return in.root.Lchown(name, uid, gid) })
	case stage:
		return writeStaged(in, st, info)
	}
	// The user may have saved the file while the others were being written.
	if st.item != nil {
		if same, err := in.holds(name, info, st.item.Base, stamp{}); err != nil {
			return err
		} else if !same || info != nil && info.IsDir() {
			return &ConflictError{Paths: []string{st.Path}}
		}
	}
	if st.Action == setAside {
		return in.root.Rename(name, st.Old)
	}
	// With a second link the file is never missing, but not every file system has links.
	if st.Old != "" && in.root.Link(name, st.Old) != nil {
		if err := in.root.Rename(name, st.Old); err != nil {
			return err
		}
	}
	return in.root.Rename(st.Temp, name)
}

// inherit gives a new entry its folder's owner, so that root leaves nothing the user can't change.
func inherit(in *folder, chown func(uid, gid int) error) error {
	if os.Geteuid() != 0 {
		return nil
	}
	parent, err := in.root.Stat(".")
	if err != nil {
		return err
	}
	return adopt(parent, chown)
}

func writeStaged(in *folder, st step, old fs.FileInfo) error {
	content, err := os.Open(st.item.blob)
	if err != nil {
		return err
	}
	defer content.Close()
	own := func(chown func(uid, gid int) error) error {
		if old != nil {
			return adopt(old, chown)
		}
		return inherit(in, chown)
	}
	v, err := in.write(st.Temp, st.item.Mode, content, func(file *os.File) error {
		err := own(file.Chown)
		if err == nil && kindOf(old) == regular { // the umask is for new files only
			err = file.Chmod(st.item.Mode)
		}
		return errors.Join(err, file.Sync())
	})
	switch {
	case err != nil:
		return err
	case v != st.item.New:
		return errors.New("the snapshot is damaged; review the changes again")
	case v.Kind == link:
		return own(func(uid, gid int) error { return in.root.Lchown(st.Temp, uid, gid) })
	}
	return nil
}
