package workspace

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	round = 500 * time.Millisecond
	// longestLife is a sandbox's on stdio. The proxy's certificates are valid for a day more.
	longestLife  = 7 * 24 * time.Hour
	mostEpitaphs = 10000
	// blindFor is how long code may run on while the store can't say whether its token still stands.
	blindFor = 5 * time.Second
)

// touch wakes the supervisor.
func (w *Warden) touch() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// supervise sleeps while there is no cell.
func (w *Warden) supervise() {
	var published publication
	var swept time.Time
	for {
		if len(w.allCells()) == 0 && len(published.rows) == 0 {
			select {
			case <-w.changed:
			case <-w.ctx.Done():
			}
		}
		select {
		case <-time.After(round):
		case <-w.ctx.Done():
			return
		}
		cells := w.allCells()
		for _, c := range cells {
			// One slow guest must not hold up the others' revocations.
			if work := c.due(); work != nil && c.checking.CompareAndSwap(false, true) {
				w.workers.Go(func() {
					defer c.checking.Store(false)
					work()
				})
			}
		}
		w.publish(cells, &published)
		if time.Since(swept) > time.Hour {
			swept = time.Now()
			if err := w.Store.Sweep(w.ctx); err != nil && w.ctx.Err() == nil {
				w.Log.Warn().Err(err).Msg("clearing expired state")
			}
		}
	}
}

// due gives what has to be done about a cell now, if anything.
func (c *Cell) due() func() {
	w, limits := c.warden, c.warden.Config.Sandbox
	w.mu.Lock()
	tokens, latest, main := slices.Collect(maps.Values(c.tokens)), c.latest, c.main
	idle, frozen, empty := c.visits == 0, c.frozen, len(c.rooms) == 0
	unused, calls, answered := time.Since(c.lastUsed), c.calls, c.visits == c.jobs
	w.mu.Unlock()
	life := longestLife
	if w.Remote {
		life = limits.MaxLifetime.D()
	}
	for _, a := range tokens {
		switch err := w.Store.Standing(w.ctx, a.Subject, a.IssuedAt, LinkIDs(a)); {
		case errors.Is(err, store.ErrRevoked), errors.Is(err, store.ErrSuspended):
			return func() { c.kill(a, err) }
		case err == nil:
			c.seen = time.Now()
		case time.Since(c.seen) > blindFor && !frozen && w.ctx.Err() == nil:
			return func() { c.freeze(calls, "the state store does not answer") }
		}
	}
	switch {
	case main != nil && time.Since(main.started) > life:
		return func() { c.ended(fmt.Sprintf("it reached its greatest age of %s", life)) }
	case idle && w.Remote && unused > limits.IdleTimeout.D():
		return func() { c.evict(fmt.Sprintf("it was idle for %s", limits.IdleTimeout)) }
	case idle && empty && unused > time.Minute:
		return func() { c.evict("") }
	case frozen || empty:
		return nil
	case len(tokens) == 0:
		// A call whose sandbox was still starting when its token was revoked has run its code since.
		return func() {
			if c.withdraw(calls); idle {
				c.freeze(calls, "none of its tokens stands")
			}
		}
	case time.Now().After(latest.Expires):
		return func() { c.freeze(calls, "its token expired") }
	case answered && c.holdsLapsedMount(latest):
		return func() {
			c.withdraw(calls)
			c.freeze(calls, "its access to a mount expired")
		}
	case slices.ContainsFunc(latest.Links, func(l capabilities.Link) bool { return l.Budget != capabilities.Budget{} }):
		return func() { c.checkBudget(calls, latest) }
	}
	return nil
}

// holdsLapsedMount reports whether a sandbox still shows a mount that was approved only for a while.
func (c *Cell) holdsLapsedMount(a *capabilities.Authority) bool {
	w := c.warden
	_, rooms := c.snapshot()
	exceeds := func(approved []store.Access) bool {
		scope := NewScope(w.Config, a.Grant, approved)
		return slices.ContainsFunc(rooms, func(r *room) bool {
			return slices.ContainsFunc(strings.Fields(r.shape), func(shown string) bool {
				name, mode := config.SplitMode(shown)
				mount, has := scope.Mounts[name]
				return !has || mode.Least(mount.Mode) != mode
			})
		})
	}
	if len(a.Grant.Askable) == 0 || !exceeds(nil) {
		return false
	}
	approved, err := w.Store.Accesses(w.ctx, c.owner)
	return err == nil && exceeds(approved)
}

