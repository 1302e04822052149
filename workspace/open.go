package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// errAliased is the answer for a workspace that this server has open already, by its name or by its id. The key that
// was asked for now leads to it.
var errAliased = errors.New("the workspace is open under another key")

// Open finds the caller's workspace of that name or id, and holds it for a call until Close. It stores nothing and
// starts nothing.
func (m *Manager) Open(ctx context.Context, caller Caller, name string, scope *Scope) (*Call, error) {
	for {
		w, isNew, err := m.find(key{caller.Owner(), name}, caller.tenant())
		if err != nil {
			return nil, err
		}
		call := &Call{Caller: caller, Scope: scope, Name: name, workspace: w}
		if isNew {
			if err := w.choose(ctx, caller); err == nil {
				return call, nil
			} else if !errors.Is(err, errAliased) {
				return nil, err
			}
			continue
		}
		select {
		case <-w.chosen:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if w.hold() {
			return call, nil
		}
		<-w.closed
	}
}

// alias has a key lead to an open workspace for as long as that stays open.
func (m *Manager) alias(k key, w *Workspace) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open[w.key] == w {
		m.aliases[k], w.alias = w, k
	}
}

// find gives a new workspace already held, so that nothing closes it before its first call.
func (m *Manager) find(k key, tenantID string) (w *Workspace, isNew bool, err error) {
	for {
		m.mu.Lock()
		if w = cmp.Or(m.aliases[k], m.open[k]); w != nil || m.ctx.Err() != nil {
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

// forget takes a closed workspace off the manager's books.
func (m *Manager) forget(w *Workspace) {
	const mostUntold = 10000
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.open, w.key)
	if m.aliases[w.alias] == w {
		delete(m.aliases, w.alias)
	}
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

// KnownLabels are those that a workspace would have with this scope, as far as that can be told without opening it.
func (m *Manager) KnownLabels(caller Caller, name string, scope *Scope) []string {
	m.mu.Lock()
	k := key{caller.Owner(), name}
	w, earlier := cmp.Or(m.aliases[k], m.open[k]), m.untold[k].labels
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
