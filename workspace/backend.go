package workspace

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/sandbox"
)

// backend is opened when it is first needed, so that a server starts even while its daemon is down.
type backend struct {
	opening sync.Mutex
	opened  atomic.Pointer[openBackend]
}

type openBackend struct {
	sandbox.Backend
	pool *sandbox.Pool
}

func (m *Manager) openBackend(ctx context.Context) (*openBackend, error) {
	b := &m.backend
	if opened := b.opened.Load(); opened != nil {
		return opened, nil
	}
	b.opening.Lock()
	defer b.opening.Unlock()
	if b.opened.Load() == nil {
		chosen, err := m.Backend(ctx)
		if err != nil {
			return nil, &sandbox.Unavailable{Reason: err.Error()}
		}
		s := m.Config.Sandbox
		b.opened.Store(&openBackend{chosen, sandbox.NewPool(chosen, s.Pool, s.Require, presence.Spares(m.Config.Home, m.Server))})
	}
	return b.opened.Load(), nil
}

func (b *backend) close() {
	if opened := b.opened.Load(); opened != nil {
		opened.pool.Close()
	}
}

// dropPooled destroys the waiting sandboxes that mount a folder which is about to go.
func (b *backend) dropPooled(source string) {
	if opened := b.opened.Load(); opened != nil {
		opened.pool.Drop(source)
	}
}

// Describe says what the back end is, choosing it if that has not happened yet.
func (m *Manager) Describe(ctx context.Context) (sandbox.Description, error) {
	opened, err := m.openBackend(ctx)
	if err != nil {
		return sandbox.Description{}, err
	}
	return opened.Describe(), nil
}

// Prove starts and destroys one sandbox, to show that the back end works and has what is required.
func (m *Manager) Prove(ctx context.Context) error {
	opened, err := m.openBackend(ctx)
	if err != nil {
		return err
	}
	box, err := opened.pool.Take(ctx, m.baseSpec(NewScope(m.Config, capabilities.Grant{}, nil), m.keepsFiles()), false)
	if err == nil {
		box.Close("it was a trial")
	}
	return err
}

func (m *Manager) keepsFiles() bool { return m.Config.Storage.Keep > 0 }

// Prepare fills the pool for a scope in the background, unless its sandboxes mount one workspace's folders.
func (m *Manager) Prepare(scope *Scope, withheld bool) {
	m.workers.Go(func() {
		opened, err := m.openBackend(m.ctx)
		if err != nil {
			m.Log.Warn().Err(err).Msg("no sandbox can be started yet")
			return
		}
		for _, p := range opened.Describe().Shortfalls {
			if p.Level == sandbox.Weaker {
				m.Log.Info().Str("protection", p.Name).Msg("weaker here: " + p.How)
			}
		}
		if !scope.personal() {
			if plan, err := m.plan(nil, scope, opened.Describe(), m.keepsFiles() && !withheld); err == nil {
				opened.pool.Stock(plan.spec)
			}
		}
	})
}
