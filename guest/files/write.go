//go:build linux

package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const temporaryPrefix = ".glovebox-"

func write(request *wire.File, content io.Reader) (written int64, created bool, err error) {
	if content == nil {
		changing.Lock()
		defer changing.Unlock()
		content = bytes.NewReader(request.Data)
	}
	if err := os.MkdirAll(filepath.Dir(request.Path), 0o755); err != nil {
		return 0, false, err
	}
	_, err = os.Stat(request.Path)
	created = errors.Is(err, fs.ErrNotExist)
	if request.HoldsMask && !created && !request.Append {
		if old, _, err := readWhole(
			request.Path,
		); err == nil &&
			bytes.Count(old, []byte("[masked:")) < bytes.Count(request.Data, []byte("[masked:")) {
			return 0, false, errors.New(
				"the content holds a [masked:...] placeholder, and writing it would destroy the real value; " +
					"change the other lines with edit_file",
			)
		}
	}
	if request.Append {
		written, err = appendTo(request.Path, content)
	} else {
		written, err = replace(request.Path, content)
	}
	return written, created, err
}

func appendTo(path string, content io.Reader) (int64, error) {
	file, info, err := openRegular(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	if err != nil {
		return 0, err
	}
	written, err := io.Copy(file, content)
	if err != nil {
		_ = file.Truncate(info.Size())
	}
	return written, errors.Join(err, file.Close())
}

// replace gives a file new content, or else leaves it whole. Its mode, links and attributes stay.
func replace(path string, content io.Reader) (int64, error) {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	} else if target, err := os.Readlink(path); err == nil {
		return 0, fmt.Errorf("%s is a link to %s, which does not exist; write to that path", path, target)
	}
	old, info, err := openRegular(path, os.O_WRONLY)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err
	}
	if old != nil {
		defer old.Close()
	}
	staged, err := os.OpenFile(
		filepath.Join(filepath.Dir(path), temporaryPrefix+strconv.FormatUint(rand.Uint64(), 36)),
		os.O_RDWR|os.O_CREATE|os.O_EXCL,
		0o644,
	)
	if err != nil {
		return 0, err
	}
	defer os.Remove(staged.Name())
	defer staged.Close()
	written, err := io.Copy(staged, content)
	if err != nil {
		return 0, err
	}
	if old != nil {
		if needsSameInode(old, info) {
			return written, overwrite(old, staged, written)
		}
		if err := staged.Chmod(info.Mode().Perm()); err != nil {
			return 0, err
		}
	}
	return written, os.Rename(staged.Name(), path)
}

// needsSameInode reports whether a rename would lose the file's other names, owner or attributes.
func needsSameInode(file *os.File, info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	var names [1024]byte
	size, _ := unix.Flistxattr(int(file.Fd()), names[:])
	attributes := string(names[:max(size, 0)])
	return stat.Nlink > 1 || int(stat.Uid) != os.Getuid() || int(stat.Gid) != os.Getgid() ||
		strings.Contains(attributes, "user.") || strings.Contains(attributes, "posix_acl")
}

func overwrite(file, content *os.File, size int64) error {
	// Room is claimed first, so that a full disk fails before any byte has changed.
	if err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size); errors.Is(err, unix.ENOSPC) {
		return err
	}
	if _, err := io.Copy(file, io.NewSectionReader(content, 0, size)); err != nil {
		return err
	}
	return file.Truncate(size)
}
