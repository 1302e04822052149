package workspace

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// A folder on an ordinary disk has no size of its own, so a workspace is held to its bounds by measuring. Reading the
// disk's free space costs next to nothing, and says how much the workspace can have grown at most. It is walked only
// when that could be too much, and now and then in case another's deletions have hidden its growth.

// stopOverrun is the reason that the guest is given, to tell these kills from a write that found no space.
const stopOverrun = "overrun"

// disk is a workspace's meter.
type disk struct {
	total     atomic.Int64 // as last known
	overruns  atomic.Int64
	lastLimit atomic.Pointer[string]
	lastTook  atomic.Int64
	paused    atomic.Bool
	firstLook sync.Once
	rebase    atomic.Bool // the server itself has written there, which is no job's growth

	mu        sync.Mutex // held for a whole measurement
	size      storage.Size
	now, base usage
	known     bool // size is a measurement, and not the record's word
	hostLeft  int64
	fallen    int64     // by how much the free space has fallen since size was taken
	safe      time.Time // when the workspace was last known to be within its bounds
	measured  time.Time
	took      time.Duration
	full      time.Time // since when the host's disk has had no room, if it has none
	hadRoom   bool
}

func (d *disk) begin(r storage.Record, empty bool) {
	d.total.Store(r.Contents.Bytes)
	d.now = usage{r.Contents.Bytes, r.Contents.Bytes}
	d.base, d.known, d.safe = d.now, empty, time.Now()
	if !empty {
		d.lastTook.Store(int64(time.Hour))
	}
	// After a crash the record's size may be far too low.
	d.rebase.Store(!empty && !r.Settled)
}

func (d *disk) hostWrote() { d.rebase.Store(true) }

// pause and resume bracket a restore, which is bounded by itself and has its files twice for a moment.
func (d *disk) pause()  { d.paused.Store(true) }
func (d *disk) resume() { d.rebase.Store(true); d.paused.Store(false) }

// recount starts the meter anew after files were dropped. No sandbox is running.
func (d *disk) recount(folder *storage.Folder) {
	size, _ := folder.Measure()
	d.total.Store(size.Total)
	d.overruns.Store(0)
	d.rebase.Store(true)
}

// noteFreeSpace gives the meter its first reading, before any code has run.
func (d *disk) noteFreeSpace(home string) {
	d.firstLook.Do(func() { d.hostLeft = storage.Room(home) })
}

// writesToHome reports whether the sandbox's code can write on the disk that Glovebox's home is on.
func (s *liveSandbox) writesToHome() bool {
	return s.box.Files == sandbox.Bound || !s.box.CopiesMounts && slices.ContainsFunc(s.plan.spec.Mounts, func(m sandbox.Mount) bool { return m.Ours })
}

// look reads the free space. The meter's lock is held.
func (s *liveSandbox) look() bounds {
	w, m, d := s.workspace, s.workspace.manager, &s.workspace.disk
	b := bounds{limit: s.plan.spec.Limits.Disk, quotaLeft: m.quotaLeft(w.tenant), hostLeft: storage.Room(m.Config.Home)}
	if s.box.Files != sandbox.Bound {
		b.limit = 1 << 60
	}
	d.fallen += max(0, d.hostLeft-b.hostLeft)
	d.hostLeft = b.hostLeft
	return b
}

// mayBeOver reports whether the free space has fallen by more than the workspace had room for.
func (d *disk) mayBeOver(b bounds) bool {
	b.hostLeft += d.fallen
	return d.fallen > max(b.headroom(d.now), tolerance)
}

func (s *liveSandbox) watchDisk() {
	const fastestWrite = 4 << 30 // bytes a second
	w, d := s.workspace, &s.workspace.disk
	for pause := time.Duration(0); s.sleep(pause); {
		w.mu.Lock()
		busy, lastUsed := w.calls+w.jobs > 0, w.lastUsed
		w.mu.Unlock()
		busy = busy || time.Since(lastUsed) < time.Second || s.jobs.lingering()
		d.mu.Lock()
		b, since := s.look(), time.Since(d.measured)
		stale := since > max(5*time.Second, 20*d.took) && (busy || d.fallen > 0 && since > time.Minute || lastUsed.After(d.measured))
		switch {
		case d.mayBeOver(b) && since > d.took, pause > 0 && (stale || d.rebase.Load()):
			s.measure()
		case !d.mayBeOver(b):
			d.safe = time.Now()
		}
		s.freeFullDisk(busy)
		pause = 250 * time.Millisecond
		if busy {
			pause = min(pause, max(10*time.Millisecond, time.Duration(float64(b.headroom(d.now))/fastestWrite*float64(time.Second))))
		}
		d.mu.Unlock()
	}
}

