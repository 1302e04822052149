package workspace

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	patrolEvery = 250 * time.Millisecond
	// A tenant is measured each time the home's disk has lost diskStep, and may never take its last diskReserve.
	diskStep, diskReserve = 64 << 20, 128 << 20
)

// patrol guards the host from a room with mounts between calls and during long ones. It kills the room's
// processes when a mask has fallen off, or when they fill the disk that the audit log is on.
func (r *room) patrol() {
	c, w := r.cell, r.cell.warden
	stores := slices.ContainsFunc(r.plan.spec.Mounts, func(m sandbox.Mount) bool { return m.Ours })
	free, seen := freeSpace(w.Config.Home), map[string]uint64{}
	for {
		select {
		case <-time.After(patrolEvery):
		case <-r.box.Ended():
			return
		case <-w.ctx.Done():
			return
		}
		why := ""
		if exposed := r.uncovered(seen); exposed != "" {
			why = "the host added or replaced " + exposed + ", which has to be masked"
		} else if stores {
			now := freeSpace(w.Config.Home)
			if free = max(free, now); free-now > diskStep {
				w.measure(c.tenant)
				if free = now; w.underQuota(c.tenant) != nil || now < diskReserve {
					why = "review copies and private folders have used up your storage quota, or the host's disk"
				}
			}
		}
		if why != "" {
			c.tell("the sandbox's processes were killed because " + why)
			if _, err := r.do(w.ctx, wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopUnsafe}}); err != nil {
				r.box.Close(why)
			}
			(*r.witness.Load()).Lifecycle("killed: a mask fell off, or the disk was filling")
		}
	}
}

// uncovered names a path that should be masked and is not. A new one in an rw mount may be the sandbox's own,
// and is left to the next call. seen holds the generations that have been looked at.
func (r *room) uncovered(seen map[string]uint64) string {
	if r.box.CopiesMounts {
		return ""
	}
	for name, m := range r.plan.masked {
		now, err := m.survey.Masks()
		if last, known := seen[name]; err != nil || known && last == now.Generation {
			continue
		}
		seen[name] = now.Generation
		for _, covered := range slices.Concat(now.HiddenFiles, now.HiddenDirs, now.ReadOnly) {
			before, wasCovered := m.files[covered]
			if !wasCovered && (m.rw || slices.Contains(now.ReadOnly, covered)) {
				continue
			}
			info, err := os.Lstat(filepath.Join(m.source, covered))
			if err == nil && (before == nil || !os.SameFile(before, info) || !info.IsDir() && !info.ModTime().Equal(before.ModTime())) {
				return path.Join(name, covered)
			}
		}
	}
	return ""
}
