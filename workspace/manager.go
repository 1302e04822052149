// Package workspace decides whose work a call touches, what of it lasts, and when its sandbox runs.
//
// A Workspace is what an agent has made under one name. A sandbox is processes, and may end at any time. A Call is
// one call's use of a workspace, and every job stays tied to the call that started it.
//
//	caller.go, choose.go, others.go       whose workspace it is, and which others a caller may see
//	lifetime.go, supervise.go, tokens.go  when its code runs, is frozen or is killed
//	start.go, sandbox.go, plan.go         getting it a sandbox
//	run.go, jobs.go                       jobs, and whom their doings are put to
//	files.go, storage/, mirror/           what lasts
//	bounds.go, meter.go, disk.go          how much of it may
//	checkpoint.go, restore.go, reset.go   going back
//	replicas.go, takeover.go              several servers on one store
//
// Locks are taken in this order: a workspace's turn, the manager's, a workspace's, a sandbox's. Only the turn is
// held while waiting for a guest or the disk.
package workspace

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// Options are a manager's parts.
type Options struct {
	Config *config.Config
	Store  *store.Store
	Proxy  *egress.Proxy
	Log    zerolog.Logger
	Server string // this process's id
	// Backend is called until it first succeeds, and not before it is needed.
	Backend func(context.Context) (sandbox.Backend, error)
	// Standing returns nil while a token may be used, a *Refusal once it has been withdrawn, or why it can't tell.
	Standing func(context.Context, *capabilities.Authority) error
	// Remote is set when callers come and go, so that idle sandboxes must end.
	Remote bool
}

// Refusal is an error that the caller's own grant or quota is the cause of.
type Refusal struct{ Reason string }

func (r *Refusal) Error() string { return r.Reason }

// Manager holds the workspaces that one server has open.
type Manager struct {
	Options
	home    storage.Home
	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	started chan struct{} // wakes the publisher
	backend backend
	surveys surveys
	leases  leases

	mu        sync.Mutex
	open      map[key]*Workspace
	aliases   map[key]*Workspace // one that is open by its name is also found by its id, and the reverse
	tenants   map[string]*tenant
	sandboxes int
	untold    map[key]untold
}

// untold is what a closed workspace leaves for its next call, which its record may not hold.
type untold struct{ notices, labels []string }

// key names a workspace among those that a server has open.
type key struct{ owner, name string }

const serverStopped = "the server stopped"

// New starts no sandbox.
func New(options Options) *Manager {
	m := &Manager{
		Options: options, home: storage.Home(options.Config.Home), started: make(chan struct{}, 1),
		open: map[key]*Workspace{}, aliases: map[key]*Workspace{},
		tenants: map[string]*tenant{}, untold: map[key]untold{},
	}
	m.ctx, m.stop = context.WithCancelCause(context.Background())
	m.workers.Go(m.publish)
	m.workers.Go(m.sweep)
	return m
}

// sleep reports false if the manager closed first.
func (m *Manager) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-m.ctx.Done():
		return false
	}
}

// failed logs the error of work that no call is waiting for.
func (m *Manager) failed(what string, err error) {
	if err != nil && m.ctx.Err() == nil {
		m.Log.Error().Err(err).Msg(what)
	}
}

func (m *Manager) sweep() {
	for {
		m.failed("clearing expired workspaces", m.home.Sweep(m.ctx))
		if !m.sleep(time.Second) {
			return
		}
		m.failed("clearing expired state", m.Store.Sweep(m.ctx))
		if !m.sleep(time.Hour) {
			return
		}
	}
}

func (m *Manager) workspaces() []*Workspace {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.open))
}

// Counts gives the number of sandboxes in use and waiting in the pool.
func (m *Manager) Counts() (live, pooled int) {
	if opened := m.backend.opened.Load(); opened != nil {
		pooled = opened.pool.Ready()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sandboxes, pooled
}

// Close ends every sandbox, and lets go of every workspace.
func (m *Manager) Close() {
	m.handOver()
	m.mu.Lock()
	m.stop(&sandbox.Gone{Reason: serverStopped})
	m.mu.Unlock()
	var closing sync.WaitGroup
	for _, w := range m.workspaces() {
		closing.Go(func() { w.close(serverStopped) })
	}
	closing.Go(m.backend.close)
	closing.Wait()
	m.workers.Wait()
	m.backend.close()
	m.surveys.close()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if _, err := m.Store.Publish(ctx, m.Server, nil); err != nil {
		m.Log.Warn().Err(err).Msg("withdrawing the list of sandboxes")
	}
}
