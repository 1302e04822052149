package warden

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/wire"
	"github.com/glovebox-mcp/glovebox/sandbox"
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
	until, used time.Time
	inherited   *handle // a guest that the last holder left
}

// handle is what a successor needs to take over a guest.
type handle struct {
	ID, Handle, Shape string
	Labels            []string
	Started           time.Time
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
func (w *Warden) Holder(ctx context.Context, owner, name, unreachable string) (*Replica, error) {
	address, key := w.address.Load(), owner+"/"+name
	if address == nil {
		return nil, nil
	}
	w.mu.Lock()
	held := w.leases[key]
	fresh := held != nil && time.Now().Before(held.until)
	if fresh {
		held.used = time.Now()
	}
	w.mu.Unlock()
	if fresh {
		return nil, nil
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
		w.leases[key] = &lease{}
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
	for _, key := range unused {
		_ = w.Store.Release(w.ctx, leaseKey(key), w.Server)
	}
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

func (c *Cell) leaveHandle(ctx context.Context, r *room) {
	w := c.warden
	if w.address.Load() == nil {
		return
	}
	w.mu.Lock()
	encoded, _ := json.Marshal(handle{r.box.ID, r.box.Handle, r.shape, c.labels, r.started})
	w.mu.Unlock()
	if err := w.Store.SetHandle(ctx, leaseKey(c.key), w.Server, string(encoded)); err != nil {
		w.Log.Warn().Err(err).Msg("no other replica will be able to take over this sandbox")
	}
}

// takeOver attaches to the guest that the last holder left, if there is one. The building lock is held.
func (c *Cell) takeOver(ctx context.Context, scope *Scope, witness Witness) *room {
	w := c.warden
	w.mu.Lock()
	var left *handle
	if held := w.leases[c.key]; held != nil && held.inherited != nil {
		left, held.inherited = held.inherited, nil
		c.labels = union(c.labels, left.Labels)
	}
	w.mu.Unlock()
	if left == nil {
		return nil
	}
	r, err := c.attach(context.WithoutCancel(ctx), scope, left)
	if err != nil {
		w.Log.Info().Err(err).Msg("a sandbox could not be taken over")
		c.tell(lossNotice("the replica that held it was lost"))
		return nil
	}
	r.settle(scope, witness)
	w.mu.Lock()
	c.main = r
	w.mu.Unlock()
	if scope.personal() {
		// The review copies were on the lost replica's disk, so the sandbox's own files are all that is left of them.
		if err := r.adoptMirrors(ctx); err != nil {
			c.tell("unapplied changes in review mounts may have been lost with the replica that held them: " + err.Error())
		}
	}
	return r
}

func (c *Cell) attach(ctx context.Context, scope *Scope, left *handle) (*room, error) {
	w := c.warden
	backend, _, err := w.open(ctx)
	if err != nil {
		return nil, err
	}
	attacher, can := backend.(sandbox.Attacher)
	if !can || left.Handle == "" {
		return nil, &sandbox.Unavailable{Reason: "its back end ends a sandbox with its server"}
	}
	r := &room{cell: c, shape: left.Shape, started: left.Started}
	if r.plan, err = w.plan(c, scope, backend.Describe()); err != nil {
		return nil, err
	}
	if err := w.reserve(c.tenant); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	instance, err := attacher.Attach(ctx, left.Handle)
	if err == nil {
		r.box, err = sandbox.Connect(ctx, backend.Describe(), left.ID, instance, r.plan.spec, w.Config.Sandbox.Require)
	}
	if err != nil {
		w.unreserve(c.tenant)
		return nil, err
	}
	// The last holder has charged for the time used so far, and may have frozen it.
	if reply, err := r.do(ctx, wire.Request{Op: wire.OpUsage}); err == nil && reply.Usage != nil {
		r.cpu.Store(int64(reply.Usage.CPU))
	}
	_, _ = r.do(ctx, wire.Request{Op: wire.OpThaw})
	return r, nil
}
