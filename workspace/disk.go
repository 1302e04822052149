package workspace

import (
	"path/filepath"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// stopOverrun is the reason that the guest is given, to tell these kills from a write that found no space.
const stopOverrun = "overrun"

// writesToHome reports whether the sandbox's code can write on the disk that Glovebox's home is on.
func (s *liveSandbox) writesToHome() bool {
	ours := func(m sandbox.Mount) bool { return m.Ours }
	return s.box.Files == sandbox.Bound || !s.box.CopiesMounts && slices.ContainsFunc(s.plan.spec.Mounts, ours)
}

// look reads the free space. The meter's lock is held.
func (s *liveSandbox) look() bounds {
	w, m, d := s.workspace, s.workspace.manager, &s.workspace.disk
	d.read(storage.SpaceOn(m.Config.Home))
	b := bounds{limit: unbounded, quotaLeft: m.quotaLeft(w.tenant), hostLeft: hostLeft(d.space, d.total.Load())}
	if s.box.Files == sandbox.Bound {
		b.limit = s.plan.spec.Limits.Disk
	}
	return b
}

// watchDisk holds the workspace to its bounds between calls and during long ones.
func (s *liveSandbox) watchDisk() {
	const (
		fastestWrite   = 4 << 30 // bytes a second
		fewest, oftest = 250 * time.Millisecond, 10 * time.Millisecond
	)
	w, d := s.workspace, &s.workspace.disk
	var full fullDisk
	for pause := time.Duration(0); s.sleep(pause); {
		w.mu.Lock()
		busy, lastUsed := w.calls+w.jobs > 0, w.lastUsed
		w.mu.Unlock()
		busy = busy || time.Since(lastUsed) < time.Second || s.jobs.lingering()
		d.mu.Lock()
		b, since, took := s.look(), time.Since(d.measured), time.Duration(d.took.Load())
		routine := since > max(5*time.Second, 20*took) && (busy || lastUsed.After(d.measured) || d.moved() && since > time.Minute)
		if d.mayBeOver(b) && since > took || pause > 0 && (routine || d.stale.Load()) {
			s.measure()
		}
		if full.tooLong(d.space) && (busy || len(s.jobs.living()) > 0) {
			w.overran(LimitHostDisk)
		}
		pause = fewest
		if busy {
			pause = min(fewest, max(oftest, time.Duration(float64(b.headroom(d.now))/fastestWrite*float64(time.Second))))
		}
		d.mu.Unlock()
	}
}

// fullDisk is the last resort against space that a process holds where nothing shows it.
type fullDisk struct {
	hadRoom bool
	since   time.Time
}

// tooLong reports, once, that a disk which filled during the sandbox's life has stayed full.
func (f *fullDisk) tooLong(space storage.Space) bool {
	switch {
	case !space.Full():
		*f = fullDisk{hadRoom: true}
	case f.since.IsZero():
		f.since = time.Now()
	case f.hadRoom && time.Since(f.since) > 3*time.Second:
		f.hadRoom = false
		return true
	}
	return false
}

// checkDisk comes before a reply. It also measures where that is cheap beside the call, so that what the reply
// acknowledges is not taken for a later job's growth.
func (s *liveSandbox) checkDisk(callTook time.Duration) (limit string) {
	d := &s.workspace.disk
	took := time.Duration(d.took.Load())
	// A routine measurement of a large workspace must not hold up the reply.
	if !d.mu.TryLock() {
		if took > 50*time.Millisecond {
			return ""
		}
		d.mu.Lock()
	}
	defer d.mu.Unlock()
	b := s.look()
	// One that is past a bound is counted each time, or what it deletes would become room to grow in again.
	wasOver := d.walked && b.headroom(d.now) < 0 && took < time.Second
	if d.mayBeOver(b) || wasOver || (d.moved() || callTook > 10*time.Millisecond) && callTook > 10*took {
		return s.measure()
	}
	d.answered = d.fallen
	w := s.workspace
	w.mu.Lock()
	alone := w.calls+w.jobs == 1
	w.mu.Unlock()
	if alone && !s.jobs.lingering() {
		d.quiet = time.Now()
	}
	return ""
}

// walk brings the meter up to date. hidden is set when a process holds files whose size can't be told. The meter's
// lock is held.
func (s *liveSandbox) walk() (size storage.Size, hidden bool) {
	w, d := s.workspace, &s.workspace.disk
	s.look()
	began := time.Now()
	size, err := w.folder.Measure()
	if len(size.Lifted) > 0 {
		w.tell("folders nested more than 512 deep can't be measured, and were moved up as " + Few(size.Lifted))
	}
	unexplained := d.fallen - max(0, size.Total-d.now.total)
	var unseen int64
	if err != nil {
		// What can't be walked is taken to have all that the disk has lost.
		unseen = max(0, d.now.total-size.Total) + max(0, unexplained)
	} else if unexplained > tolerance || d.now.total > d.size.Total || d.space.Room() < 0 {
		reply, _ := s.request(wire.Request{Op: wire.OpUnlinked})
		unseen, hidden = min(max(reply.Count, 0), 1<<50), reply.Hidden
	}
	d.now = usage{size.Own + unseen, size.Total + unseen}
	d.total.Store(d.now.total)
	d.fallen, d.freeBefore, d.measured = 0, d.space.Free, time.Now()
	d.took.Store(int64(time.Since(began)))
	return size, hidden
}

// measure ends the workspace's processes if it has grown past a bound, which it names. The meter's lock is held.
func (s *liveSandbox) measure() string {
	w, d := s.workspace, &s.workspace.disk
	if d.paused.Load() && d.space.Room() >= 0 {
		return ""
	}
	fallen, freeBefore := d.fallen, d.freeBefore
	stale := d.stale.Swap(false)
	size, hidden := s.walk()
	b := s.look()
	if b.quotaLeft < 0 {
		w.recountTenant()
		b = s.look()
	}
	if stale {
		d.base = usage{rebased(d.base.own, d.now.own, fallen), rebased(d.base.total, d.now.total, fallen)}
		d.answered = 0
	}
	limit, _ := overrun(d.acknowledged(), d.now, b)
	if limit == "" && hidden && d.space.Room() < 0 && fallen > tolerance {
		limit = LimitHostDisk
	}
	if limit == "" {
		base := d.now
		if b.headroom(d.now) < 0 && d.now.total-d.base.total <= tolerance {
			// Otherwise each measurement would grant the tolerance anew.
			base = usage{min(d.base.own, d.now.own), min(d.base.total, d.now.total)}
		}
		d.accept(size, base)
		return ""
	}
	w.overran(limit)
	size, _ = s.walk()
	if excess, limit := s.excess(freeBefore); excess > 0 {
		if !s.trim(size, excess, limit == LimitDisk) {
			d.freeBefore = freeBefore
			d.measureAgain()
			return limit
		}
		size, _ = s.walk()
	}
	d.accept(size, d.now)
	return limit
}

// beforeRestore sets the meter aside until afterRestore. The turn is held, and a measurement that wants it gives up.
func (s *liveSandbox) beforeRestore() {
	d := &s.workspace.disk
	d.paused.Store(true)
	d.mu.Lock()
	defer d.mu.Unlock()
	if s.writesToHome() && (d.stale.Swap(false) || !d.walked) {
		size, _ := s.walk()
		d.accept(size, d.now)
	}
}

// afterRestore takes the workspace's size as its due, unless that is more than the restore can account for.
func (s *liveSandbox) afterRestore(restored int64) {
	d := &s.workspace.disk
	defer d.paused.Store(false)
	if !s.writesToHome() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	size, _ := s.walk()
	before := d.acknowledged()
	limit, _ := overrun(before, d.now, s.look())
	if limit != "" && d.now.total > before.total+restored+tolerance {
		d.measureAgain()
		return
	}
	// A job may have had a part in it, so growth past a bound ends the processes. Nothing is cut.
	if limit != "" {
		s.workspace.overran(limit)
	}
	d.accept(size, d.now)
}

// excess is what must be cut from the files of a job that was stopped far past a bound. The meter's lock is held.
func (s *liveSandbox) excess(freeBefore int64) (bytes int64, limit string) {
	w, d, b := s.workspace, &s.workspace.disk, s.look()
	limit, bytes = overrun(d.acknowledged(), d.now, b)
	grown := d.now.total - d.acknowledged().total
	// Whoever filled the host's disk gives it back, and not a workspace that was writing beside it.
	filledHost := d.space.Room() < 0 && grown >= max((freeBefore-d.space.Free)/2, d.space.Reserve/4)
	if !filledHost && !farPast(limit, d.now, b, int64(w.manager.Config.Storage.Quota)) {
		return 0, limit
	}
	return bytes, limit
}

// trim reports false if it has to wait. The meter's lock is held.
func (s *liveSandbox) trim(size storage.Size, excess int64, ownOnly bool) bool {
	// Files are stamped by a coarse clock.
	const clockTick = 10 * time.Millisecond
	w, d := s.workspace, &s.workspace.disk
	// While the turn is taken, the server itself may be writing there.
	for began := time.Now(); !w.turn.TryLock(); time.Sleep(10 * time.Millisecond) {
		if d.paused.Load() || time.Since(began) > time.Second {
			return false
		}
	}
	defer w.turn.Unlock()
	trimmed, err := w.folder.Trim(size, storage.Excess{
		Bytes: excess, OwnOnly: ownOnly, Before: d.size, Since: d.quiet.Add(-clockTick), Floor: w.shortest,
	})
	w.manager.failed("freeing the disk", err)
	if len(trimmed) > 0 {
		w.tell("these grew far past the limit, and were cut back to it: " + Few(trimmed))
	}
	return true
}

// shortest is the length that a file may have had before any job wrote to it. The turn and the meter's lock are held.
func (w *Workspace) shortest(file string) (length int64) {
	if !w.disk.walked {
		length = w.disk.base.total
	}
	for _, copied := range w.files.copies {
		if name, inside := paths.Cut(filepath.ToSlash(file), filepath.ToSlash(copied.Work())); inside {
			return max(length, copied.HostSize(name))
		}
	}
	return length
}

// overran kills the workspace's processes for a limit on what it stores.
func (w *Workspace) overran(limit string) {
	w.disk.lastLimit.Store(&limit)
	w.disk.overruns.Add(1)
	w.broadcast(killRequest(stopOverrun, limit))
	w.disk.overruns.Add(1) // for a job that began during the kill
	w.mu.Lock()
	disk := int64(w.last.Scope.Limits.Disk)
	w.mu.Unlock()
	why := w.manager.describeLimit(limit, disk)
	w.tell(
		"the sandbox's processes were killed because " + why + "; delete files in /workspace, the home (~) or /tmp before you write more",
	)
	w.record("killed: " + why)
}
