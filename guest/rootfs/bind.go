//go:build linux

package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// detach gives a bind's source as a mount that is attached nowhere yet.
func detach(bind wire.Bind) (int, error) {
	attributes := uint64(unix.MOUNT_ATTR_NOSUID)
	if !strings.HasPrefix(bind.Target, "/dev/") {
		attributes |= unix.MOUNT_ATTR_NODEV
	}
	if !bind.Writable {
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	if bind.FD != 0 {
		return bind.FD, restrict(bind.FD, attributes)
	}
	return clone(unix.AT_FDCWD, bind.Source, attributes)
}

func clone(dir int, name string, attributes uint64) (int, error) {
	tree, err := unix.OpenTree(dir, name, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE|unix.AT_EMPTY_PATH)
	if err != nil {
		return 0, err
	}
	return tree, restrict(tree, attributes)
}

func restrict(tree int, attributes uint64) error {
	return unix.MountSetattr(
		tree,
		"",
		unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
		&unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE},
	)
}

// locate opens a path in the new root and follows no link, since a mount's content may be hostile.
func locate(target string) (int, error) {
	return unix.Openat2(
		unix.AT_FDCWD,
		staging+target,
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS},
	)
}

func place(tree, at int) error {
	defer unix.Close(tree)
	return unix.MoveMount(tree, "", at, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

func attach(tree int, bind wire.Bind) error {
	at, err := locate(bind.Target)
	if errors.Is(err, unix.ENOENT) {
		if err = makeMountPoint(tree, staging+bind.Target); err == nil {
			at, err = locate(bind.Target)
		}
	}
	if err != nil {
		return err
	}
	defer unix.Close(at)
	if err := place(tree, at); err != nil {
		return err
	}
	// A folder that is a mount point can't be renamed, which pins the masks beneath it.
	for _, masks := range []struct {
		names      []string
		source     string
		attributes uint64
	}{
		{bind.Pinned, "", unix.MOUNT_ATTR_NOSUID},
		{bind.ReadOnly, "", unix.MOUNT_ATTR_RDONLY},
		{bind.HiddenDirs, blankDir + "/dir", unix.MOUNT_ATTR_RDONLY},
		{bind.HiddenFiles, blankDir + "/file", unix.MOUNT_ATTR_RDONLY},
	} {
		for _, name := range masks.names {
			if err := cover(path.Join(bind.Target, name), masks.source, masks.attributes); err != nil {
				return fmt.Errorf("masking %s: %w", name, err)
			}
		}
	}
	return nil
}

// cover mounts source over target, or target over itself.
func cover(target, source string, attributes uint64) error {
	at, err := locate(target)
	if err != nil {
		return err
	}
	defer unix.Close(at)
	tree, err := clone(at, source, attributes)
	if err != nil {
		return err
	}
	return place(tree, at)
}

func makeMountPoint(tree int, target string) error {
	var stat unix.Stat_t
	if err := unix.Fstat(tree, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return os.MkdirAll(target, 0o755)
	}
	if err := os.MkdirAll(path.Dir(target), 0o755); err != nil {
		return err
	}
	return os.WriteFile(target, nil, 0o444)
}
