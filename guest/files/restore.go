//go:build linux

package files

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"
	"sync"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// A restore has two steps, so that what can fail or be cancelled comes first and changes nothing. The second
// only removes and renames.

// staging has a discard wait for the stage that was cancelled, which may still be writing.
var staging sync.Mutex

func stage(request *wire.File, archive io.Reader) error {
	staging.Lock()
	defer staging.Unlock()
	staged := path.Join(request.Path, wire.Staged)
	err := removeStaged(request)
	if err == nil {
		err = os.Mkdir(staged, 0o700)
	}
	if err == nil {
		err = unpackInto(staged, request, archive)
	}
	if err != nil {
		_ = removeStaged(request)
	}
	return err
}

func discard(request *wire.File) error {
	staging.Lock()
	defer staging.Unlock()
	return removeStaged(request)
}

func removeStaged(request *wire.File) error {
	root, err := os.OpenRoot(request.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	return removeTree(root, wire.Staged)
}

func commit(request *wire.File) error {
	changing.Lock()
	defer changing.Unlock()
	root, err := os.OpenRoot(request.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	if _, err := root.Lstat(wire.Staged); err != nil {
		return err
	}
	if request.Clear {
		entries, err := os.ReadDir(request.Path)
		for _, entry := range entries {
			if entry.Name() != wire.Staged && !slices.Contains(request.Except, path.Join(request.Path, entry.Name())) {
				err = errors.Join(err, removeTree(root, entry.Name()))
			}
		}
		if err != nil {
			return err
		}
	}
	if err := moveEntries(root, wire.Staged, "."); err != nil {
		return err
	}
	return removeTree(root, wire.Staged)
}

// moveEntries puts one folder's entries over another's. Folders that both have are merged.
func moveEntries(root *os.Root, from, to string) error {
	entries, err := readDir(root, from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := moveEntry(root, path.Join(from, entry.Name()), path.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func moveEntry(root *os.Root, from, to string) error {
	moving, err := root.Lstat(from)
	if err != nil {
		return err
	}
	if !moving.IsDir() {
		return errors.Join(removeTree(root, to), root.Rename(from, to))
	}
	// A read-only folder can't be given another parent, or be added to.
	if err := root.Chmod(from, 0o700); err != nil {
		return err
	}
	if there, _ := root.Lstat(to); there != nil && there.IsDir() {
		err = errors.Join(root.Chmod(to, 0o700), moveEntries(root, from, to))
	} else {
		err = errors.Join(removeTree(root, to), root.Rename(from, to))
	}
	return errors.Join(err, root.Chmod(to, moving.Mode().Perm()))
}
