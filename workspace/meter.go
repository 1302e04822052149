package workspace

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// A folder on an ordinary disk has no size of its own, so a workspace is held to its bounds by measuring. Reading the
// disk's free space costs next to nothing, and says how much the workspace can have grown at most. It is walked only
// when that could be too much, and now and then in case another's deletions have hidden its growth.

// meter is what is known of a workspace's size.
type meter struct {
	total     atomic.Int64
	took      atomic.Int64 // the last walk's duration
	overruns  atomic.Int64
	lastLimit atomic.Pointer[string]
	stale     atomic.Bool // the server itself has written or removed files, which is no job's growth
	paused    atomic.Bool // a restore is under way, which is bounded by itself and has its files twice for a moment
	firstLook sync.Once

	mu         sync.Mutex // held for a whole measurement
	size       storage.Size
	now, base  usage // as last measured, and when it was last found in order or stopped
	walked     bool  // size is a measurement, and not the record's word
	measured   time.Time
	quiet      time.Time     // of the last reply with no other call or job under way
	space      storage.Space // as last read
	fallen     int64         // by how much that has fallen since the measurement, in all
	answered   int64         // how much of that came before the last reply, and may be what the reply acknowledged
	freeBefore int64         // the free space at the measurement
}

func (d *meter) begin(r storage.Record, empty bool) {
	d.total.Store(r.Contents.Bytes)
	d.now = usage{r.Contents.Bytes, r.Contents.Bytes}
	d.base, d.walked, d.quiet = d.now, empty, time.Now()
	if !empty {
		d.took.Store(int64(time.Hour))
		// The record's size lacks what a sandbox's start writes, and after a crash may lack much more.
		d.stale.Store(true)
	}
}

// noteSpace gives the meter its first reading, before any code has run.
func (d *meter) noteSpace(home string) {
	d.firstLook.Do(func() {
		d.space = storage.SpaceOn(home)
		d.freeBefore = d.space.Free
	})
}

// read takes in a reading of the disk. Inodes count too, as empty files take no blocks. The lock is held.
func (d *meter) read(space storage.Space) {
	d.fallen += max(0, d.space.Free-space.Free, (d.space.Inodes-space.Inodes)*storage.LeastOnDisk)
	d.space = space
}

// mayBeOver reports whether the free space has fallen by more than the workspace had room for. The lock is held.
func (d *meter) mayBeOver(b bounds) bool {
	b.hostLeft += d.fallen
	return d.fallen > max(b.headroom(d.now), tolerance)
}

// moved reports whether enough has been written or freed on the disk for a walk to find news. The lock is held.
func (d *meter) moved() bool {
	const enough = 1 << 20
	return d.fallen > enough || d.space.Free > d.freeBefore+enough
}

// accept takes a measurement as the one that later growth is counted from. The lock is held.
func (d *meter) accept(size storage.Size, base usage) {
	d.size, d.base, d.walked, d.answered = size, base, true, 0
}

// acknowledged is the base with all that a reply since may have vouched for. The lock is held.
func (d *meter) acknowledged() usage {
	if d.answered <= tolerance {
		return d.base
	}
	return usage{d.base.own + d.answered, d.base.total + d.answered}
}

// measureAgain has the next look find that the workspace may be over. The lock is held.
func (d *meter) measureAgain() { d.fallen = max(d.fallen, d.now.total-d.base.total) }

// recount notes a reset. It takes no lock, since a measurement may be waiting for the turn.
func (d *meter) recount(folder *storage.Folder) {
	size, _ := folder.Measure() // the next sandbox measures again
	d.total.Store(size.Total)
	d.overruns.Store(0)
	d.stale.Store(true)
}
