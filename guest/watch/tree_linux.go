package watch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	defaultMaxDirs = 50_000
	bufferSize     = 16 << 10
	// maxReads holds a full default queue, yet ends a Drain that races a writer.
	maxReads = 512
)

// Tree watches a folder and everything below it. It is safe for concurrent use.
type Tree struct {
	options Options
	path    string
	file    *os.File // owns fd, and ties it to Go's poller
	closed  atomic.Bool

	mu      sync.Mutex
	fd      int
	root    int
	buffer  []byte
	folders map[int]*folder // by watch descriptor
	lost    string          // a gap that is reported once
	gap     string          // a gap that lasts until the tree is watched anew
	gapAt   int             // how many folders were watched when gap arose
}

// New starts watching root, which may itself be reached through symlinks.
func New(root string, o Options) (*Tree, error) {
	o.MaxDirs = cmp.Or(o.MaxDirs, defaultMaxDirs)
	dir, err := unix.Open(root, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "watch", Path: root, Err: err}
	}
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		_ = unix.Close(dir)
		return nil, fmt.Errorf("watch %s: %w (see fs.inotify.max_user_instances)", root, err)
	}
	t := &Tree{
		options: o,
		path:    root,
		file:    os.NewFile(uintptr(fd), "inotify"),
		fd:      fd,
		root:    dir,
		buffer:  make([]byte, bufferSize),
	}
	t.rewatch()
	t.lost = ""
	return t, nil
}

// Drain passes on the events since the last call, without blocking. A result
// that is not empty says why some may be missing. each must not call t.
func (t *Tree) Drain(each func(Event)) (incomplete string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed.Load() {
		return "the watch was closed"
	}
	overflow := t.read(each)
	if overflow {
		t.lost = "too many changes at once"
	}
	incomplete = cmp.Or(t.lost, t.gap)
	// Once the tree has shrunk, what was left out may fit or be gone.
	if overflow || t.gap != "" && len(t.folders) < t.gapAt*3/4 {
		t.rewatch()
	}
	t.lost = ""
	return incomplete
}

// Rescan drops the events so far and walks the tree again, after changes that the kernel may not have reported.
func (t *Tree) Rescan() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for !t.closed.Load() {
		if _, err := unix.Read(t.fd, t.buffer); err != nil && !errors.Is(err, unix.EINTR) {
			t.rewatch()
			t.lost = ""
			return
		}
	}
}

func (t *Tree) read(each func(Event)) (overflow bool) {
	for range maxReads {
		n, err := unix.Read(t.fd, t.buffer)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			return overflow
		case err != nil:
			t.lost = "reading file events: " + err.Error()
			return overflow
		}
		for rest := t.buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			wd := int(int32(binary.NativeEndian.Uint32(rest)))
			mask := binary.NativeEndian.Uint32(rest[4:])
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
			name := bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")
			rest = rest[end:]
			if mask&unix.IN_Q_OVERFLOW != 0 {
				overflow = true
			} else if f := t.folders[wd]; f != nil {
				t.handle(f, string(name), mask, each)
			}
		}
	}
	t.lost = "files change faster than they can be listed"
	return overflow
}

func (t *Tree) handle(f *folder, name string, mask uint32, each func(Event)) {
	if mask&unix.IN_IGNORED != 0 {
		t.forget(f)
		return
	}
	if name == "" { // about the folder itself, which its parent reports
		return
	}
	e := Event{Path: join(f.path, name), Dir: mask&unix.IN_ISDIR != 0}
	switch {
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		e.Op = Created
	case mask&(unix.IN_DELETE|unix.IN_MOVED_FROM) != 0:
		e.Op = Deleted
	case mask&(unix.IN_MODIFY|unix.IN_ATTRIB|unix.IN_CLOSE_WRITE) != 0:
		e.Op = Changed
	case mask&unix.IN_OPEN != 0 && !e.Dir:
		e.Op = Opened
	default:
		return
	}
	each(e)
	if !e.Dir {
		return
	}
	child := f.children[name]
	if child != nil && e.Op != Changed {
		t.forget(child)
	}
	// A change of mode may have opened a folder that could not be watched.
	if e.Op == Created || e.Op == Changed && child == nil {
		t.enter(f, name, each)
	}
}

// Wait blocks until Drain has something to read, or returns os.ErrClosed after
// Close. It consumes nothing, and holds no thread.
func (t *Tree) Wait() error {
	raw, err := t.file.SyscallConn()
	if err == nil {
		err = raw.Read(func(fd uintptr) bool {
			n, err := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
			return err != nil || n != 0
		})
	}
	if t.closed.Load() {
		return os.ErrClosed
	}
	return err
}

// Close releases the watches and wakes Wait.
func (t *Tree) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed.Swap(true) {
		return nil
	}
	return errors.Join(t.file.Close(), unix.Close(t.root))
}
