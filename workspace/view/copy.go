package view

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/gofrs/flock"
)

// The names in a copy's folder.
const (
	lockFile     = "lock"
	manifestFile = "manifest"
	workDir      = "work"
	snapshotsDir = "snapshots"
	undoFile     = "applying" // the plan of an apply that must be undone
	doneFile     = "applied"  // the same, once only tidying is left
)

const maxNotices = 20

// ErrBusy means that another Copy, usually in another process, has the folder open.
var ErrBusy = errors.New("the review copy is in use by another Glovebox server")

// A Copy is an agent's private copy of a host folder. It is safe for concurrent use.
type Copy struct {
	dir  string
	lock *flock.Flock

	mu       sync.Mutex
	closed   bool
	host     *origin
	work     *os.Root
	manifest *manifest
	fresh    bool // the first copy is under way, and no sandbox has Work yet
	unsound  bool // an apply may be half done

	shared  sync.Mutex // guards the rest against Follow's workers
	hidden  map[string]bool
	blocked map[string]bool // host edits that the copy could not take yet
	told    map[string]bool // problems that were reported once
	notices []string
	untold  int
}

// OpenCopy copies source into dir, or resumes the copy that is there and undoes
// an apply that was interrupted. dir is ours, and outlives the server.
func OpenCopy(dir, source string, r Rules) (*Copy, error) {
	return openCopy(dir, source, r, defaultLimits)
}

func openCopy(dir, source string, r Rules, l limits) (*Copy, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := Check(source, r); err != nil {
		return nil, err
	}
	c := &Copy{dir: dir, hidden: map[string]bool{}, blocked: map[string]bool{}, told: map[string]bool{}}
	if err := c.acquire(); err != nil {
		return nil, err
	}
	r.Forbidden = append(slices.Clone(r.Forbidden), dir)
	if err := c.start(source, r, l); err != nil {
		return nil, errors.Join(fmt.Errorf("review copy of %s: %w", source, err), c.release(c.fresh))
	}
	return c, nil
}

func (c *Copy) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Copy) acquire() error {
	if err := os.MkdirAll(c.dir, 0o700); err != nil {
		return err
	}
	c.lock = flock.New(c.path(lockFile))
	if ok, err := c.lock.TryLock(); err != nil {
		return err
	} else if !ok {
		return ErrBusy
	}
	// The last holder may have removed the file just as it was opened.
	held, heldErr := c.lock.Stat()
	if now, err := os.Stat(c.path(lockFile)); err != nil || heldErr != nil || !os.SameFile(held, now) {
		return errors.Join(ErrBusy, c.lock.Close())
	}
	return nil
}

func (c *Copy) start(source string, r Rules, l limits) error {
	host, err := openOrigin(source, r, l, nil)
	if err != nil {
		return err
	}
	c.host, c.manifest = host, newManifest(c.path(manifestFile), host.path)
	if err := c.manifest.load(); errors.Is(err, fs.ErrNotExist) {
		c.fresh = true
	} else if err != nil {
		return fmt.Errorf("can't resume %s: %w; save what you need from its work folder, then remove it", c.dir, err)
	}
	if _, err := os.Stat(c.Work()); errors.Is(err, fs.ErrNotExist) { // not the agent's deletions
		c.fresh, c.manifest = true, newManifest(c.path(manifestFile), host.path)
	}
	if err := c.recoverApply(); err != nil {
		c.fresh = false // keep the plan for another try
		return err
	}
	if err := c.remove(snapshotsDir); err != nil {
		return err
	}
	if c.fresh {
		if err := errors.Join(c.manifest.discard(), c.remove(workDir), os.Mkdir(c.Work(), 0o755)); err != nil {
			return err
		}
	}
	if c.work, err = os.OpenRoot(c.Work()); err != nil {
		return err
	}
	c.notices = append(c.notices, host.gitHint()...)
	if err := c.follow(); err != nil {
		return err
	}
	if !c.fresh {
		c.announceResumed()
	}
	c.fresh = false
	return nil
}

func (c *Copy) announceResumed() {
	p := c.pending()
	if p.Problem != "" {
		c.notify("An earlier run's review copy was resumed, but its changes can't be listed: %s.", p.Problem)
	} else if p.Changes > 0 {
		c.notify(
			"Resumed %d unapplied change(s) from an earlier run. review_changes shows them; reset_sandbox discards them.",
			p.Changes,
		)
	}
}

// Work is the folder that the sandbox mounts read-write.
func (c *Copy) Work() string { return c.path(workDir) }

// Hidden lists the host's files and folders that the copy leaves out.
func (c *Copy) Hidden() []string {
	c.shared.Lock()
	defer c.shared.Unlock()
	return slices.Sorted(maps.Keys(c.hidden))
}

// Notices returns what the agent should be told, each thing once.
func (c *Copy) Notices() []string {
	c.shared.Lock()
	defer c.shared.Unlock()
	all := c.notices
	if c.untold > 0 {
		all = append(all, fmt.Sprintf("%d more notices like these were left out; review_changes marks the conflicts.", c.untold))
	}
	c.notices, c.untold = nil, 0
	return all
}

func (c *Copy) notify(format string, a ...any) {
	c.shared.Lock()
	defer c.shared.Unlock()
	if len(c.notices) < maxNotices {
		c.notices = append(c.notices, fmt.Sprintf(format, a...))
	} else {
		c.untold++
	}
}

// note adds rel to one of the shared sets, and reports whether it is new there.
func (c *Copy) note(in map[string]bool, rel string) bool {
	c.shared.Lock()
	defer c.shared.Unlock()
	isNew := !in[rel]
	in[rel] = true
	return isNew
}

// do runs one operation on an open copy, and then writes out the manifest.
func (c *Copy) do(operation func() error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return fs.ErrClosed
	}
	if c.unsound {
		if err := c.recoverApply(); err != nil {
			return err
		}
	}
	err := operation()
	if flushErr := c.manifest.flush(); err == nil {
		return flushErr
	}
	return err
}

// Close releases the copy and says what it holds. If that is nothing, its folder is removed.
func (c *Copy) Close() (Pending, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return Pending{}, nil
	}
	c.closed = true
	p := c.pending()
	return p, c.release(p.Empty())
}

func (c *Copy) release(remove bool) (err error) {
	if c.host != nil {
		c.host.close()
		c.manifest.close()
	}
	if c.work != nil {
		_ = c.work.Close()
	}
	if !remove {
		return c.lock.Close()
	}
	// The manifest goes first: without it, what is left counts for nothing.
	if err = c.manifest.discard(); err == nil {
		err = errors.Join(c.remove(workDir), c.remove(snapshotsDir), c.remove(manifestFile+".new"), c.remove(undoFile+".new"))
	}
	open := os.Remove(c.path(lockFile)) != nil
	err = errors.Join(err, c.lock.Close())
	if open { // Windows removes no open file
		_ = os.Remove(c.path(lockFile))
	}
	_ = os.Remove(c.dir) // fails if the next server is already in it
	return err
}

func (c *Copy) remove(name string) error {
	root, err := os.OpenRoot(c.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return (&folder{top: root, rel: "."}).removeAll(name)
}