// checkDisk comes before a reply. It also measures where that is cheap beside the call, so that what the reply
// acknowledges is never taken for a later job's growth.
func (s *liveSandbox) checkDisk(callTook time.Duration) (limit string) {
	d := &s.workspace.disk
	// A routine measurement of a large workspace must not hold up the reply.
	if !d.mu.TryLock() {
		if time.Duration(d.lastTook.Load()) > 50*time.Millisecond {
			return ""
		}
		d.mu.Lock()
	}
	defer d.mu.Unlock()
	if b := s.look(); d.mayBeOver(b) || d.known && d.fallen > 1<<20 && callTook > 10*d.took {
		return s.measure()
	}
	d.safe = time.Now()
	return ""
}

// walk brings the meter up to date. Its lock is held.
func (s *liveSandbox) walk() (storage.Size, usage) {
	w, d := s.workspace, &s.workspace.disk
	began, fallen := time.Now(), d.fallen
	size, err := w.folder.Measure()
	now := usage{size.Own, size.Total}
	unexplained := fallen - max(0, now.total-d.now.total)
	var unseen int64
	if err != nil {
		// What can't be walked is taken to have all that the disk has lost.
		unseen = max(0, d.now.total-size.Total) + max(0, unexplained)
	} else if s.box.Files == sandbox.Bound && (unexplained > 1<<20 || d.now.total > d.size.Total) {
		reply, _ := s.request(wire.Request{Op: wire.OpUnlinked})
		unseen = min(max(reply.Count, 0), 1<<50)
	}
	now = usage{now.own + unseen, now.total + unseen}
	d.total.Store(now.total)
	d.fallen, d.now, d.measured, d.took = 0, now, time.Now(), time.Since(began)
	d.lastTook.Store(int64(d.took))
	return size, now
}

// measure ends the workspace's processes if it has grown past a bound, which it names. The meter's lock is held.
func (s *liveSandbox) measure() string {
	w, d := s.workspace, &s.workspace.disk
	if d.paused.Load() && d.hostLeft >= 0 {
		return ""
	}
	fallen, began, rebase := d.fallen, time.Now(), d.rebase.Swap(false)
	size, now := s.walk()
	b := s.look()
	if b.quotaLeft < 0 {
		// Another server, or the operator, may have freed some.
		if _, err := w.manager.records(w.tenant); err == nil {
			b = s.look()
		}
	}
	if rebase {
		// Only what the disk has lost can be a job's growth.
		d.base = usage{max(0, now.own-fallen), max(0, now.total-fallen)}
	}
	limit, _ := overrun(d.base, now, b)
	// Growth that was over before the bound was reached is not what passed it.
	active := size.Changed.After(d.safe.Add(-clockTick)) || now.total > size.Total
	if limit == "" || !active && limit != LimitDisk {
		if b.headroom(now) >= 0 || !active {
			d.base = now
		}
		d.base = usage{min(d.base.own, now.own), min(d.base.total, now.total)}
		d.size, d.known, d.safe = size, true, began
		return ""
	}
	w.overran(limit)
	size, now = s.walk()
	b = s.look()
	if still, excess := overrun(d.base, now, b); still != "" && s.worthTrimming(still, now, b, fallen) {
		s.trim(size, storage.Excess{Bytes: excess, OwnOnly: still == LimitDisk, Before: d.size, Since: d.safe.Add(-clockTick)})
		size, now = s.walk()
	}
	d.size, d.base, d.known, d.safe = size, now, true, time.Now()
	return limit
}

// clockTick covers the coarse clock that files are stamped with.
const clockTick = 10 * time.Millisecond

// mostSlack is how far past a limit a job's files are left whole.
const mostSlack = 64 << 20

func (s *liveSandbox) worthTrimming(limit string, now usage, b bounds, fallen int64) bool {
	switch limit {
	case LimitHostDisk:
		// Whoever filled the disk gives it back, and not a workspace that was writing beside it.
		return now.total-s.workspace.disk.base.total >= fallen/2
	case LimitQuota:
		return -b.quotaLeft > min(mostSlack, int64(s.workspace.manager.Config.Storage.Quota)/4) || b.hostLeft < 0
	}
	return now.own-b.limit > min(mostSlack, b.limit/4) || b.hostLeft < 0
}

