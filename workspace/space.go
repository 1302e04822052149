package workspace

import (
	"fmt"

	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// What the server writes for a caller is held to the bounds before it is written, and needs no measuring after.

func (w *Workspace) hostLeft() int64 {
	return hostLeft(storage.SpaceOn(w.manager.Config.Home), w.disk.total.Load())
}

// countNow brings the workspace's share of the quota up to date, and judges nothing.
func (w *Workspace) countNow() storage.Size {
	size, err := w.folder.Stored.Measure()
	if err == nil {
		w.disk.total.Store(size.Total)
	}
	return size
}

// spaceLeft is how much the workspace may grow, and the limit that sets that. freed is what is about to go, which
// on the host's disk makes room only afterwards.
func (w *Workspace) spaceLeft(underLimit, freed int64) (left int64, limit string) {
	left, limit = max(underLimit, 0), LimitDisk
	if underQuota := max(w.manager.quotaLeft(w.tenant), 0); underQuota < left {
		left, limit = underQuota, LimitQuota
	}
	if onHost := max(w.hostLeft(), 0); onHost < left+freed {
		return onHost, LimitHostDisk
	}
	return left + freed, limit
}

// spaceToWrite is how much a file tool may write at a path, and the error for more. A size of 0 is not known yet.
func (s *liveSandbox) spaceToWrite(file string, size int64) (int64, error) {
	w, d := s.workspace, &s.workspace.disk
	own, stored := true, s.box.Files == sandbox.Bound
	for _, mount := range s.plan.spec.Mounts {
		if paths.Within(file, mount.Target) {
			own, stored = false, mount.Ours && !s.box.CopiesMounts
		}
	}
	if !stored {
		return unbounded, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if b := s.look(); size == 0 && d.moved() || size > 0 && size+d.fallen > b.headroom(d.now) {
		s.measure()
	}
	underLimit := int64(unbounded)
	if own {
		underLimit = s.plan.spec.Limits.Disk - d.now.own
	}
	left, limit := w.spaceLeft(underLimit, 0)
	return left, &sandbox.Failure{Message: "no space is left for " + file, Limit: limit}
}

// spaceToRestore lets the files that a restore replaces give up their share, so that a checkpoint which is no
// larger than they are always fits. The turn is held.
func (s *liveSandbox) spaceToRestore(replace bool) (left int64, limit string) {
	w := s.workspace
	if !s.shape.onDisk {
		return s.plan.spec.Limits.Disk, LimitDisk
	}
	size := w.countNow()
	// The checkpoint may be of a workspace that a job had left a little past the limit.
	disk := s.plan.spec.Limits.Disk
	var freed int64
	if replace {
		_, freed = w.folder.CountFiles(w.folder.Record().Placed, unbounded)
	}
	return w.spaceLeft(disk+slack(disk)-size.Own, freed)
}

// causeOfNoSpace names the limit behind a write that failed for want of space.
func (s *liveSandbox) causeOfNoSpace() string {
	spec := s.plan.spec
	full := (s.box.Files == sandbox.InImage || s.writesToHome()) && s.workspace.hostLeft() <= 0
	for _, mount := range spec.Mounts {
		full = full || mount.Writable && mount.Source != "" && !s.box.CopiesMounts && storage.SpaceOn(mount.Source).Full()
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
	w, m := c.workspace, c.workspace.manager
	if w.disk.overruns.Load() == 0 || m.quotaLeft(w.tenant) >= -int64(m.Config.Sandbox.Limits.Disk) {
		return nil
	}
	return &Refusal{
		fmt.Sprintf("your workspaces are far over your storage quota of %s; export_files and apply_changes still work, "+
			"and reset_sandbox frees one", m.Config.Storage.Quota),
	}
}
