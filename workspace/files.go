package workspace

import (
	"context"
	"fmt"
	"os"
	"path"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// files is what a workspace has open on disk. Its turn guards it.
type files struct {
	copies map[string]*view.Copy // by their mount's path
	last   *liveSandbox          // the last main sandbox, which may still be ending
	saved  savedRecord
	handle string // what the last handle for other replicas was written for
	// warned is the work that the caller has been told can't be saved, and may now drop.
	warned string
}

// savedRecord is what the record was last brought up to date for.
type savedRecord struct {
	labels int
	mounts string
	at     time.Time
}

// waitForLast returns once nothing can write in the workspace's own folders.
func (f *files) waitForLast() {
	if f.last != nil {
		f.last.box.Close("it was replaced")
		f.last = nil
	}
}

// renewEvery spares most calls a write. The record's expiry is that much later, in case the server is killed.
func (m *Manager) renewEvery() time.Duration {
	return min(time.Hour, max(time.Second, m.Config.Storage.Keep.D()/10))
}

// keepRecord puts the workspace's labels and folders on disk before the call can store anything under them. Unless
// needed is set, it makes no new record. The turn is held.
func (c *Call) keepRecord(needed bool) error {
	w, m := c.workspace, c.workspace.manager
	if c.Withheld || !needed && !c.Scope.personal() && !w.folder.OnDisk() {
		return nil
	}
	labels, saved := w.currentLabels(), &w.files.saved
	if saved.labels == len(labels) && saved.mounts == c.Scope.mountModes() && time.Since(saved.at) < m.renewEvery() {
		return nil
	}
	select {
	case <-w.closed:
		return &sandbox.Unavailable{Reason: serverStopped}
	default:
	}
	if !w.folder.OnDisk() && w.tenant.kept.Add(1) > mostKept {
		w.tenant.kept.Add(-1)
		return &Refusal{
			fmt.Sprintf("you have %d workspaces, which is the most; use a sandbox name that sandbox_info lists", mostKept),
		}
	}
	now, before := time.Now(), w.folder.Record()
	err := w.folder.Save(func(r *storage.Record) {
		// A check from the command line must not take migrated work from the client that made it.
		if !c.Once || r.Owner != earlierSelfSigned {
			c.sign(r)
		}
		if r.Folders == nil {
			r.Folders = map[string]bool{}
		}
		for _, mount := range c.Scope.Mounts {
			addFolder(r.Folders, mount)
		}
		r.Labels, r.LastUsed, r.Settled, r.Contents.Bytes = labels, now, false, w.disk.total.Load()
		if m.keepsFiles() {
			r.Expires = now.Add(m.Config.Storage.Keep.D() + m.renewEvery())
		}
	})
	// On a full disk, the call that would free some must still run. Only a new label can't wait.
	if err != nil && !before.LastUsed.IsZero() && len(before.Labels) == len(labels) {
		m.failed("renewing a workspace's record", err)
		return nil
	}
	if err == nil {
		*saved = savedRecord{len(labels), c.Scope.mountModes(), now}
	}
	return err
}

// noteJob lets a later server say what became of a job.
func (c *Call) noteJob(id string) {
	const most = 64
	w := c.workspace
	if c.Withheld || !w.folder.OnDisk() {
		return
	}
	w.manager.failed("noting a job", w.folder.Save(func(r *storage.Record) {
		r.Jobs = append(r.Jobs[max(0, len(r.Jobs)-most+1):], storage.Job{ID: id, Server: w.manager.Server})
	}))
}

// release gives the workspace's folder back, with the true time of its last use. The turn is held.
func (w *Workspace) release(reviews []view.Pending) error {
	m := w.manager
	if !w.folder.OnDisk() {
		return nil
	}
	w.mu.Lock()
	lastUsed, withheld := w.lastUsed, w.last.Withheld
	w.mu.Unlock()
	err := w.folder.Release(reviews, func(r *storage.Record) {
		r.Contents.Bytes = w.disk.total.Load()
		if !withheld && !w.files.saved.at.IsZero() {
			r.LastUsed = lastUsed
			if m.keepsFiles() {
				r.Expires = lastUsed.Add(m.Config.Storage.Keep.D())
			}
		}
	})
	w.disk.total.Store(w.folder.Record().Contents.Bytes)
	m.leases.keepFor(w.key, w.folder.Record())
	return err
}

func (c *Call) mayStore(what string) error {
	if c.Withheld {
		return &Refusal{"the policy lets nothing of this sandbox's data be stored, which rules out " + what}
	}
	return nil
}

// copyOf opens the review copy of a mount's folder. The turn is held.
func (c *Call) copyOf(mount Mount) (*view.Copy, error) {
	w, m := c.workspace, c.workspace.manager
	if err := c.mayStore("review mounts"); err != nil {
		return nil, err
	}
	if copied := w.files.copies[mount.Path]; copied != nil {
		return copied, nil
	}
	if err := c.keepRecord(true); err != nil {
		return nil, err
	}
	dir := w.folder.Review(realPath(mount.Path))
	for _, copied := range w.files.copies {
		if copied.Work() == view.WorkOf(dir) {
			return nil, fmt.Errorf("%s is the folder of another review mount too; mount it once", mount.Path)
		}
	}
	if _, err := os.Stat(dir); err != nil && m.quotaLeft(w.tenant) < 0 {
		return nil, &Refusal{
			fmt.Sprintf("your workspaces are over your storage quota of %s, so there is no room for a review copy; "+
				"delete files, or use reset_sandbox on one that sandbox_info lists", m.Config.Storage.Quota),
		}
	}
	copied, err := view.OpenCopy(dir, mount.Path, m.rules(mount))
	if err != nil {
		return nil, err
	}
	if w.files.copies == nil {
		w.files.copies = map[string]*view.Copy{}
	}
	w.files.copies[mount.Path] = copied
	w.disk.stale.Store(true)
	return copied, nil
}

// followHost brings the host's edits into the call's review copies. The turn is held.
func (c *Call) followHost() error {
	w := c.workspace
	for name, mount := range c.Scope.Mounts {
		copied := w.files.copies[mount.Path]
		if copied == nil || mount.Mode != capabilities.Review {
			continue
		}
		if err := copied.Follow(); err != nil {
			return fmt.Errorf("the mount %s: %w", name, err)
		}
		for _, notice := range copied.Notices() {
			w.tell("in " + name + ": " + notice)
		}
	}
	return nil
}

// Review runs work on a review copy, with the sandbox's changes in it, and shows the sandbox what work changed.
func (c *Call) Review(ctx context.Context, name string, work func(*view.Copy) error) error {
	w := c.workspace
	w.turn.Lock()
	defer w.turn.Unlock()
	if err := c.finishAnyRestore(ctx); err != nil {
		return err
	}
	copied, err := c.copyOf(c.Scope.Mounts[name])
	if err != nil {
		return c.explain(err)
	}
	main, _ := w.live()
	return main.exchange(ctx, func() error {
		defer func() { w.tell(copied.Notices()...) }()
		return work(copied)
	})
}

// placed lists the paths in the workspace's own folder that the sandbox fills by itself.
func (s *liveSandbox) placed() []string {
	var placed []string
	for _, target := range s.targets() {
		if name, _ := paths.Cut(target, wire.Workspace); !strings.Contains(name, "/") {
			placed = append(placed, path.Join(sandbox.FilesDir, name))
		}
	}
	for _, decoy := range s.plan.spec.Guardian.Tripwires {
		if name, inside := paths.Cut(path.Clean(decoy), wire.Home); inside {
			placed = append(placed, path.Join(sandbox.HomeDir, name))
		}
	}
	return placed
}

// loadOwn puts the workspace's files and home in a new main sandbox. One that stores nothing gets a copy of what
// was stored before. The turn is held, and no other sandbox has them.
func (s *liveSandbox) loadOwn(ctx context.Context) error {
	w := s.workspace
	placed := s.placed()
	if !s.shape.onDisk {
		if !w.resumed && w.files.saved.at.IsZero() || !w.manager.home.Contents(w.folder.Record()).Files {
			return s.startMirrors()
		}
		placed = w.folder.Record().Placed
		w.tell(
			"this sandbox stores nothing (storage.keep is 0, or the policy says so): it has a copy of the files that were kept earlier, and changes to them end with it",
		)
	}
	renamed, err := w.folder.Clear(placed)
	if err != nil {
		return fmt.Errorf("opening the workspace's files: %w", err)
	}
	for _, name := range renamed {
		_, name, _ = strings.Cut(name, "/")
		w.tell(
			fmt.Sprintf("your own %s was renamed to end in %s, as a mount or a decoy now has its name", name, storage.KeptSuffix),
		)
	}
	if s.box.Files == sandbox.Bound {
		err = w.folder.Fill(s.box.Folder)
	} else {
		err = s.pushOwn(ctx)
	}
	if err != nil {
		return fmt.Errorf(
			"putting the workspace's files (%s) in a sandbox: %w; the operator can copy them out with `glovebox workspace export %s DIR`",
			units.Size(w.disk.total.Load()),
			err,
			w.id(),
		)
	}
	if _, err := s.request(wire.Request{Op: wire.OpFilled}); err != nil {
		return err
	}
	return s.startMirrors()
}

// check brings the call's changes to the host and holds them to their bounds. It names a limit that was passed.
func (c *Call) check(ctx context.Context) (limit string, err error) {
	s := c.sandbox
	if c.checked || s == nil || c.reportedEnd {
		return "", nil
	}
	c.checked = true
	if len(s.plan.masked) > 0 || s.mirrors.news != nil {
		s.workspace.turn.Lock()
		s.reportAppeared()
		limit, err = s.pull(ctx)
		s.workspace.turn.Unlock()
	}
	if gone := s.box.Gone(); gone != nil {
		if s.mirrors.news != nil && !s.saved.Load() && limit == "" {
			return "", gone
		}
	} else if s.writesToHome() {
		limit = s.checkDisk(time.Since(c.began))
	}
	return limit, err
}
