package sandbox

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/sandbox/internal/idmap"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// The names in a sandbox's folder.
const FilesDir, HomeDir, TmpDir = "files", "home", "tmp"

// OwnFolders lists what a back end binds for a sandbox on disk, each before those that lie in it.
func (s Spec) OwnFolders() []Mount {
	if s.Folder == "" {
		return nil
	}
	return []Mount{
		{Source: filepath.Join(s.Folder, FilesDir), Target: wire.Workspace},
		{Source: filepath.Join(s.Folder, TmpDir), Target: "/tmp"},
		{Source: filepath.Join(s.Folder, HomeDir), Target: wire.Home},
	}
}

// Owner is the user whom a sandbox's files on the host must belong to, or -1 for the server's own.
func Owner() int {
	if idmap.CanGive() {
		return idmap.Nobody
	}
	return -1
}

// makeFolder also makes the mount points, which a daemon would make as root.
func (s *Spec) makeFolder(parent string) error {
	err := os.MkdirAll(parent, 0o700)
	if err != nil {
		return err
	}
	if s.Folder, err = os.MkdirTemp(parent, ""); err != nil {
		return err
	}
	names := []string{FilesDir, HomeDir, TmpDir, path.Join(TmpDir, path.Base(wire.Home))}
	for _, mount := range s.Mounts {
		if name := strings.TrimPrefix(mount.Target, wire.Workspace+"/"); !strings.Contains(name, "/") {
			names = append(names, path.Join(FilesDir, name))
		}
	}
	for _, name := range names {
		dir := filepath.Join(s.Folder, name)
		err = errors.Join(err, os.Mkdir(dir, 0o755))
		if Owner() >= 0 {
			err = errors.Join(err, os.Lchown(dir, Owner(), Owner()))
		}
	}
	err = errors.Join(
		err,
		os.Chmod(filepath.Join(s.Folder, TmpDir), os.ModeSticky|0o777),
		os.Chmod(filepath.Join(s.Folder, HomeDir), 0o700),
	)
	if err != nil {
		s.removeFolder()
	}
	return err
}

func (s Spec) removeFolder() {
	// A workspace may be renaming it just now, to fill it. Only one of the two renames finds it.
	if ended := s.Folder + ".ended"; s.Folder != "" && os.Rename(s.Folder, ended) == nil {
		_ = tree.Remove(ended) // what stays goes with the server's other spares
	}
}
