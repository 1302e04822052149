package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const maxLinks = 40

// file is a settings file as it was read.
type file struct {
	path   string
	target string      // path, with symlinks followed
	info   fs.FileInfo // nil when it doesn't exist
	text   string
}

func open(path string) (*file, error) {
	f := &file{path: path, target: path}
	// Followed by hand, so that a link to a file that doesn't exist yet is kept too.
	for range maxLinks {
		link, err := os.Readlink(f.target)
		if err != nil {
			break
		}
		if !filepath.IsAbs(link) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(f.target))
			if err != nil {
				return nil, err
			}
			link = filepath.Join(dir, link)
		}
		f.target = link
	}
	info, err := os.Stat(f.target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return f, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file: move it away and try again", path)
	}
	data, err := os.ReadFile(f.target)
	f.info, f.text = info, string(data)
	return f, err
}

// replace writes text in one step, and returns the backup of a file that existed.
func (f *file) replace(text string) (backup string, err error) {
	mode := fs.FileMode(0o600)
	if f.info != nil {
		if mode = f.info.Mode().Perm(); mode&0o222 == 0 {
			return "", fmt.Errorf("%s is read-only: make it writable, or edit it by hand with the help of --print", f.path)
		}
	}
	dir := filepath.Dir(f.target)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	next, err := f.create(dir, ".glovebox-*.tmp", text, mode)
	if err != nil {
		return "", err
	}
	defer os.Remove(next)
	if f.info != nil {
		// Beside the link, not in the repository of dotfiles that it may lead to.
		pattern := filepath.Base(f.path) + "." + time.Now().Format("20060102-150405") + "-*.bak"
		if backup, err = f.create(filepath.Dir(f.path), pattern, f.text, 0o600); err != nil {
			return "", err
		}
	}
	// Some clients rewrite their file while they run.
	if now, _ := os.ReadFile(f.target); string(now) != f.text {
		err = fmt.Errorf("%s changed while it was being edited: close the client and try again", f.path)
	} else if err = os.Rename(next, f.target); err == nil {
		return backup, nil
	}
	os.Remove(backup)
	return "", err
}

// create writes a new, synced file that has the same owner as f.
func (f *file) create(dir, pattern, text string, mode fs.FileMode) (string, error) {
	out, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = out.WriteString(text)
	if f.info != nil {
		copyOwner(out, f.info)
	}
	if err := errors.Join(err, out.Chmod(mode), out.Sync(), out.Close()); err != nil {
		os.Remove(out.Name())
		return "", err
	}
	return out.Name(), nil
}
