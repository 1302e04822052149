package watch

import (
	"errors"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxDepth = 128 // a walk holds one descriptor for each level
	changes  = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO |
		unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK
)

type folder struct {
	wd         int
	name, path string
	parent     *folder
	children   map[string]*folder
}

func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

func openFolder(at int, name string, flag int) (int, error) {
	for {
		fd, err := unix.Openat(at, name, flag|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// rewatch walks the whole tree. Watches that are still wanted stay in place, so
// that nothing is missed meanwhile.
func (t *Tree) rewatch() {
	old := t.folders
	t.folders, t.gap = map[int]*folder{}, ""
	t.add(t.root, nil, ".", func(Event) {})
	for wd := range old {
		if t.folders[wd] == nil {
			_, _ = unix.InotifyRmWatch(t.fd, uint32(wd))
		}
	}
}

// enter watches a folder that appeared in parent, reaching it one element at a time.
func (t *Tree) enter(parent *folder, name string, each func(Event)) {
	at := t.root
	for element := range strings.SplitSeq(parent.path, "/") {
		next, err := openFolder(at, element, unix.O_PATH)
		if at != t.root {
			_ = unix.Close(at)
		}
		if err != nil {
			t.failed(err)
			return
		}
		at = next
	}
	t.add(at, parent, name, each)
	_ = unix.Close(at)
}

// add watches a folder before listing it, so that an entry is seen twice rather than never.
func (t *Tree) add(at int, parent *folder, name string, each func(Event)) {
	f := &folder{name: name, path: name, parent: parent}
	if parent != nil {
		f.path = join(parent.path, name)
		if t.options.Skip != nil && t.options.Skip(f.path) {
			return
		}
	}
	if len(t.folders) >= t.options.MaxDirs {
		t.leaveOut("more than " + strconv.Itoa(t.options.MaxDirs) + " folders")
		return
	}
	if strings.Count(f.path, "/") >= maxDepth {
		t.leaveOut("folders nested more than " + strconv.Itoa(maxDepth) + " deep")
		return
	}
	fd, err := openFolder(at, name, unix.O_RDONLY)
	if err != nil {
		if errors.Is(err, unix.EACCES) && unix.Faccessat(at, name, unix.W_OK|unix.X_OK, 0) == nil {
			t.leaveOut("a folder can be written but not read")
		}
		t.failed(err)
		return
	}
	dir := os.NewFile(uintptr(fd), t.path+"/"+f.path)
	defer dir.Close()
	if !t.register(f, fd) {
		return
	}
	for {
		entries, err := dir.ReadDir(512)
		for _, e := range entries {
			each(Event{Path: join(f.path, e.Name()), Op: Created, Dir: e.IsDir()})
			if e.IsDir() {
				t.add(fd, f, e.Name(), each)
			}
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				t.failed(err)
			}
			return
		}
	}
}

func (t *Tree) register(f *folder, fd int) bool {
	mask := uint32(changes)
	if t.options.Opens != nil && t.options.Opens(f.path) {
		mask |= unix.IN_OPEN
	}
	if t.options.Closes {
		mask |= unix.IN_CLOSE_WRITE
	}
	// Naming the descriptor watches the very folder that was opened.
	wd, err := unix.InotifyAddWatch(t.fd, "/proc/self/fd/"+strconv.Itoa(fd), mask)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) { // no usable /proc
		wd, err = unix.InotifyAddWatch(t.fd, t.path+"/"+f.path, mask|unix.IN_DONT_FOLLOW)
	}
	if err != nil {
		t.failed(err)
		return false
	}
	if old := t.folders[wd]; old != nil { // it moved here, and that event is still queued
		for p := f.parent; p != nil; p = p.parent {
			if p == old {
				return false
			}
		}
		t.forget(old)
		return t.register(f, fd)
	}
	f.wd = wd
	t.folders[wd] = f
	if f.parent != nil {
		if f.parent.children == nil {
			f.parent.children = map[string]*folder{}
		}
		f.parent.children[f.name] = f
	}
	return true
}

func (t *Tree) forget(f *folder) {
	for _, child := range f.children {
		t.forget(child)
	}
	_, _ = unix.InotifyRmWatch(t.fd, uint32(f.wd)) // fails when the folder is gone already
	delete(t.folders, f.wd)
	if f.parent != nil && f.parent.children[f.name] == f {
		delete(f.parent.children, f.name)
	}
}

func (t *Tree) failed(err error) {
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		// It was removed or replaced, and an event says so.
	case errors.Is(err, unix.EACCES):
		t.lost = "a folder cannot be read"
	case errors.Is(err, unix.ENOSPC):
		t.leaveOut("more folders than fs.inotify.max_user_watches allows")
	default:
		t.leaveOut("a folder cannot be watched: " + err.Error())
	}
}

func (t *Tree) leaveOut(why string) { t.gap, t.gapAt = why, len(t.folders) }
