package workspace

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

// With several replicas, each cell is held by one, under a lease in the store. That replica has the stream, and
// the others forward their calls to it. When it is lost, the next to get a call takes the lease and, where the
// back end allows, the living guest.
const (
	leaseTerm  = 15 * time.Second
	leaseRenew = 2 * time.Second
)

// Replica is another server that shares the store.
type Replica struct{ Server, Address string }

// lease is this server's hold on a cell. It is guarded by the warden's lock.
type lease struct {
	tenant      string
	until, used time.Time
	inherited   *handle // a guest that the last holder left
}

func (l *lease) labels() []string {
	if l == nil || l.inherited == nil {
		return nil
	}
	return l.inherited.Labels
}

// leaseKey keeps the sandbox's name, which the caller chose, out of the store.
func leaseKey(key string) string { return digest(key) + digest(key, "") }

// Join makes this server one of several, reached at address.
func (w *Warden) Join(address string) {
	w.address.Store(&address)
	w.workers.Go(func() {
		for {
			select {
			case <-time.After(leaseRenew):
				w.renew()
			case <-w.ctx.Done():
				return
			}
		}
	})
}

// Holder returns nil when the cell is this server's, taking its lease if that is free or held by unreachable.
func (w *Warden) Holder(ctx context.Context, a *capabilities.Authority, name, unreachable string) (*Replica, error) {
	address, key := w.address.Load(), a.Owner+"/"+name
	if address == nil {
		return nil, nil
	}
	w.mu.Lock()
	held := w.leases[key]
	fresh := held != nil && time.Now().Before(held.until)
	if fresh {
		held.used = time.Now()
	}
	tenant, others := Tenant(a), 0
	if held == nil {
		for _, other := range w.leases {
			if other.tenant == tenant {
				others++
			}
		}
	}
	w.mu.Unlock()
	if fresh {
		return nil, nil
	}
	// A lease is taken before the call is judged, so even refused calls must not make them without end.
	if others >= 8*w.Config.Sandbox.PerCaller {
		return nil, &Refusal{"you have used too many sandbox names lately; use one of them again, or wait two minutes"}
	}
	asked := time.Now()
	holder, err := w.Store.Acquire(ctx, leaseKey(key), w.Server, *address, leaseTerm, unreachable)
	if err != nil {
		return nil, err
	}
	if holder.Server != w.Server {
		return &Replica{holder.Server, holder.Address}, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.leases[key] == nil {
		w.leases[key] = &lease{tenant: tenant}
		if left := new(handle); json.Unmarshal([]byte(holder.Handle), left) == nil {
			w.leases[key].inherited = left
		}
	}
	w.leases[key].until, w.leases[key].used = asked.Add(leaseTerm/2), asked
	return nil, nil
}

// renew extends the leases, lets go of unused ones, and abandons cells that another replica has taken.
func (w *Warden) renew() {
	asked := time.Now()
	kept, err := w.Store.Renew(w.ctx, w.Server, leaseTerm)
	if err != nil {
		return
	}
	slices.Sort(kept)
	var lost []*Cell
	var unused []string
	w.mu.Lock()
	for key, held := range w.leases {
		switch _, still := slices.BinarySearch(kept, leaseKey(key)); {
		case held.until.After(asked.Add(leaseTerm / 2)): // taken since the question was put
		case !still:
			delete(w.leases, key)
			if c := w.cells[key]; c != nil {
				lost = append(lost, c)
			}
		case w.cells[key] == nil && time.Since(held.used) > time.Minute:
			delete(w.leases, key)
			unused = append(unused, key)
		default:
			held.until = asked.Add(leaseTerm / 2)
		}
	}
	w.mu.Unlock()
	for _, c := range lost {
		c.abandon()
	}
	// A long batch must not delay the next renewal.
	w.workers.Go(func() {
		for _, key := range unused {
			w.mu.Lock()
			again := w.leases[key] != nil
			w.mu.Unlock()
			if !again {
				_ = w.Store.Release(w.ctx, leaseKey(key), w.Server)
			}
		}
	})
}

// abandon drops the stream to a guest that can be taken over, and leaves it running.
func (c *Cell) abandon() {
	if main, _ := c.snapshot(); main != nil {
		if main.mourned.Store(true); main.box.Handle != "" {
			main.box.Abandon()
		}
		main.close("another replica took it over")
	}
}

// handOver leaves every guest for the other replicas, as this one stops.
func (w *Warden) handOver() {
	if w.address.Load() == nil {
		return
	}
	for _, c := range w.allCells() {
		c.abandon()
	}
	w.mu.Lock()
	keys := slices.Collect(maps.Keys(w.leases))
	w.mu.Unlock()
	if len(keys) > 0 {
		_, _ = w.Store.Renew(w.ctx, w.Server, 0)
	}
}

func (w *Warden) inherits(key string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.leases[key] != nil && w.leases[key].inherited != nil
}
