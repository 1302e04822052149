package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// merge renames all that one folder holds into another, where a sandbox may already be at work. So it goes by
// descriptors, and replaces nothing.
func merge(from, to string) error {
	err := mergeAt(unix.AT_FDCWD, from, unix.AT_FDCWD, to)
	if errors.Is(err, fs.ErrNotExist) {
		if _, gone := os.Lstat(from); gone != nil {
			return nil
		}
	}
	return err
}

// unlocked opens a folder and gives its owner every right to it, until done is called.
func unlocked(at int, name string) (fd int, done func(), err error) {
	if fd, err = unix.Openat(at, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return 0, nil, err
	}
	var stat unix.Stat_t
	locked := unix.Fstat(fd, &stat) == nil && stat.Mode&0o700 != 0o700
	if locked {
		_ = unix.Chmod(pathOf(fd), stat.Mode&0o7777|0o700)
	}
	return fd, func() {
		if locked {
			_ = unix.Chmod(pathOf(fd), stat.Mode&0o7777)
		}
		_ = unix.Close(fd)
	}, nil
}

func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func mergeAt(fromAt int, fromName string, toAt int, toName string) error {
	from, closeFrom, err := unlocked(fromAt, fromName)
	if err != nil {
		return err
	}
	defer closeFrom()
	to, closeTo, err := unlocked(toAt, toName)
	if err != nil {
		return err
	}
	defer closeTo()
	entries, err := os.ReadDir(pathOf(from))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := move(from, to, entry); err != nil {
			return fmt.Errorf("moving %q: %w", entry.Name(), err)
		}
	}
	return nil
}

func move(from, to int, entry fs.DirEntry) error {
	if entry.IsDir() {
		// A read-only folder can't be given another parent.
		if _, done, err := unlocked(from, entry.Name()); err == nil {
			defer done()
		}
	}
	for name := entry.Name(); ; name += KeptSuffix {
		var there unix.Stat_t
		if unix.Fstatat(to, name, &there, unix.AT_SYMLINK_NOFOLLOW) != nil {
			// The sandbox's start may make the same folder just now.
			if err := unix.Renameat(from, entry.Name(), to, name); !errors.Is(err, fs.ErrExist) {
				return err
			}
			there.Mode = unix.S_IFDIR
		}
		if entry.IsDir() && there.Mode&unix.S_IFMT == unix.S_IFDIR {
			return mergeAt(from, entry.Name(), to, name)
		}
	}
}
