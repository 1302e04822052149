// Package atomicfile replaces a file whole or not at all. A symlink at the path is replaced, not followed.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Write gives a file this content and mode. Once it returns nil, the file survives a power cut.
func Write(path string, content []byte, mode fs.FileMode) error {
	return Fill(path, mode, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	})
}

// Fill is Write for content that fill writes. An error from fill leaves path as it was.
func Fill(path string, mode fs.FileMode, fill func(*os.File) error) error {
	temp, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	return replace(path, temp, mode, fill)
}

// FillVia is Fill through a temporary file of the caller's naming, so that what a crash leaves can be found.
// That file must be in path's folder, and nobody else may write there.
func FillVia(tempPath, path string, mode fs.FileMode, fill func(*os.File) error) error {
	temp, err := os.OpenFile(tempPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return replace(path, temp, mode, fill)
}

func replace(path string, temp *os.File, mode fs.FileMode, fill func(*os.File) error) error {
	// The file stays private until fill, which may change its owner, is done.
	err := errors.Join(fill(temp), temp.Chmod(mode), temp.Sync(), temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes a new name in a folder last. Windows has no such call, and some file systems refuse it.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	err = dir.Sync()
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) {
		return nil
	}
	return err
}
