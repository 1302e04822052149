package view

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// A plan's file is this line and then the plan as a gob.
const planFormat = "glovebox apply 1\n"

func (c *Copy) begin(p *plan) error {
	err := replaceFile(c.path(undoFile), func(file *os.File) error {
		if _, err := file.WriteString(planFormat); err != nil {
			return err
		}
		return gob.NewEncoder(file).Encode(p)
	})
	c.syncOwnDir()
	c.unsound = err == nil
	return err
}

// recoverApply ends an apply that a crash or a failure left half done.
func (c *Copy) recoverApply() error {
	for name, finish := range map[string]func(*plan) error{undoFile: c.undo, doneFile: c.tidy} {
		data, err := os.ReadFile(c.path(name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		var p plan
		r := bytes.NewReader(data)
		if err == nil {
			err = expectFormat(r, planFormat)
		}
		if err == nil {
			err = gob.NewDecoder(r).Decode(&p)
		}
		if err != nil {
			return fmt.Errorf(
				"can't read the interrupted apply in %s: %w; check the mount for %s* files, then remove that file",
				c.path(name),
				err,
				tempPrefix,
			)
		}
		if err := finish(&p); err != nil {
			return err
		}
		if name == undoFile {
			c.notify("An apply was interrupted, and has been undone on the host. Its changes are still in the copy.")
		}
	}
	c.unsound = false
	return nil
}

func (c *Copy) undo(p *plan) error {
	for _, st := range slices.Backward(p.Steps) {
		if err := c.undoStep(st); err != nil {
			return fmt.Errorf(
				"the host is left with part of an apply, as %q can't be put back: %w; correct that, and the next call undoes the rest",
				st.Path,
				err,
			)
		}
	}
	return c.end(undoFile)
}

// undoStep leaves alone a file that the user has changed since the step ran.
func (c *Copy) undoStep(st step) error {
	in, name := locate(c.host.root, st.Path)
	defer in.close()
	switch st.Action {
	case makeDir:
		in.removeEmpty(name)
		return nil
	case stage:
		return discard(in, st.Temp)
	}
	info, err := in.lstat(name)
	if err != nil {
		return err
	}
	ours := false
	if st.Action == install {
		// Content that can't be read is not what was written.
		if ours, err = in.holds(name, info, st.New, stamp{}); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	if st.Old == "" {
		if waiting, err := in.lstat(st.Temp); !ours || waiting != nil || err != nil {
			return err
		}
		return in.root.Remove(name)
	}
	if old, err := in.lstat(st.Old); old == nil {
		return err
	}
	if info == nil || ours {
		return in.root.Rename(st.Old, name)
	}
	return discard(in, st.Old)
}

// discard removes one of our temporary names. It looks first, as a read-only
// folder refuses even the removal of what isn't there.
func discard(in *folder, temp string) error {
	if info, err := in.lstat(temp); info == nil {
		return err
	}
	return in.root.RemoveAll(temp)
}

// tidy removes what a finished apply kept for undoing it.
func (c *Copy) tidy(p *plan) error {
	for _, st := range p.Steps {
		if st.Old == "" {
			continue
		}
		in, _ := locate(c.host.root, st.Path)
		err := discard(in, st.Old)
		in.close()
		if err != nil {
			return fmt.Errorf("the host's folder still holds %q, the old version of %q: %w; remove it", st.Old, st.Path, err)
		}
	}
	removeEmptyDirs(c.host.root, p.Gone)
	return c.end(doneFile)
}

func removeEmptyDirs(top *os.Root, dirs []string) {
	for _, dir := range dirs {
		in, name := locate(top, dir)
		in.removeEmpty(name)
		in.close()
	}
}

func (c *Copy) end(name string) error {
	err := os.Remove(c.path(name))
	c.syncOwnDir()
	c.unsound = err != nil
	return err
}

func (c *Copy) syncOwnDir() {
	if root, err := os.OpenRoot(c.dir); err == nil {
		syncDir(root, ".")
		_ = root.Close()
	}
}

// syncDir makes renames last, where the file system can sync a folder.
func syncDir(top *os.Root, rel string) {
	in := &folder{top: top, rel: rel}
	defer in.close()
	if in.open() != nil {
		return
	}
	if dir, err := in.root.Open("."); err == nil {
		_ = dir.Sync()
		_ = dir.Close()
	}
}
