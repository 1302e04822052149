package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Open opens the regular file that the entry describes. If it has been replaced, the error is fs.ErrNotExist.
func (e Entry) Open(flag int) (*os.File, error) {
	file, err := e.In.OpenFile(e.Name(), flag|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrPermission) && e.In.Chmod(e.Name(), e.Mode().Perm()|0o600) == nil {
		file, err = e.In.OpenFile(e.Name(), flag|syscall.O_NONBLOCK, 0)
		_ = e.In.Chmod(e.Name(), e.Mode().Perm())
	}
	if err != nil {
		return nil, err
	}
	if now, err := file.Stat(); err != nil || !now.Mode().IsRegular() || !os.SameFile(e.FileInfo, now) {
		file.Close()
		return nil, fs.ErrNotExist
	}
	return file, nil
}

// Header describes a name in root for an archive. It is nil for anything but a file, a folder or a link.
func Header(root *os.Root, name string, info fs.FileInfo) *tar.Header {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		target, err := root.Readlink(name)
		if err != nil {
			return nil
		}
		header.Typeflag, header.Linkname = tar.TypeSymlink, target
	default:
		return nil
	}
	return header
}

// Pack adds the entry to an archive under a name, unless it has gone.
func (e Entry) Pack(archive *tar.Writer, name string) error {
	header := Header(e.In, e.Name(), e)
	if header == nil {
		return nil
	}
	header.Name = name
	if header.Typeflag != tar.TypeReg {
		return archive.WriteHeader(header)
	}
	file, err := e.Open(os.O_RDONLY)
	if err != nil {
		return unlessMoved(err)
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err = io.CopyN(archive, file, header.Size); errors.Is(err, io.EOF) {
		return fmt.Errorf("%s changed while it was being read; try again", e.Path)
	}
	return err
}
