package workspace

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// Reset ends the workspace's sandboxes, and drops its files, its home and the changes in its review mounts. Changes
// to folders that are not mounted stay.
func (c *Call) Reset(ctx context.Context) (Dropped, error) {
	const reason = "reset_sandbox was called"
	w := c.workspace
	if w.manager.leases.inherited(w.key) != nil {
		w.turn.Lock()
		c.takeOver(ctx)
		w.turn.Unlock()
	}
	_, all := w.live()
	for _, s := range all {
		s.endReported.Store(true)
		s.discarded.Store(true)
	}
	w.stop(reason)
	w.turn.Lock()
	defer w.turn.Unlock()
	// Another call may have started one meanwhile.
	_, started := w.live()
	for _, s := range append(all, started...) {
		s.endReported.Store(true)
		s.stop(reason)
		s.box.Close(reason)
	}
	w.files.waitForLast()
	if !w.folder.OnDisk() {
		return Dropped{}, nil
	}
	if err := c.keepRecord(false); err != nil {
		return Dropped{}, blameFullDisk(err)
	}
	dropped, err := c.saveBefore(ctx, "reset")
	if err == nil {
		err = c.clear(dropped.Checkpoint)
	}
	if err != nil {
		return Dropped{}, blameFullDisk(err)
	}
	c.pruneAutomatic(ctx)
	return dropped, nil
}

func (c *Call) clear(before string) error {
	w, m := c.workspace, c.workspace.manager
	journal := storage.Journal{Reset: true, Folders: slices.Sorted(maps.Keys(c.reviewMounts())), Before: before}
	// A reset is how a full disk is freed, so it goes on without one.
	m.failed("noting a reset", w.folder.Begin(journal))
	// One that fails says so, and must not be finished later, over new work.
	defer func() { m.failed("noting a reset's end", w.folder.End()) }()
	if err := w.folder.ClearOwn(); err != nil {
		return err
	}
	for _, name := range c.Scope.ReviewMounts() {
		mount := c.Scope.Mounts[name]
		var err error
		if copied := w.files.copies[mount.Path]; copied != nil {
			m.backend.dropPooled(copied.Work())
			err = copied.Reset()
		} else {
			err = w.folder.ClearReview(realPath(mount.Path))
		}
		if err != nil {
			return fmt.Errorf("resetting the mount %s: %w", name, err)
		}
	}
	w.disk.recount(w.folder)
	if m.quotaLeft(w.tenant) >= 0 || !w.folder.HasPrivate() {
		return nil
	}
	w.tell("your private folders were emptied too, as you were over your storage quota")
	defer w.disk.recount(w.folder)
	return w.folder.ClearPrivate()
}