// LinkIDs lists a token's links.
func LinkIDs(a *capabilities.Authority) []string {
	ids := make([]string, len(a.Links))
	for i, link := range a.Links {
		ids[i] = link.ID
	}
	return ids
}

func (c *Cell) broadcast(request wire.Request) {
	_, rooms := c.snapshot()
	var sending sync.WaitGroup
	for _, r := range rooms {
		sending.Go(func() {
			if _, err := r.do(c.warden.ctx, request); err != nil && c.warden.ctx.Err() == nil {
				r.box.Close("its guest did not obey")
			}
		})
	}
	sending.Wait()
}

func (c *Cell) record(what string) {
	c.warden.mu.Lock()
	witness := c.witness
	c.warden.mu.Unlock()
	witness.Lifecycle(what)
}

func (c *Cell) cut() {
	_, rooms := c.snapshot()
	for _, r := range rooms {
		r.session.Cut()
	}
}

func (c *Cell) kill(a *capabilities.Authority, why error) {
	c.cut()
	c.broadcast(wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopRevoked}})
	c.warden.mu.Lock()
	delete(c.tokens, lastLink(a))
	c.warden.mu.Unlock()
	c.record("killed: " + why.Error())
}

// withdraw ends the cell's processes, unless a call has come since it had that many.
func (c *Cell) withdraw(calls int64) {
	c.warden.mu.Lock()
	stale := c.calls != calls
	c.warden.mu.Unlock()
	if !stale {
		c.cut()
		c.broadcast(wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopRevoked}})
	}
}

// freeze too yields to a later call, which may have brought a new token. The next round looks again.
func (c *Cell) freeze(calls int64, why string) {
	c.freezing.Lock()
	defer c.freezing.Unlock()
	c.warden.mu.Lock()
	stale := c.calls != calls
	c.frozen = c.frozen || !stale
	c.warden.mu.Unlock()
	if stale {
		return
	}
	c.cut()
	c.broadcast(wire.Request{Op: wire.OpFreeze})
	c.record("frozen: " + why)
}

func (c *Cell) checkBudget(calls int64, a *capabilities.Authority) {
	w := c.warden
	_, rooms := c.snapshot()
	for _, r := range rooms {
		reply, err := r.do(w.ctx, wire.Request{Op: wire.OpUsage})
		if err != nil || reply.Usage == nil {
			continue
		}
		_, err = r.charge(*reply.Usage)
		if spent, ok := errors.AsType[*store.Exhausted](err); ok {
			c.broadcast(wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopBudget}})
			c.freeze(calls, "its budget of "+spent.What+" is spent")
			return
		}
	}
	for _, link := range a.Links {
		if link.Budget.Calls == 0 {
			continue
		}
		// The call that spent the last of the budget may finish.
		w.mu.Lock()
		answered := c.visits == c.jobs && time.Since(c.lastUsed) > round
		w.mu.Unlock()
		if used, err := w.Store.Usage(w.ctx, link.ID); answered && err == nil && used.Calls >= link.Budget.Calls {
			c.freeze(calls, "its budget of calls is spent")
			return
		}
	}
}

func (c *Cell) ended(reason string) {
	c.record("ended: " + reason)
	c.end(reason)
}

// evict forgets an idle cell, but for its labels and the reason.
func (c *Cell) evict(reason string) {
	w := c.warden
	w.mu.Lock()
	if c.visits > 0 {
		w.mu.Unlock()
		return
	}
	// Calls wait at the door until the copies are closed, so that they find them again.
	door := make(chan struct{})
	defer close(door)
	c.closed = door
	hadRoom := c.main != nil
	w.mu.Unlock()
	if hadRoom {
		c.record("ended: " + reason)
	}
	c.close(reason)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.cells, c.key)
	for key := range w.epitaph {
		if len(w.epitaph) < mostEpitaphs {
			break
		}
		delete(w.epitaph, key)
	}
	if len(c.notices) > 0 {
		w.epitaph[c.key] = epitaph{c.notices[len(c.notices)-1], c.labels}
	}
}
