package storage

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// longestClosing is how long a claim waits for a process that is finishing with the workspace.
const longestClosing = 30 * time.Second

// Why a workspace can't be claimed.
var (
	ErrInUse = errors.New("a running server is using the workspace")
	ErrGone  = errors.New("the workspace has expired or was removed")
)

// Folder is a workspace that this process holds. It is safe for concurrent use.
type Folder struct {
	Stored
	server  string
	journal atomic.Pointer[Journal]

	mu      sync.Mutex
	record  Record
	touched time.Time
	lock    *flock.Flock // nil while nothing is on disk
}

// New gives a workspace that reaches the disk with its first Save. It makes up an id if the record has none.
func (h Home) New(r Record, server string) *Folder {
	if r.ID == "" {
		r.ID = strings.ToLower(rand.Text()[:12])
	}
	r.Version = recordVersion
	return &Folder{Stored: h.Stored(r), server: server, record: r}
}

// Claim takes a stored workspace for a server. With no server it is for a short task, which others wait for.
func (h Home) Claim(ctx context.Context, r Record, server string) (*Folder, error) {
	f := &Folder{Stored: h.Stored(r), server: server}
	lock := flock.New(f.path(lockFile))
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		if h.UsedBy(r) != "" || time.Since(began) > longestClosing {
			return nil, ErrInUse
		}
		locked, err := lock.TryLock()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, ErrGone
		} else if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, errors.Join(err, lock.Close())
		} else if locked {
			break
		}
	}
	var err error
	if f.record, err = h.read(r.Tenant, r.ID); errors.Is(err, fs.ErrNotExist) {
		err = ErrGone
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	f.lock = lock
	f.journal.Store(f.Stored.Unfinished())
	f.announce()
	return f, nil
}

// announce spares others the wait for the lock, so a full disk need not stop a claim.
func (f *Folder) announce() { _ = os.WriteFile(f.path(serverFile), []byte(f.server), 0o600) }

// Leaving tells other servers that the workspace is worth waiting for.
func (f *Folder) Leaving() {
	if f.OnDisk() {
		_ = os.Remove(f.path(serverFile))
	}
}

// Touch notes a call, for less than a Save costs. After a crash it tells which workspace was used last.
func (f *Folder) Touch(now time.Time) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lock != nil && now.Sub(f.touched) > 20*time.Millisecond {
		f.touched = now
		_ = os.Chtimes(f.path(lockFile), now, now)
	}
}

// OnDisk reports whether the workspace has been saved.
func (f *Folder) OnDisk() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lock != nil
}

// Record is the record as it was last saved.
func (f *Folder) Record() Record {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.record
}

// Save changes the record, on disk first.
func (f *Folder) Save(change func(*Record)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.record
	next.Folders, next.Jobs = maps.Clone(next.Folders), slices.Clone(next.Jobs)
	change(&next)
	encoded, err := json.MarshalIndent(next, "", "  ")
	if err == nil && f.lock == nil {
		err = f.create()
	}
	if err == nil {
		err = atomicfile.Write(f.path(recordFile), encoded, 0o600)
	}
	if err != nil {
		return fmt.Errorf("saving the workspace's record: %w", err)
	}
	f.record = next
	return nil
}

func (f *Folder) create() error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(f.path(lockFile))
	if locked, err := lock.TryLock(); !locked {
		return errors.Join(ErrInUse, err)
	}
	f.lock = lock
	f.announce()
	return nil
}

// ClearOwn removes the workspace's files and home, all at once. No sandbox may be using them.
func (f *Folder) ClearOwn() error { return f.discard(f.path(ownDir), f.path(incomingDir)) }

// ClearReview does the same for a review copy that is not open.
func (f *Folder) ClearReview(realPath string) error { return f.discard(f.Review(realPath)) }

// HasPrivate reports whether it has private folders.
func (f *Folder) HasPrivate() bool {
	all, _ := names(f.path(privateDir))
	return len(all) > 0
}

// ClearPrivate does the same for its private folders.
func (f *Folder) ClearPrivate() error { return f.discard(f.path(privateDir)) }

// discard renames first, so that a crash leaves no half of a tree. The new name needs no new folder, as the disk
// may be full.
func (f *Folder) discard(dirs ...string) error {
	for _, dir := range dirs {
		err := tree.Remove(f.path(trashDir))
		if err == nil {
			err = os.Rename(dir, f.path(trashDir))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return tree.Remove(f.path(trashDir))
}

// Drop lets go of a workspace that was claimed and never used.
func (f *Folder) Drop() {
	f.Leaving()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lock != nil {
		_ = f.lock.Close()
		f.lock = nil
	}
}

// Release lets go of the workspace, once it has noted what it holds and removed what has expired. One that holds
// nothing is removed. known has the review copies that the caller has just looked at, and change, if any,
// is a last one to the record.
func (f *Folder) Release(known []view.Pending, change func(*Record)) error {
	if !f.OnDisk() {
		return nil
	}
	defer f.Drop()
	f.Leaving()
	if change != nil {
		f.mu.Lock()
		change(&f.record)
		f.mu.Unlock()
	}
	if err := f.discard(f.Own(tmpDir)); err != nil {
		return err
	}
	_, err := f.settle(known)
	return err
}

// Remove deletes the workspace, whatever it holds.
func (f *Folder) Remove() error {
	if err := os.Remove(f.path(recordFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	f.Drop()
	f.mu.Lock()
	f.record.Contents = Contents{}
	f.mu.Unlock()
	return tree.Remove(f.dir)
}
