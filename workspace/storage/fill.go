package storage

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Clear readies own for a sandbox that has these mount points and decoys, as paths in own. It takes away those of
// the last one, and gives another name to whatever of the agent's is in the way, which it lists. No sandbox may be
// using the workspace.
func (f *Folder) Clear(placed []string) (renamed []string, err error) {
	if err := f.finishFilling(); err != nil {
		return nil, err
	}
	if err := errors.Join(f.discard(f.Own(tmpDir)), f.makeOwn()); err != nil {
		return nil, err
	}
	if err := tree.Remove(f.Own(path.Join(filesDir, wire.Staged))); err != nil {
		return nil, err
	}
	own, err := os.OpenRoot(f.path(ownDir))
	if err != nil {
		return nil, err
	}
	defer own.Close()
	before := f.Record().Placed
	for _, name := range before {
		_ = own.Remove(name) // a folder that is not empty holds the agent's files
	}
	for _, name := range placed {
		if _, err := own.Lstat(name); err != nil {
			continue
		}
		if err := own.Rename(name, freeName(own, name)); err != nil {
			return nil, err
		}
		renamed = append(renamed, name)
	}
	if slices.Equal(before, placed) {
		return renamed, nil
	}
	return renamed, f.Save(func(r *Record) { r.Placed = placed })
}

// KeptSuffix is added to the name of a file that had to make way.
const KeptSuffix = ".kept"

func freeName(root *os.Root, name string) string {
	for {
		name += KeptSuffix
		if _, err := root.Lstat(name); err != nil {
			return name
		}
	}
}

func (f *Folder) makeOwn() error {
	for _, name := range []string{filesDir, homeDir} {
		err := os.MkdirAll(f.Own(name), 0o755)
		if err == nil {
			// Code may have taken away the rights to its own top folder.
			err = os.Chmod(f.Own(name), 0o755)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Fill makes the folder that a new sandbox is bound to the workspace's own, and renames the workspace's files into
// it. Its cost follows the number of names at the top of /workspace and the home, and not their size. Clear comes
// first.
func (f *Folder) Fill(bound string) error {
	if err := os.Rename(bound, f.path(incomingDir)); err != nil {
		return err
	}
	return f.finishFilling()
}

func (f *Folder) finishFilling() error {
	if _, err := os.Lstat(f.path(incomingDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, name := range []string{sandbox.FilesDir, sandbox.HomeDir} {
		if err := merge(f.Own(name), f.path(incomingDir, name)); err != nil {
			return err
		}
	}
	if err := tree.Remove(f.path(ownDir)); err != nil {
		return err
	}
	return os.Rename(f.path(incomingDir), f.path(ownDir))
}
