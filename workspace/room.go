package workspace

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// room is a live sandbox of a cell.
type room struct {
	cell    *Cell
	box     *sandbox.Box
	plan    *plan
	shape   string
	started time.Time
	session *egress.Session
	mirrors []*mirror
	origins map[string]string       // what each mirror began with, for a replica that takes over
	job     atomic.Pointer[string]  // the one job of a fresh room
	witness atomic.Pointer[Witness] // of the last call that ran code here
	mourned atomic.Bool             // a result has told of its end
	cpu     atomic.Int64            // already charged
	memory  atomic.Int64
	closing sync.Once
}

// guestPatience is how long a guest may take beyond what a request allows, before its sandbox is destroyed.
const guestPatience = 30 * time.Second

// openRoom starts a sandbox. The building lock is held.
func (c *Cell) openRoom(ctx context.Context, scope *Scope, witness Witness, replacing *room, restock bool) (*room, error) {
	w := c.warden
	backend, pool, err := w.open(ctx)
	if err != nil {
		return nil, err
	}
	if scope.personal() {
		if err := w.underQuota(c.tenant); err != nil {
			return nil, err
		}
	}
	if replacing != nil {
		// The two overlap for a moment, and count as one.
		w.unreserve(c.tenant)
		defer func() { w.mu.Lock(); w.rooms[c.tenant]++; w.live++; w.mu.Unlock() }()
	}
	if err := w.reserve(c.tenant); err != nil {
		return nil, err
	}
	r := &room{cell: c, shape: scope.shape(), started: time.Now()}
	for tries := 0; r.box == nil; tries++ {
		if r.plan, err = w.plan(c, scope, backend.Describe()); err == nil {
			err = c.follow(scope)
		}
		if err == nil {
			r.box, err = pool.Take(ctx, r.plan.spec, restock)
		}
		if r.plan != nil && !r.plan.current() {
			if r.box != nil {
				r.box.Close("its masks were out of date")
			}
			if r.box, err = nil, nil; tries == 3 {
				err = &sandbox.Unavailable{Reason: "hidden or protected files in a mount keep changing; try again when they have settled"}
			}
		}
		if err != nil {
			w.unreserve(c.tenant)
			return nil, err
		}
	}
	r.settle(scope, witness)
	if backend.Describe().CopiesMounts {
		if err := r.copyMountsIn(ctx); err != nil {
			r.close("its mounts could not be copied in")
			return nil, err
		}
	}
	return r, nil
}

// settle connects a room's sandbox to the proxy and its cell.
func (r *room) settle(scope *Scope, witness Witness) {
	c, w := r.cell, r.cell.warden
	r.witness.Store(&witness)
	r.session = w.Proxy.Session(r, scope.Secrets, r.plan.spec.CA)
	r.box.Listen(sandbox.Listener{Proxy: r.session.Serve, Tripwire: func(kind, detail string) { (*r.witness.Load()).Tripwire(kind, detail) }})
	w.mu.Lock()
	c.rooms = append(c.rooms, r)
	frozen := c.frozen
	w.mu.Unlock()
	if frozen {
		_, _ = r.do(w.ctx, wire.Request{Op: wire.OpFreeze})
	}
	if r.box.Handle != "" {
		w.workers.Go(r.removeUnlessTaken)
	}
	if len(r.plan.spec.Mounts) > 0 {
		w.workers.Go(r.patrol)
	}
	w.touch()
}

// Admit puts a connection to the call whose code most likely made it.
func (r *room) Admit(ctx context.Context, target egress.Target) (egress.Permit, error) {
	return (*r.witness.Load()).Admit(ctx, target)
}

// Refuse tells that call of a connection that the proxy refused by itself.
func (r *room) Refuse(target egress.Target, why string) { (*r.witness.Load()).Refuse(target, why) }

// close frees the room's place at once, and destroys its sandbox in the background.
func (r *room) close(reason string) {
	r.closing.Do(func() {
		c, w := r.cell, r.cell.warden
		w.mu.Lock()
		c.rooms = slices.DeleteFunc(c.rooms, func(other *room) bool { return other == r })
		if c.main == r {
			c.main = nil
		}
		w.mu.Unlock()
		w.unreserve(c.tenant)
		r.session.Cut()
		w.workers.Go(func() { r.box.Close(reason) })
		w.touch()
	})
}

var errSilent = errors.New("its guest stopped answering")

// do sends a request that has no data, and destroys the sandbox if the guest doesn't answer in time.
func (r *room) do(ctx context.Context, request wire.Request) (wire.Reply, error) {
	patience := guestPatience
	if request.Run != nil {
		patience += request.Run.Wait
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errSilent)
	defer cancel()
	reply, err := r.box.Do(ctx, request, nil, nil)
	if errors.Is(err, errSilent) {
		r.box.Close(errSilent.Error())
		return reply, r.box.Gone()
	}
	return reply, err
}

func (r *room) targets() []string {
	var targets []string
	for _, mount := range r.plan.spec.Mounts {
		targets = append(targets, mount.Target)
	}
	return targets
}

// pack writes the workspace's own files, and unpack replaces them. Neither touches a mount.
func (r *room) pack(ctx context.Context, archive io.Writer) error {
	_, err := r.box.Do(ctx, wire.Request{Op: wire.OpPack, File: &wire.File{Paths: []string{wire.Workspace}, Except: r.targets()}}, nil, archive)
	return err
}

func (r *room) unpack(ctx context.Context, archive io.Reader) error {
	_, err := r.box.Do(ctx, wire.Request{Op: wire.OpUnpack, File: &wire.File{Path: wire.Workspace, Except: r.targets(), Clear: true}}, archive, nil)
	return err
}

// charge spends the CPU time used since it was last called, and returns that time.
func (r *room) charge(usage wire.Usage) (time.Duration, error) {
	r.memory.Store(usage.Memory)
	for {
		before := r.cpu.Load()
		used := max(0, int64(usage.CPU)-before)
		if r.cpu.CompareAndSwap(before, before+used) {
			w := r.cell.warden
			return time.Duration(used), w.Store.Charge(context.WithoutCancel(w.ctx), r.cell.authority().Links, time.Duration(used), 0)
		}
	}
}
