//go:build linux

package files

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// pack writes the files, folders and links under each path as a tar archive, named by their full paths less
// the leading slash.
func pack(request *wire.File, w io.Writer) error {
	buffered := bufio.NewWriterSize(w, wire.MaxData)
	archive := tar.NewWriter(buffered)
	for _, top := range request.Paths {
		source := top
		if request.Follow {
			var err error
			if source, err = filepath.EvalSymlinks(top); err != nil {
				return err
			}
		}
		err := filepath.WalkDir(source, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case errors.Is(err, fs.ErrNotExist) && !request.Follow:
				return nil
			case errors.Is(err, unix.ENOTDIR) && !request.Follow:
				return nil
			case request.Outline && (errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENAMETOOLONG)):
				return archive.WriteHeader(
					&tar.Header{Name: name[1:], Typeflag: tar.TypeDir, PAXRecords: map[string]string{wire.OutlineUnread: "1"}},
				)
			case err != nil:
				return err
			case slices.Contains(request.Except, name) && entry.IsDir():
				return fs.SkipDir
			case slices.Contains(request.Except, name):
				return nil
			}
			return packOne(archive, name, top+strings.TrimPrefix(name, source), entry, request.Outline)
		})
		if err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), buffered.Flush())
}

func packOne(archive *tar.Writer, source, name string, entry fs.DirEntry, outline bool) error {
	info, err := entry.Info()
	if err != nil {
		return nil
	}
	header := &tar.Header{Name: name[1:], Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch entry.Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(source); err != nil {
			return err
		}
	case 0:
		if outline {
			const block = 512
			header.Typeflag = tar.TypeReg
			header.PAXRecords = map[string]string{
				wire.OutlineSize: fmt.Sprint(info.Size()),
				wire.OutlineUsed: fmt.Sprint(info.Sys().(*syscall.Stat_t).Blocks * block),
			}
			if unix.Access(source, unix.R_OK) != nil {
				header.PAXRecords[wire.OutlineUnread] = "1"
			}
			break
		}
		file, info, err := openRegular(source, os.O_RDONLY)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		defer file.Close()
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.CopyN(archive, file, header.Size); err != nil {
			return fmt.Errorf("%s changed while it was being read; try again: %w", name, err)
		}
		return nil
	default:
		return nil
	}
	return archive.WriteHeader(header)
}

// unpack adds what pack made of the request's path, leaving the exceptions alone.
func unpack(request *wire.File, r io.Reader) error {
	changing.Lock()
	defer changing.Unlock()
	return unpackInto(request.Path, request, r)
}

func unpackInto(dir string, request *wire.File, r io.Reader) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return extract(root, r, true, func(name string) (string, bool) {
		relative, inside := strings.CutPrefix("/"+name, request.Path+"/")
		top, _, _ := strings.Cut(relative, "/")
		return relative, inside && !slices.Contains(request.Except, path.Join(request.Path, top))
	})
}

// Load removes the request's paths from a copied mount and unpacks the host's archive into it. Unlike the
// rest of this package it runs outside the fence, and os.Root keeps it inside the mount.
func Load(request *wire.File, r io.Reader) error {
	defer func() { _, _ = io.Copy(io.Discard, r) }()
	root, err := os.OpenRoot(path.Join(wire.Inbox, path.Base(request.Path)))
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range request.Paths {
		if err := removeTree(root, name); err != nil {
			return err
		}
	}
	return extract(root, r, false, func(name string) (string, bool) { return name, true })
}

// removeTree also removes folders that were made read-only, as module caches are.
func removeTree(root *os.Root, name string) error {
	if root.RemoveAll(name) == nil {
		return nil
	}
	if info, err := root.Lstat(name); err == nil && info.IsDir() && root.Chmod(name, 0o700) == nil {
		entries, _ := readDir(root, name) // what stays fails the removal below
		for _, entry := range entries {
			_ = removeTree(root, path.Join(name, entry.Name()))
		}
	}
	return root.RemoveAll(name)
}

// readDir is fs.ReadDir for names that need not be UTF-8.
func readDir(root *os.Root, name string) ([]fs.DirEntry, error) {
	dir, err := root.OpenFile(name, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(0)
}

// extract unpacks an archive. Unless exact is set, folders stay writable, for a later archive to add to.
func extract(root *os.Root, r io.Reader, exact bool, place func(name string) (string, bool)) error {
	archive := tar.NewReader(r)
	// A read-only folder gets its mode once it is filled, and after those inside it.
	var locks []func() error
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			var failed error
			for _, lock := range slices.Backward(locks) {
				failed = errors.Join(failed, lock())
			}
			return failed
		} else if err != nil {
			return err
		}
		name, wanted := place(header.Name)
		if !wanted {
			continue
		}
		mode := fs.FileMode(header.Mode).Perm()
		if header.Typeflag == tar.TypeDir {
			err = root.MkdirAll(name, mode|0o700)
			if exact {
				locks = append(locks, func() error { return root.Chmod(name, mode) })
			}
		} else if err = errors.Join(root.MkdirAll(path.Dir(name), 0o755), root.RemoveAll(name)); err == nil {
			if header.Typeflag == tar.TypeSymlink {
				err = root.Symlink(header.Linkname, name)
			} else {
				err = extractFile(root, name, header, archive)
			}
		}
		if err != nil {
			return err
		}
	}
}

func extractFile(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(
		err,
		file.Chmod(fs.FileMode(header.Mode).Perm()),
		file.Close(),
		root.Chtimes(name, header.ModTime, header.ModTime),
	)
}
