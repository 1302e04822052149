package workspace

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

const (
	// openPerSandbox times sandbox.per_caller is how many workspaces a tenant may have open on one server.
	openPerSandbox = 8
	mostKept       = 1000
)

// tenant is what one issuer and subject holds on this server. It lasts while it has a workspace open.
type tenant struct {
	id string
	// choosing lets one of its calls at a time read the stored records.
	choosing sync.Mutex
	kept     atomic.Int64 // its workspaces on disk
	closed   atomic.Int64 // the bytes of those that are not open here
	saved    atomic.Int64 // the bytes of its checkpoints, less the spares

	// These are guarded by the manager's lock.
	open      map[*Workspace]bool
	sandboxes int
	informed  map[string]bool // the owners that have been told of their other work
}

// records reads the tenant's stored workspaces, and counts them anew.
func (m *Manager) records(t *tenant) ([]storage.Record, error) {
	records, err := m.home.Records(t.id)
	if err != nil {
		return nil, fmt.Errorf("your workspaces can't be read: %w", err)
	}
	here := map[string]bool{}
	for _, w := range m.openOf(t) {
		here[w.id()] = true
	}
	var bytes int64
	for _, r := range records {
		if !here[r.ID] {
			bytes += r.Contents.Bytes
		}
	}
	t.kept.Store(int64(len(records)))
	t.closed.Store(bytes)
	return records, nil
}

// openOf lists a tenant's open workspaces, without those that are still being chosen.
func (m *Manager) openOf(t *tenant) []*Workspace {
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []*Workspace
	for w, chosen := range t.open {
		if chosen {
			all = append(all, w)
		}
	}
	return all
}

// quotaLeft is how much more a tenant's workspaces may take, by their last measurements.
func (m *Manager) quotaLeft(t *tenant) int64 {
	left := int64(m.Config.Storage.Quota) - t.closed.Load() - t.saved.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	for w := range t.open {
		left -= w.disk.total.Load()
	}
	return left
}

// reserve takes a place under the caps on sandboxes. One that replaces another needs no room of its own.
func (m *Manager) reserve(t *tenant, replaces bool) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if most := m.Config.Sandbox.PerCaller; t.sandboxes >= most && !replaces {
		return &Refusal{
			fmt.Sprintf("you have %d sandboxes, which is the most; use one of them, or end one with reset_sandbox", most),
		}
	}
	if m.sandboxes >= m.Config.Sandbox.Max && !replaces {
		return &sandbox.Unavailable{Reason: "this server is at its limit of sandboxes; try again in a minute"}
	}
	t.sandboxes++
	m.sandboxes++
	return nil
}

func (m *Manager) unreserve(t *tenant) {
	m.mu.Lock()
	defer m.mu.Unlock()
	t.sandboxes--
	m.sandboxes--
}

// ExportDir is where the caller's exports go. Remote callers each have a folder of their own.
func (c *Call) ExportDir() string {
	m := c.workspace.manager
	if m.Remote {
		return filepath.Join(m.Config.Output, c.workspace.tenant.id)
	}
	return m.Config.Output
}

// Room is how much more the caller may store on the host.
func (c *Call) Room(ctx context.Context) (int64, error) {
	stored, err := c.workspace.manager.Store.StoredBytes(ctx, c.storeCaller())
	return c.roomBesideStore() - stored, err
}

// recountTenant finds what another server, the operator or time has freed.
func (w *Workspace) recountTenant() {
	w.mu.Lock()
	caller := w.last.Caller
	w.mu.Unlock()
	_, err := w.manager.records(w.tenant)
	w.manager.failed("counting a caller's workspaces", err)
	w.countCheckpoints(w.manager.ctx, caller)
}

func (c *Call) countCheckpoints(ctx context.Context) {
	c.workspace.countCheckpoints(context.WithoutCancel(ctx), c.Caller)
}

func (w *Workspace) countCheckpoints(ctx context.Context, caller Caller) {
	all, err := w.manager.Store.Checkpoints(ctx, caller.storeCaller())
	if err != nil {
		w.manager.failed("counting a caller's checkpoints", err)
		return
	}
	var bytes int64
	for _, saved := range all {
		if !isSpare(saved) {
			bytes += saved.Size
		}
	}
	w.tenant.saved.Store(bytes)
}

func (c *Call) roomBesideStore() int64 {
	m := c.workspace.manager
	room := m.quotaLeft(c.workspace.tenant) + c.workspace.tenant.saved.Load()
	if m.Remote {
		_ = tree.Walk(c.ExportDir(), func(entry tree.Entry) error {
			room -= entry.Size()
			return nil
		})
	}
	return room
}