func (s *liveSandbox) trim(size storage.Size, excess storage.Excess) {
	w, d := s.workspace, &s.workspace.disk
	// With the turn taken, the server itself is writing there.
	for began := time.Now(); !w.turn.TryLock(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > 5*time.Second {
			return
		}
	}
	defer w.turn.Unlock()
	excess.Floor = func(file string) int64 {
		var floor int64
		if !d.known {
			floor = d.base.total
		}
		for _, copied := range w.files.copies {
			if name, inside := paths.Cut(filepath.ToSlash(file), filepath.ToSlash(copied.Work())); inside {
				return copied.HostSize(name)
			}
		}
		return floor
	}
	trimmed, err := w.folder.Trim(size, excess)
	w.manager.failed("freeing the disk", err)
	if len(trimmed) > 0 {
		w.tell("these grew far past the limit, and were cut back to it: " + Few(trimmed))
	}
}

// overran kills the workspace's processes for a limit on what it stores.
func (w *Workspace) overran(limit string) {
	w.disk.lastLimit.Store(&limit)
	w.disk.overruns.Add(1)
	w.broadcast(killRequest(stopOverrun, limit))
	w.mu.Lock()
	disk := int64(w.last.Scope.Limits.Disk)
	w.mu.Unlock()
	why := w.manager.describeLimit(limit, disk)
	w.tell("the sandbox's processes were killed because " + why + "; delete files before you write more")
	w.record("killed: " + why)
}

// freeFullDisk is the last resort against space that a process holds where no measurement finds it: once the disk
// has been full for a while, jobs that were running as it filled are ended. The meter's lock is held.
func (s *liveSandbox) freeFullDisk(busy bool) {
	const after = 3 * time.Second
	d := &s.workspace.disk
	switch {
	case !storage.Full(s.workspace.manager.Config.Home):
		d.hadRoom, d.full = true, time.Time{}
	case d.full.IsZero():
		d.full = time.Now()
	case d.hadRoom && time.Since(d.full) > after:
		if d.hadRoom = false; busy || len(s.jobs.living()) > 0 {
			s.workspace.overran(LimitHostDisk)
		}
	}
}

// roomToWrite is how much a file tool may write at a path, and the error for more.
func (s *liveSandbox) roomToWrite(file string, size int64) (int64, error) {
	w, d := s.workspace, &s.workspace.disk
	underLimit, stored := int64(1<<60), s.box.Files == sandbox.Bound
	own := true
	for _, mount := range s.plan.spec.Mounts {
		if paths.Within(file, mount.Target) {
			own, stored = false, mount.Ours && !s.box.CopiesMounts
		}
	}
	if !stored {
		return 1 << 60, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := s.look(); size == 0 && d.fallen > 1<<20 || size > 0 && size+d.fallen > b.headroom(d.now) {
		s.measure()
	}
	if own {
		underLimit = s.plan.spec.Limits.Disk - d.now.own
	}
	room, limit := w.room(underLimit)
	return max(room, 0), &sandbox.Failure{Message: "no space is left for " + file + "; delete files that you no longer need", Limit: limit}
}

// causeOfNoSpace names the limit behind a write that failed for want of space.
func (s *liveSandbox) causeOfNoSpace() string {
	spec := s.plan.spec
	full := (s.box.Files == sandbox.InImage || s.writesToHome()) && storage.Room(s.workspace.manager.Config.Home) <= 0
	for _, mount := range spec.Mounts {
		full = full || mount.Writable && mount.Source != "" && !s.box.CopiesMounts && storage.Full(mount.Source)
	}
	switch {
	case full:
		return LimitHostDisk
	case s.box.Files != sandbox.InImage && spec.Limits.InMemory() < spec.Limits.Disk:
		return "memory"
	}
	return LimitDisk
}

// mayRun refuses code to a tenant so far over its quota that killing each job's growth has not held it.
func (c *Call) mayRun() error {
	m := c.workspace.manager
	if m.quotaLeft(c.workspace.tenant) >= -int64(m.Config.Sandbox.Limits.Disk) || c.workspace.disk.overruns.Load() == 0 {
		return nil
	}
	return &Refusal{fmt.Sprintf("your workspaces are far over your storage quota of %s; export_files and apply_changes still work, "+
		"and reset_sandbox frees one", m.Config.Storage.Quota)}
}
