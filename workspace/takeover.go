package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// handle is what a successor needs to take over a guest.
type handle struct {
	ID, Handle, Shape string
	Labels            []string
	Started           time.Time
	// Tokens started the code that runs there. Each has only what revocation looks at.
	Tokens  []*capabilities.Authority
	Origins map[string]string
}

// leaveHandle keeps the store's handle true. A call must not go on without that, or a successor would run its
// code with no label on its data and no eye on its token. The building lock is held.
func (c *Cell) leaveHandle(ctx context.Context, r *room) error {
	w := c.warden
	if w.address.Load() == nil {
		return nil
	}
	if r.origins == nil {
		r.origins = map[string]string{}
		for _, m := range r.mirrors {
			r.origins[m.Target] = digest(fmt.Sprint(m.agreed))
		}
	}
	w.mu.Lock()
	state := fmt.Sprint(r.box.ID, c.labels, c.kept)
	left := handle{ID: r.box.ID, Handle: r.box.Handle, Shape: r.shape, Labels: c.labels, Started: r.started, Origins: r.origins}
	for _, a := range c.tokens {
		if state != c.handed {
			left.Tokens = append(left.Tokens, &capabilities.Authority{Subject: a.Subject, IssuedAt: a.IssuedAt, Expires: a.Expires, Links: a.Links})
		}
	}
	w.mu.Unlock()
	if state == c.handed {
		return nil
	}
	encoded, _ := json.Marshal(left)
	if err := w.Store.SetHandle(ctx, leaseKey(c.key), w.Server, string(encoded)); err != nil {
		return &sandbox.Unavailable{Reason: "the sandbox's lease could not be kept; call again: " + err.Error()}
	}
	c.handed = state
	return nil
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
	ctx, scope = context.WithoutCancel(ctx), w.shaped(scope, left.Shape)
	r, err := c.attach(ctx, scope, left)
	if err != nil {
		w.Log.Info().Err(err).Msg("a sandbox could not be taken over")
		c.tell(lossNotice("the replica that held it was lost"))
		return nil
	}
	r.settle(scope, witness)
	w.mu.Lock()
	c.main = r
	w.mu.Unlock()
	r.resume(ctx, left)
	if err := r.adoptMirrors(ctx); err != nil {
		// No scope has this shape, so the sandbox is restarted with its files and a clean copy.
		r.mirrors, r.shape = nil, "out of date"
		c.tell("unapplied changes in review mounts were lost with the replica that held them: " + err.Error())
	}
	return r
}

// shaped is the scope with the mounts that a sandbox was made with, which may no longer be the caller's.
func (w *Warden) shaped(scope *Scope, shape string) *Scope {
	then := *scope
	then.Mounts = map[string]Mount{}
	for entry := range strings.FieldsSeq(shape) {
		name, mode := config.SplitMode(entry)
		then.Mounts[name] = Mount{w.Config.Mounts[name], mode}
	}
	return &then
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
	r := &room{cell: c, shape: left.Shape, started: left.Started, origins: left.Origins}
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
	return r, nil
}

// resume thaws a guest that was left frozen, without what a token that no longer stands had started.
func (r *room) resume(ctx context.Context, left *handle) {
	c, w := r.cell, r.cell.warden
	for _, a := range left.Tokens {
		if w.Store.Standing(ctx, a.Subject, a.IssuedAt, LinkIDs(a)) != nil {
			_, _ = r.do(ctx, wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopRevoked}})
			continue
		}
		w.mu.Lock()
		c.keep(a)
		w.mu.Unlock()
	}
	// The last holder has charged for the time used so far.
	if reply, err := r.do(ctx, wire.Request{Op: wire.OpUsage}); err == nil && reply.Usage != nil {
		r.cpu.Store(int64(reply.Usage.CPU))
	}
	_, _ = r.do(ctx, wire.Request{Op: wire.OpThaw})
}

// adoptMirrors makes this replica's review copies like the sandbox's own. That is safe only while the host's
// folder is as it was when the sandbox began: otherwise the user's edits would pass for the agent's undoing them.
func (r *room) adoptMirrors(ctx context.Context) error {
	for _, mount := range r.plan.spec.Mounts {
		if !mount.Writable || mount.Claim != "" {
			continue
		}
		root, err := os.OpenRoot(mount.Source)
		if err != nil {
			return err
		}
		m := &mirror{Mount: mount}
		_, m.agreed, err = m.scan(root)
		if root.Close(); err != nil {
			return err
		}
		if digest(fmt.Sprint(m.agreed)) != r.origins[m.Target] {
			return errors.New("the folder behind " + m.Target + " has changed since the sandbox began")
		}
		r.mirrors = append(r.mirrors, m)
	}
	return r.pull(ctx)
}

// removeUnlessTaken does not take a guest's word that another server has it: only the lease can say so.
func (r *room) removeUnlessTaken() {
	c, w := r.cell, r.cell.warden
	select {
	case <-r.box.Ended():
	case <-w.ctx.Done():
		return
	}
	if w.address.Load() != nil && r.job.Load() == nil {
		leases, err := w.Store.Leases(w.ctx)
		for _, held := range leases {
			if held.Key == leaseKey(c.key) && held.Server != w.Server {
				return
			}
		}
		if err != nil {
			return
		}
	}
	r.box.Remove()
}
