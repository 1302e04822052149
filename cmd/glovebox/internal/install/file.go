package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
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
		mode = f.info.Mode().Perm()
		if mode&0o222 == 0 {
			return "", fmt.Errorf("%s is read-only: make it writable, or edit it by hand with the help of --print", f.path)
		}
	}
	if err := os.MkdirAll(filepath.Dir(f.target), 0o700); err != nil {
		return "", err
	}
	if f.info != nil {
		if backup, err = f.backUp(); err != nil {
			return "", err
		}
	}
	err = atomicfile.Fill(f.target, mode, func(out *os.File) error {
		if err := f.write(out, text); err != nil {
			return err
		}
		// Some clients rewrite their file while they run.
		if !f.holds(f.text) {
			return fmt.Errorf("%s changed while it was being edited: close the client and try again", f.path)
		}
		return nil
	})
	// If only the folder's sync failed, the file has been replaced and its backup is needed.
	if err != nil && !f.holds(text) {
		os.Remove(backup)
		return "", err
	}
	return backup, err
}

// holds reports whether the file has this text now.
func (f *file) holds(text string) bool {
	now, _ := os.ReadFile(f.target)
	return string(now) == text
}

// backUp saves the text as it was read: beside the link, not in the repository of dotfiles that it may lead to.
func (f *file) backUp() (string, error) {
	pattern := filepath.Base(f.path) + "." + time.Now().Format("20060102-150405") + "-*.bak"
	out, err := os.CreateTemp(filepath.Dir(f.path), pattern)
	if err != nil {
		return "", err
	}
	if err := errors.Join(f.write(out, f.text), out.Close()); err != nil {
		os.Remove(out.Name())
		return "", err
	}
	return out.Name(), nil
}

// write fills and syncs a new file, and gives it the same owner as f.
func (f *file) write(out *os.File, text string) error {
	_, err := out.WriteString(text)
	if f.info != nil {
		copyOwner(out, f.info)
	}
	return errors.Join(err, out.Sync())
}
