package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// Cell is one owner's sandbox of one name.
type Cell struct {
	warden        *Warden
	key, name     string
	owner, tenant string

	// These are guarded by the warden's lock.
	labels   []string
	withheld bool // nothing of its data may be stored
	visits   int  // calls and jobs under way
	calls    int64
	kept     int // how many tokens it has ever had
	lastUsed time.Time
	latest   *capabilities.Authority // the token that lasts longest
	tokens   map[string]*capabilities.Authority
	witness  Witness // of the last call
	rooms    []*room
	main     *room
	notices  []string
	frozen   bool
	jobs     int           // of the visits, those that are jobs
	closed   chan struct{} // set once it is being evicted, and closed when it is gone

	checking atomic.Bool // the supervisor is at work on it
	seen     time.Time   // when the supervisor last knew its tokens to stand
	freezing sync.Mutex  // orders a freeze and a thaw

	// building is held while the main room or the copies change.
	building sync.Mutex
	copies   map[string]*view.Copy
	handed   string // what the last handle was written for
}

func (c *Cell) tell(notices ...string) {
	c.warden.mu.Lock()
	defer c.warden.mu.Unlock()
	for _, notice := range notices {
		if len(c.notices) < 20 && !slices.Contains(c.notices, notice) {
			c.notices = append(c.notices, notice)
		}
	}
}

func (c *Cell) snapshot() (main *room, rooms []*room) {
	c.warden.mu.Lock()
	defer c.warden.mu.Unlock()
	return c.main, slices.Clone(c.rooms)
}

func (c *Cell) privateDir() string {
	return filepath.Join(c.warden.tenantDir(c.tenant), "private", c.owner)
}

func (c *Cell) mayStore(what string) error {
	c.warden.mu.Lock()
	defer c.warden.mu.Unlock()
	if c.withheld {
		return &Refusal{"the policy lets nothing of this sandbox's data be stored, which rules out " + what}
	}
	return nil
}

// copyOf opens a review copy. A second server on the same home gets a copy of its own.
func (c *Cell) copyOf(name string, mount Mount) (*view.Copy, error) {
	if err := c.mayStore("review mounts"); err != nil {
		return nil, err
	}
	for slot := 0; c.copies[name] == nil; slot++ {
		dir := filepath.Join(c.warden.tenantDir(c.tenant), "review", digest(c.key, mount.Path)+"-"+strconv.Itoa(slot))
		if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
			return nil, err
		}
		if _, err := os.Stat(dir); err != nil {
			if err := c.warden.underQuota(c.tenant); err != nil {
				return nil, err
			}
			defer c.warden.measureNow(c.tenant)
		}
		copied, err := view.OpenCopy(dir, mount.Path, c.warden.rules(mount))
		if err == nil {
			c.copies[name] = copied
		} else if !errors.Is(err, view.ErrBusy) || slot == 64 {
			return nil, err
		}
	}
	return c.copies[name], nil
}

// follow brings the host's edits into the review copies. The building lock is held.
func (c *Cell) follow(scope *Scope) error {
	for name, copied := range c.copies {
		if scope.Mounts[name].Mode != capabilities.Review {
			continue
		}
		if err := copied.Follow(); err != nil {
			return &sandbox.Unavailable{Reason: fmt.Sprintf("the mount %s: %v", name, err)}
		}
		for _, notice := range copied.Notices() {
			c.tell("in " + name + ": " + notice)
		}
	}
	return nil
}

// ensure gives the main room, fit for the scope.
func (c *Cell) ensure(ctx context.Context, scope *Scope, witness Witness) (*room, error) {
	c.building.Lock()
	defer c.building.Unlock()
	old, _ := c.snapshot()
	if old == nil {
		old = c.takeOver(ctx, scope, witness)
	}
	why := ""
	if old != nil && old.box.Gone() != nil {
		old.close("")
		if !old.mourned.Load() {
			c.tell(lossNotice(old.box.Gone().Reason))
		}
		old = nil
	}
	if old != nil {
		exposed, appeared, err := old.plan.recheck()
		c.tellAppeared(appeared)
		switch {
		case err != nil:
			return nil, err
		case old.shape != scope.shape():
			why = "its mounts changed"
		case exposed != "":
			why = exposed + " is new or was replaced, and has to be masked"
		default:
			return old, errors.Join(c.leaveHandle(ctx, old), old.exchange(ctx, func() error { return c.follow(scope) }))
		}
	}
	next, err := c.openRoom(ctx, scope, witness, old, !scope.personal())
	if err != nil {
		return nil, err
	}
	if old != nil {
		err := moveFiles(ctx, old, next)
		old.close("it was restarted")
		if err != nil {
			c.tell(lossNotice(why + ", and its files could not be moved (" + err.Error() + ")"))
		} else {
			c.tell("the sandbox was restarted because " + why + "; files in /workspace were kept, but variables, jobs and /tmp were lost")
		}
	}
	c.tell(next.plan.notices...)
	c.warden.mu.Lock()
	c.main = next
	c.warden.mu.Unlock()
	return next, c.leaveHandle(ctx, next)
}

func lossNotice(reason string) string {
	return "the sandbox ended because " + reason + "; its variables, jobs and files outside mounts were lost, and calls now go to a new one"
}

func (c *Cell) tellAppeared(paths []string) {
	if len(paths) > 0 {
		c.tell("the host may later execute these new paths in an rw mount, so its user should look at them: " + Few(paths))
	}
}

func moveFiles(ctx context.Context, from, to *room) error {
	if _, err := from.do(ctx, wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopAsked}}); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(from.pack(ctx, writer)) }()
	return to.unpack(ctx, reader)
}

// end closes the rooms. The next call starts a new one, and is told why if there is a reason.
func (c *Cell) end(reason string) {
	main, rooms := c.snapshot()
	if main != nil && reason != "" && !main.mourned.Load() {
		c.tell(lossNotice(reason))
	}
	for _, r := range rooms {
		r.close(reason)
	}
}

// close ends the cell for good. Its review copies stay on disk if they hold changes.
func (c *Cell) close(reason string) {
	c.end(reason)
	c.building.Lock()
	defer c.building.Unlock()
	c.end(reason)
	for _, name := range slices.Sorted(maps.Keys(c.copies)) {
		c.warden.dropPooled(c.copies[name].Work())
		if err := c.copies[name].Close(); err != nil {
			c.warden.Log.Warn().Err(err).Str("mount", name).Msg("closing a review copy")
		}
		delete(c.copies, name)
	}
}
