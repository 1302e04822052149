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

// openAs is the answer for a workspace that this server has open already, by its name or by its id.
type openAs struct{ key }

func (o openAs) Error() string { return "it is open as " + o.name }

// Open finds the caller's workspace of that name or id, and holds it for a call until Close. It stores nothing and
// starts nothing.
func (m *Manager) Open(ctx context.Context, caller Caller, name string, scope *Scope) (*Call, error) {
	k := key{caller.Owner(), name}
	for {
		w, isNew, err := m.find(k, caller.tenant())
		if err != nil {
			return nil, err
		}
		if isNew {
			err := w.choose(ctx, caller)
			if other, found := errors.AsType[openAs](err); found {
				k = other.key
				continue
			} else if err != nil {
				return nil, err
			}
		}
		select {
		case <-w.chosen:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if isNew || w.hold() {
			return &Call{Caller: caller, Scope: scope, Name: name, workspace: w}, nil
		}
		<-w.closed
	}
}

// find gives a new workspace already held, so that nothing closes it before its first call.
func (m *Manager) find(k key, tenantID string) (w *Workspace, isNew bool, err error) {
	for {
		m.mu.Lock()
		if w = m.open[k]; w != nil || m.ctx.Err() != nil {
			m.mu.Unlock()
			return w, false, context.Cause(m.ctx)
		}
		t := m.tenants[tenantID]
		if t == nil {
			t = &tenant{id: tenantID, open: map[*Workspace]bool{}, informed: map[string]bool{}}
			m.tenants[tenantID] = t
		}
		most := openPerSandbox * m.Config.Sandbox.PerCaller
		if len(t.open) < most {
			w = &Workspace{
				manager:  m,
				tenant:   t,
				key:      k,
				state:    idle,
				calls:    1,
				lastUsed: time.Now(),
				chosen:   make(chan struct{}),
				closed:   make(chan struct{}),
			}
			w.notices, w.labels = slices.Clone(m.untold[k].notices), m.untold[k].labels
			m.open[k], t.open[w] = w, false
			m.mu.Unlock()
			return w, true, nil
		}
		m.mu.Unlock()
		if !m.closeOneIdle(t) {
			return nil, false, &Refusal{
				fmt.Sprintf("you are using %d sandbox names at once, which is the most; use one of them again", most),
			}
		}
	}
}

func (m *Manager) closeOneIdle(t *tenant) bool {
	all := m.openOf(t)
	lastUsed := map[*Workspace]time.Time{}
	for _, w := range all {
		w.mu.Lock()
		lastUsed[w] = w.lastUsed
		w.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b *Workspace) int { return lastUsed[a].Compare(lastUsed[b]) })
	return slices.ContainsFunc(all, func(w *Workspace) bool {
		return w.closeIf("", func() bool { return w.state == idle && w.calls+w.jobs == 0 })
	})
}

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
		if candidates = records[byID : byID+1]; !slices.Contains(wanted.Owners, candidates[0].Owner) {
			return nil, &Refusal{
				fmt.Sprintf(
					"that workspace is another token's or client's, so you can't work in it; restore with workspace %q copies from it",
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
				return nil, openAs{other.key}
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

// forget takes a closed workspace off the manager's books.
func (m *Manager) forget(w *Workspace) {
	const mostUntold = 10000
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.open, w.key)
	delete(w.tenant.open, w)
	w.tenant.closed.Add(w.disk.total.Load())
	if len(w.tenant.open) == 0 {
		delete(m.tenants, w.tenant.id)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count > 0 {
		delete(m.untold, w.key)
	}
	if w.count > 0 && len(w.notices)+len(w.labels) > 0 {
		for other := range m.untold {
			if len(m.untold) < mostUntold {
				break
			}
			delete(m.untold, other)
		}
		m.untold[w.key] = untold{w.notices[max(0, len(w.notices)-1):], w.labels}
	}
	close(w.closed)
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

// KnownLabels are those that a workspace would have with this scope, as far as that can be told without opening it.
func (m *Manager) KnownLabels(caller Caller, name string, scope *Scope) []string {
	m.mu.Lock()
	k := key{caller.Owner(), name}
	w, earlier := m.open[k], m.untold[k].labels
	m.mu.Unlock()
	if w == nil {
		return union(earlier, scope.Labels())
	}
	return union(w.currentLabels(), scope.Labels())
}

// CallerLabels are those of all the workspaces that the caller has open, which it could pass to a wrapped server.
func (m *Manager) CallerLabels(caller Caller) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var labels []string
	if t := m.tenants[caller.tenant()]; t != nil {
		owner := caller.Owner()
		for w := range t.open {
			if w.key.owner == owner {
				labels = union(labels, w.currentLabels())
			}
		}
	}
	return labels
}
