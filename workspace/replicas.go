package workspace

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// With several replicas, each workspace is held by one, under a lease in the store. That replica has the stream, and
// the others forward their calls to it. When it is lost, the next to get a call takes the lease and, where the
// back end allows, the living guest.
const (
	leaseTerm  = 15 * time.Second
	leaseRenew = 2 * time.Second
)

// Replica is another server that shares the store.
type Replica struct{ Server, Address string }

// leases are this server's holds on workspaces.
type leases struct {
	address atomic.Pointer[string] // where other replicas reach this one; nil when there are none

	mu    sync.Mutex
	byKey map[key]*lease
}

type lease struct {
	tenant      string
	until, used time.Time
	// stored is until when this replica has the workspace's files, and so keeps the lease for calls to find them.
	stored    time.Time
	inherited *handle // a guest that the last holder left
}

// inStore keeps the sandbox's name, which the caller chose, out of the store.
func (k key) inStore() string {
	joined := k.owner + "/" + k.name
	return storage.Digest(joined) + storage.Digest(joined, "")
}

func (l *leases) inherited(k key) *handle {
	if l.address.Load() == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.byKey[k]; held != nil {
		return held.inherited
	}
	return nil
}

// takeInherited gives a left guest once.
func (l *leases) takeInherited(k key) (left *handle) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.byKey[k]; held != nil {
		left, held.inherited = held.inherited, nil
	}
	return left
}

// keepFor holds on to the lease of a closed workspace while it has anything stored.
func (l *leases) keepFor(k key, r storage.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch held := l.byKey[k]; {
	case held == nil:
	case r.Contents.Undelivered():
		held.stored = time.Now().AddDate(100, 0, 0)
	case r.Contents.Files:
		held.stored = r.Expires
	default:
		held.stored = time.Time{}
	}
}

// use reports whether a lease is certainly still held. If there is none, it counts the tenant's others.
func (l *leases) use(k key, tenant string) (held bool, others int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if found := l.byKey[k]; found != nil {
		found.used = time.Now()
		return found.used.Before(found.until), 0
	}
	for _, other := range l.byKey {
		if other.tenant == tenant && other.stored.IsZero() {
			others++
		}
	}
	return false, others
}

// Join makes this server one of several, reached at address.
func (m *Manager) Join(address string) {
	m.leases.mu.Lock()
	m.leases.byKey = map[key]*lease{}
	m.leases.mu.Unlock()
	m.leases.address.Store(&address)
	m.workers.Go(func() {
		for m.sleep(leaseRenew) {
			m.renew()
		}
	})
}

// Holder returns nil when the workspace is this server's, taking its lease if that is free or held by unreachable.
func (m *Manager) Holder(ctx context.Context, caller Caller, name, unreachable string) (*Replica, error) {
	l := &m.leases
	address := l.address.Load()
	if address == nil {
		return nil, nil
	}
	k, tenant := key{caller.Owner(), name}, caller.tenant()
	held, others := l.use(k, tenant)
	if held {
		return nil, nil
	}
	// A lease is taken before the call is judged, so even refused calls must not make them without end.
	if others >= openPerSandbox*m.Config.Sandbox.PerCaller {
		return nil, &Refusal{"you have used too many sandbox names lately; use one of them again, or wait two minutes"}
	}
	asked := time.Now()
	holder, err := m.Store.Acquire(ctx, k.inStore(), m.Server, *address, leaseTerm, unreachable)
	if err != nil {
		return nil, err
	}
	if holder.Server != m.Server {
		return &Replica{holder.Server, holder.Address}, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKey[k] == nil {
		l.byKey[k] = &lease{tenant: tenant}
		if left := new(handle); json.Unmarshal([]byte(holder.Handle), left) == nil {
			l.byKey[k].inherited = left
		}
	}
	l.byKey[k].until, l.byKey[k].used = asked.Add(leaseTerm/2), asked
	return nil, nil
}

// renew extends the leases, lets go of unused ones, and abandons workspaces that another replica has taken.
func (m *Manager) renew() {
	l, asked := &m.leases, time.Now()
	kept, err := m.Store.Renew(m.ctx, m.Server, leaseTerm)
	if err != nil {
		m.failed("renewing the leases on workspaces", err)
		return
	}
	slices.Sort(kept)
	open := map[key]*Workspace{}
	for _, w := range m.workspaces() {
		open[w.key] = w
	}
	var lost []*Workspace
	var unused []key
	l.mu.Lock()
	for k, held := range l.byKey {
		switch _, still := slices.BinarySearch(kept, k.inStore()); {
		case held.until.After(asked.Add(leaseTerm / 2)): // taken since the question was put
		case !still:
			delete(l.byKey, k)
			if open[k] != nil {
				lost = append(lost, open[k])
			}
		case open[k] == nil && time.Since(held.used) > time.Minute && asked.After(held.stored):
			delete(l.byKey, k)
			unused = append(unused, k)
		default:
			held.until = asked.Add(leaseTerm / 2)
		}
	}
	l.mu.Unlock()
	for _, w := range lost {
		w.abandon()
		m.workers.Go(func() { w.close(takenOver) })
	}
	// A long batch must not delay the next renewal.
	m.workers.Go(func() {
		for _, k := range unused {
			l.mu.Lock()
			again := l.byKey[k] != nil
			l.mu.Unlock()
			if !again {
				m.failed("giving up a lease", m.Store.Release(m.ctx, k.inStore(), m.Server))
			}
		}
	})
}

const takenOver = "another replica took it over"

// abandon drops the stream to a guest that can be taken over, and leaves it running.
func (w *Workspace) abandon() {
	if main, _ := w.live(); main != nil && main.box.Handle != "" {
		main.endReported.Store(true)
		main.box.Abandon()
		main.end(takenOver)
	}
}

// handOver leaves every guest for the other replicas, as this one stops.
func (m *Manager) handOver() {
	if m.leases.address.Load() == nil {
		return
	}
	for _, w := range m.workspaces() {
		w.abandon()
		select {
		case <-w.chosen:
			if w.folder != nil {
				w.folder.Leaving()
			}
		default:
		}
	}
	_, err := m.Store.Renew(m.ctx, m.Server, 0)
	m.failed("giving up the leases on workspaces", err)
}
