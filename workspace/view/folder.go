package view

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
)

var (
	errNotFolder = errors.New("a file or symlink stands where a folder should be")
	errReplaced  = errors.New("it was replaced while being read")
)

// A folder is one directory of a tree, opened on first use and never through a
// symlink. os.Root alone would follow those that stay inside the tree.
type folder struct {
	top  *os.Root
	rel  string
	root *os.Root
}

// locate returns the folder that holds rel, and rel's name in it.
func locate(top *os.Root, rel string) (*folder, string) {
	dir, name := split(rel)
	return &folder{top: top, rel: dir}, name
}

func (f *folder) open() error { return f.reach(false) }

// create is open, making the folders that are missing.
func (f *folder) create() error { return f.reach(true) }

func (f *folder) reach(create bool) error {
	if f.root != nil {
		return nil
	}
	at := f.top
	if f.rel != "." {
		for name := range strings.SplitSeq(f.rel, "/") {
			next, err := descend(at, name, create)
			if at != f.top {
				_ = at.Close()
			}
			if err != nil {
				return err
			}
			at = next
		}
	}
	f.root = at
	return nil
}

func descend(at *os.Root, name string, create bool) (*os.Root, error) {
	seen, err := at.Lstat(name)
	if create && errors.Is(err, fs.ErrNotExist) {
		if err = at.Mkdir(name, 0o755); err == nil || errors.Is(err, fs.ErrExist) {
			seen, err = at.Lstat(name)
		}
	}
	if err != nil {
		return nil, err
	}
	if !seen.IsDir() {
		return nil, errNotFolder
	}
	// Without the dot, OpenRoot would block on a FIFO swapped in just now.
	next, err := at.OpenRoot(name + "/.")
	if err != nil {
		return nil, errors.Join(err, replaced(at, name, seen))
	}
	if opened, err := next.Stat("."); err != nil || !os.SameFile(seen, opened) {
		_ = next.Close()
		return nil, errReplaced
	}
	return next, nil
}

// replaced returns errReplaced unless name is still the entry that was seen.
func replaced(at *os.Root, name string, seen fs.FileInfo) error {
	if now, err := at.Lstat(name); err != nil || !os.SameFile(seen, now) || now.Mode() != seen.Mode() {
		return errReplaced
	}
	return nil
}

func (f *folder) close() {
	if f.root != nil && f.root != f.top {
		_ = f.root.Close()
	}
	f.root = nil
}

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotFolder) }

// lstat returns nil for what isn't there, or could be reached only through a symlink.
func (f *folder) lstat(name string) (info fs.FileInfo, err error) {
	if err = f.open(); err == nil {
		info, err = f.root.Lstat(name)
	}
	if isAbsent(err) {
		return nil, nil
	}
	return info, err
}

func lstat(top *os.Root, rel string) (fs.FileInfo, error) {
	f, name := locate(top, rel)
	defer f.close()
	return f.lstat(name)
}

// list returns the entries by name; a folder that isn't there has none.
func (f *folder) list(limit int) (map[string]fs.FileInfo, error) {
	if err := tooDeep(f.rel); err != nil {
		return nil, err
	}
	var dir *os.File
	err := f.open()
	if err == nil {
		dir, err = f.root.Open(".")
	}
	if isAbsent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	all := map[string]fs.FileInfo{}
	for len(all) <= limit {
		infos, err := dir.Readdir(1024)
		for _, info := range infos {
			all[info.Name()] = info
		}
		if errors.Is(err, io.EOF) || isAbsent(err) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, overLimit("%q holds more than %d entries; remove or hide it", f.rel, limit)
}

// read opens the very file that seen describes, up to the size that it had. A
// symlink's content is its target.
func (f *folder) read(name string, seen fs.FileInfo) (io.ReadCloser, error) {
	if err := f.open(); err != nil {
		return nil, err
	}
	if kindOf(seen) == link {
		target, err := f.root.Readlink(name)
		return io.NopCloser(strings.NewReader(target)), err
	}
	file, err := f.root.OpenFile(name, os.O_RDONLY|nonBlocking, 0)
	if err != nil {
		return nil, errors.Join(err, replaced(f.root, name, seen))
	}
	if opened, err := file.Stat(); err != nil || !opened.Mode().IsRegular() || !os.SameFile(seen, opened) {
		_ = file.Close()
		return nil, errReplaced
	}
	return struct {
		io.Reader
		io.Closer
	}{io.LimitReader(file, seen.Size()), file}, nil
}

// write makes a file or symlink that does not exist yet. finish, if any, gets the open file.
func (f *folder) write(name string, mode fs.FileMode, content io.Reader, finish func(*os.File) error) (version, error) {
	if mode&fs.ModeSymlink != 0 {
		var target strings.Builder
		v, err := digest(&target, io.LimitReader(content, maxLinkBytes), mode)
		if err != nil {
			return v, err
		}
		return v, f.root.Symlink(target.String(), name)
	}
	file, err := f.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL|nonBlocking, mode.Perm())
	if err != nil {
		return version{}, err
	}
	v, err := digest(file, content, mode)
	if err == nil && finish != nil {
		err = finish(file)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		_ = f.root.Remove(name)
	}
	return v, err
}

// removeAll removes name and all below it, even folders that were made read-only.
func (f *folder) removeAll(name string) error {
	if err := f.open(); isAbsent(err) {
		return nil
	} else if err != nil {
		return err
	}
	err := f.root.RemoveAll(name)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if info, _ := f.lstat(name); info == nil || !info.IsDir() || f.root.Chmod(name, 0o700) != nil {
		return err
	}
	inner := &folder{top: f.top, rel: join(f.rel, name)}
	entries, _ := inner.list(defaultLimits.entries) // what stays makes RemoveAll fail below
	for child := range entries {
		_ = inner.removeAll(child)
	}
	inner.close()
	return f.root.RemoveAll(name)
}

// removeEmpty removes name if it is an empty folder.
func (f *folder) removeEmpty(name string) bool {
	info, _ := f.lstat(name)
	return info != nil && info.IsDir() && f.root.Remove(name) == nil
}

func tempName() string { return tempPrefix + rand.Text()[:16] }

// isLocal reports whether rel is clean and means on this system just what it says.
func isLocal(rel string) bool {
	if runtime.GOOS == "windows" && (strings.ContainsAny(rel, `\:`) || strings.Contains(rel, "~1")) {
		return false
	}
	return rel == path.Clean(rel) && filepath.IsLocal(rel) && !strings.Contains(rel, "\x00")
}
