package workspace

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// choose gives the workspace its folder: the best stored one that is free, or a new one.
func (w *Workspace) choose(ctx context.Context, caller Caller) error {
	m, t := w.manager, w.tenant
	t.choosing.Lock()
	defer t.choosing.Unlock()
	defer close(w.chosen)
	folder, err := w.claim(ctx, caller)
	if err != nil {
		w.mu.Lock()
		w.state = closed
		w.mu.Unlock()
		m.forget(w)
		return err
	}
	r := folder.Record()
	w.folder = folder
	w.addLabels(r.Labels)
	w.disk.begin(r, !folder.OnDisk())
	t.closed.Add(-r.Contents.Bytes)
	w.countCheckpoints(ctx, caller)
	m.mu.Lock()
	t.open[w] = true
	m.mu.Unlock()
	return nil
}

func (w *Workspace) claim(ctx context.Context, caller Caller) (*storage.Folder, error) {
	m := w.manager
	records, err := m.records(w.tenant)
	if err != nil {
		return nil, err
	}
	wanted := storage.Wanted{Owners: caller.owners(), Name: w.key.name}
	if caller.SelfSigned {
		wanted.Writable = m.offeredFolders()
	}
	candidates, fresh := wanted.Candidates(records), storage.Record{Name: w.key.name}
	byID := slices.IndexFunc(
		records,
		func(r storage.Record) bool { return r.ID == w.key.name && caller.sees(r, m.offeredFolders()) },
	)
	if byID >= 0 {
		candidates = records[byID : byID+1]
		if !wanted.MayEnter(candidates[0]) {
			return nil, &Refusal{
				fmt.Sprintf(
					"that workspace belongs to another token, client or project, so you can't work in it; restore with workspace %q copies from it",
					w.key.name,
				),
			}
		}
	}
	// A guest that is taken over brings its files, and must not put them over another workspace's.
	if left := m.leases.inherited(w.key); left != nil && left.Handle != "" {
		candidates = slices.DeleteFunc(candidates, func(r storage.Record) bool { return r.ID != left.Workspace })
		if !slices.ContainsFunc(records, func(r storage.Record) bool { return r.ID == left.Workspace }) {
			fresh.ID = left.Workspace
		}
	}
	for _, r := range candidates {
		for _, other := range m.openOf(w.tenant) {
			if other.id() == r.ID && other.key.owner == w.key.owner {
				m.alias(w.key, other)
				return nil, errAliased
			}
		}
		folder, err := m.home.Claim(ctx, r, m.Server)
		if errors.Is(err, storage.ErrInUse) && byID >= 0 {
			return nil, &Refusal{
				fmt.Sprintf("another server is using that workspace; restore with workspace %q copies from it", r.ID),
			}
		} else if errors.Is(err, storage.ErrInUse) {
			w.tell(
				fmt.Sprintf(
					"another server is using your workspace %s of this name, so you have a different one; restore with workspace %q copies its files and changes in",
					r.ID,
					r.ID,
				),
			)
			continue
		} else if errors.Is(err, storage.ErrGone) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("opening the workspace %s: %w", r.ID, err)
		}
		kept := false
		reset, err := folder.FinishReset()
		if err == nil {
			kept, err = folder.Expire()
		}
		if reset != nil {
			w.tell("a reset of this workspace was cut short, and has now been finished" + bringsBack(reset.Before))
		}
		if err != nil {
			folder.Drop()
			return nil, fmt.Errorf("opening the workspace %s: %w", r.ID, err)
		}
		if r.Contents.Files && r.Overdue(time.Now()) {
			w.tell(
				"the files and packages that this workspace had expired on " + r.Expires.UTC().
					Format(time.DateOnly) +
					" (storage.keep)",
			)
		}
		if kept {
			w.resumed = true
			return folder, nil
		}
		w.tenant.closed.Add(-r.Contents.Bytes)
	}
	caller.sign(&fresh)
	return m.home.New(fresh, m.Server), nil
}

// realPath is where a mount's folder is, whatever links lead to it. Changes belong to that.
func realPath(folder string) string {
	if resolved, err := filepath.EvalSymlinks(folder); err == nil {
		return resolved
	}
	return folder
}

// offeredFolders holds the real path of each folder in the config, and whether it can be written.
func (m *Manager) offeredFolders() map[string]bool {
	offered := map[string]bool{}
	for _, mount := range m.Config.Mounts {
		addFolder(offered, Mount{mount, capabilities.Mode(mount.Mode)})
	}
	return offered
}

func addFolder(folders map[string]bool, mount Mount) {
	folder := "claim:" + mount.Claim
	if mount.Path != "" {
		folder = realPath(mount.Path)
	}
	folders[folder] = folders[folder] || mount.Mode == capabilities.Review || mount.Mode == capabilities.ReadWrite
}
