// Package tree walks and removes folders that a sandbox has written, and may still be writing. It follows no link
// out of them, blocks on no pipe, and takes back the rights that code can drop to keep the host out.
package tree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
)

// deepest bounds the descriptors that a walk holds.
const deepest = 512

// TooDeep is the error of a walk that passed over folders, and saw all the rest. It names the first 1,000.
type TooDeep struct{ Paths []string }

func (*TooDeep) Error() string { return "folders are nested more than 512 deep" }

// Entry is one file, folder or link.
type Entry struct {
	fs.FileInfo
	Path string   // slash-separated, from the top of the walk
	In   *os.Root // the folder that holds it, open until the visit returns
}

// Walk visits all that is below dir, each folder before what it holds. A visit may return fs.SkipDir. What is not
// there, dir included, is passed over.
func Walk(dir string, visit func(Entry) error) error {
	w := walk{visit: visit, rights: 0o500}
	return w.top(dir)
}

// Remove is os.RemoveAll, also for read-only folders such as a module cache, at any depth.
func Remove(dir string) error {
	err := os.RemoveAll(dir)
	for tries := 0; err != nil && tries < 2; tries++ {
		w := walk{visit: func(Entry) error { return nil }, rights: 0o700}
		_ = w.top(dir) // what it can't reach fails the removal
		for _, name := range w.tooDeep.Paths {
			Lift(dir, name)
		}
		err = os.RemoveAll(dir)
	}
	return err
}

type walk struct {
	visit   func(Entry) error
	rights  fs.FileMode
	tooDeep TooDeep
}

func (w *walk) top(dir string) error {
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil
	} else if err != nil {
		return err
	}
	if w.shutOut(info) {
		_ = os.Chmod(dir, info.Mode().Perm()|w.rights)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return w.result(w.folder(root, ".", 1))
}

func (w *walk) result(err error) error {
	if err == nil && len(w.tooDeep.Paths) > 0 {
		return &w.tooDeep
	}
	return err
}

func (w *walk) shutOut(info fs.FileInfo) bool {
	return info.Mode()&w.rights != w.rights && os.Geteuid() != 0
}

func (w *walk) folder(root *os.Root, name string, depth int) error {
	dir, err := root.Open(".")
	if err != nil {
		return unlessMoved(err)
	}
	defer dir.Close()
	for {
		infos, readErr := dir.Readdir(256)
		for _, info := range infos {
			entry := Entry{info, path.Join(name, info.Name()), root}
			err := w.visit(entry)
			if err == nil && info.IsDir() {
				err = w.enter(entry, depth)
			}
			if err != nil && !errors.Is(err, fs.SkipDir) {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return unlessMoved(readErr)
		}
	}
}

func (w *walk) enter(entry Entry, depth int) error {
	if depth == deepest {
		if len(w.tooDeep.Paths) < 1000 {
			w.tooDeep.Paths = append(w.tooDeep.Paths, entry.Path)
		}
		return nil
	}
	if w.shutOut(entry) {
		_ = entry.In.Chmod(entry.Name(), entry.Mode().Perm()|w.rights)
	}
	// Without the dot, this would block on a pipe that was swapped in just now.
	inner, err := entry.In.OpenRoot(entry.Name() + "/.")
	if err != nil {
		if now, _ := entry.In.Lstat(entry.Name()); now == nil || !now.IsDir() {
			return nil
		}
		return unlessMoved(err)
	}
	defer inner.Close()
	return w.folder(inner, entry.Path, depth+1)
}

func unlessMoved(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
