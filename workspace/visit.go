package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// Claim is an admitted call's right to a cell.
type Claim struct {
	Authority *capabilities.Authority
	Scope     *Scope
	Name      string
	Withheld  bool
	Witness   Witness
}

// Visit is one call's stay in a cell. A sandbox starts only when the call needs one.
type Visit struct {
	Claim
	cell *Cell
	room *room
	// CPU is the time that the call was charged for.
	CPU time.Duration
}

// mostTokens bounds the tokens that a cell remembers for revocation. The oldest is forgotten first.
const mostTokens = 256

// Enter begins a visit, which Leave must end.
func (w *Warden) Enter(claim Claim) *Visit {
	a := claim.Authority
	key := a.Owner + "/" + claim.Name
	w.mu.Lock()
	c := w.cells[key]
	for ; c != nil && c.closed != nil; c = w.cells[key] {
		w.mu.Unlock()
		<-c.closed
		w.mu.Lock()
	}
	if c == nil {
		c = &Cell{warden: w, key: key, name: claim.Name, owner: a.Owner, tenant: Tenant(a), latest: a, seen: time.Now(),
			tokens: map[string]*capabilities.Authority{}, copies: map[string]*view.Copy{}, labels: w.epitaph[key].labels}
		if notice := w.epitaph[key].notice; notice != "" {
			c.notices = []string{notice}
		}
		delete(w.epitaph, key)
		w.cells[key] = c
		defer w.touch()
	}
	c.labels, c.withheld = union(c.labels, claim.Scope.labels()), claim.Withheld
	c.visits, c.calls, c.lastUsed, c.witness = c.visits+1, c.calls+1, time.Now(), claim.Witness
	c.keep(a)
	if !a.Expires.Before(c.latest.Expires) || c.tokens[lastLink(c.latest)] == nil {
		c.latest = a
	}
	frozen := c.frozen
	c.frozen = false
	w.mu.Unlock()
	if frozen {
		c.freezing.Lock()
		defer c.freezing.Unlock()
		c.broadcast(wire.Request{Op: wire.OpThaw})
	}
	return &Visit{Claim: claim, cell: c}
}

// keep has the supervisor watch a token. The warden's lock is held.
func (c *Cell) keep(a *capabilities.Authority) {
	if id := lastLink(a); c.tokens[id] == nil {
		if len(c.tokens) >= mostTokens {
			delete(c.tokens, oldest(c.tokens))
		}
		c.tokens[id] = a
		c.kept++
	}
}

// remember covers code that started just after its token's revocation was dealt with.
func (v *Visit) remember() {
	v.cell.warden.mu.Lock()
	defer v.cell.warden.mu.Unlock()
	v.cell.keep(v.Authority)
}

// stillStands checks the token again, since getting a sandbox can take long.
func (v *Visit) stillStands(ctx context.Context) error {
	a := v.Authority
	if time.Now().After(v.Latest().Expires) {
		return &Refusal{"the token expired before the sandbox was ready"}
	}
	err := v.cell.warden.Store.Standing(ctx, a.Subject, a.IssuedAt, LinkIDs(a))
	if errors.Is(err, store.ErrRevoked) || errors.Is(err, store.ErrSuspended) {
		return &Refusal{err.Error()}
	}
	return err
}

func lastLink(a *capabilities.Authority) string { return a.Links[len(a.Links)-1].ID }

func oldest(tokens map[string]*capabilities.Authority) (id string) {
	for candidate, a := range tokens {
		if id == "" || a.IssuedAt.Before(tokens[id].IssuedAt) {
			id = candidate
		}
	}
	return id
}

func (c *Cell) authority() *capabilities.Authority {
	c.warden.mu.Lock()
	defer c.warden.mu.Unlock()
	return c.latest
}

// Latest is the longest-lasting token that the cell's owner has shown, which its running code acts under.
func (v *Visit) Latest() *capabilities.Authority { return v.cell.authority() }

// Leave ends the visit, and returns what the caller has yet to be told.
func (v *Visit) Leave(ctx context.Context) []string {
	c, w := v.cell, v.cell.warden
	if r := v.room; r != nil && r.box.Gone() == nil && len(r.plan.spec.Mounts) > 0 {
		c.building.Lock()
		_, appeared, _ := r.plan.recheck()
		c.tellAppeared(appeared)
		if err := r.pull(context.WithoutCancel(ctx)); err != nil {
			c.tell("changes in review mounts could not be saved yet: " + err.Error())
		}
		c.building.Unlock()
	}
	if v.Scope.personal() {
		w.measureSoon(c.tenant)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	notices := c.notices
	c.notices, c.visits, c.lastUsed = nil, c.visits-1, time.Now()
	return notices
}

// Box is the sandbox that the visit used, or nil.
func (v *Visit) Box() *sandbox.Box {
	if v.room == nil {
		return nil
	}
	return v.room.box
}

func (v *Visit) main(ctx context.Context) (*room, error) {
	if v.Scope.personal() {
		if err := v.cell.warden.underQuota(v.cell.tenant); err != nil {
			return nil, err
		}
	}
	r, err := v.cell.ensure(ctx, v.Scope, v.Witness)
	if err == nil {
		v.room = r
	}
	return r, v.mourn(err)
}

// mourn words the error of a sandbox that ended under a call, so that the next call need not say it again.
func (v *Visit) mourn(err error) error {
	if gone, ok := errors.AsType[*sandbox.Gone](err); ok {
		if v.room != nil {
			v.room.mourned.Store(true)
		}
		return &sandbox.Gone{Reason: lossNotice(gone.Reason), Limit: gone.Limit}
	}
	return err
}

// Do sends a file operation to the cell's sandbox.
func (v *Visit) Do(ctx context.Context, op wire.Op, file wire.File, upload io.Reader, download io.Writer) (wire.Reply, error) {
	r, err := v.main(ctx)
	if err != nil {
		return wire.Reply{}, err
	}
	var reply wire.Reply
	if request := (wire.Request{Op: op, File: &file}); upload == nil && download == nil {
		reply, err = r.do(ctx, request)
	} else {
		ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
		defer cancel()
		reply, err = r.box.Do(ctx, request, upload, download)
	}
	return reply, v.mourn(err)
}

// Pipe starts a program in the cell's sandbox, and returns its stdin and stdout.
func (v *Visit) Pipe(ctx context.Context, run wire.Run) (net.Conn, error) {
	r, err := v.main(ctx)
	if err != nil {
		return nil, err
	}
	if err := v.stillStands(ctx); err != nil {
		return nil, err
	}
	defer v.remember()
	conn, err := r.box.Pipe(ctx, run)
	return conn, v.mourn(err)
}

// Attend readies the cell's sandbox, and has what its code does put to this call.
func (v *Visit) Attend(ctx context.Context) (*sandbox.Box, error) {
	r, err := v.main(ctx)
	if err != nil {
		return nil, err
	}
	r.witness.Store(&v.Witness)
	return r.box, nil
}

// Inspect starts the sandbox if need be, and gives its usage and the hidden paths of each mount.
func (v *Visit) Inspect(ctx context.Context) (*wire.Usage, map[string][]string, error) {
	r, err := v.main(ctx)
	if err != nil {
		return nil, nil, err
	}
	reply, err := r.do(ctx, wire.Request{Op: wire.OpUsage})
	if err == nil && reply.Usage == nil {
		err = wire.ErrProtocol
	}
	return reply.Usage, r.plan.hidden, v.mourn(err)
}

// Siblings names the owner's live sandboxes.
func (v *Visit) Siblings() []string {
	var names []string
	for _, c := range v.cell.warden.allCells() {
		if main, _ := c.snapshot(); c.owner == v.cell.owner && main != nil {
			names = append(names, c.name)
		}
	}
	slices.Sort(names)
	return names
}

// Fetch makes a request through the proxy, with no sandbox.
func (v *Visit) Fetch(ctx context.Context, method, url string, headers map[string]string, body []byte, limit int64) (*egress.Response, error) {
	proxy := v.cell.warden.Proxy
	_, ca := proxy.Environment(v.Scope.Secrets)
	session := proxy.Session(v.Witness, v.Scope.Secrets, ca)
	defer session.Cut()
	return session.Fetch(ctx, method, url, withPlaceholders(headers, v.Scope.Secrets), body, limit)
}

// Review runs work on a review copy, with the sandbox's changes in it, and shows the sandbox what work changed.
func (v *Visit) Review(ctx context.Context, name string, work func(*view.Copy) error) error {
	c := v.cell
	c.building.Lock()
	defer c.building.Unlock()
	copied, err := c.copyOf(name, v.Scope.Mounts[name])
	if err != nil {
		return err
	}
	main, _ := c.snapshot()
	return main.exchange(ctx, func() error {
		defer func() { c.tell(copied.Notices()...) }()
		return work(copied)
	})
}

// Reset ends the cell's sandboxes and discards the changes in its review copies, which it counts.
func (v *Visit) Reset() (discarded int, err error) {
	c, w := v.cell, v.cell.warden
	c.building.Lock()
	c.takeOver(w.ctx, v.Scope, v.Witness)
	c.building.Unlock()
	_, rooms := c.snapshot()
	for _, r := range rooms {
		r.mourned.Store(true)
		r.box.Close("it was reset")
	}
	c.building.Lock()
	defer c.building.Unlock()
	c.end("")
	for name, mount := range v.Scope.Mounts {
		if mount.Mode != capabilities.Review || v.Withheld {
			continue
		}
		copied, err := c.copyOf(name, mount)
		if _, noRoom := errors.AsType[*Refusal](err); noRoom {
			continue // there is no copy to reset
		} else if err != nil {
			return discarded, err
		}
		w.dropPooled(copied.Work())
		count, err := copied.Reset()
		if discarded += count; err != nil {
			return discarded, fmt.Errorf("resetting the mount %s: %w", name, err)
		}
	}
	if w.underQuota(c.tenant) != nil {
		err = os.RemoveAll(c.privateDir())
		c.tell("your private folders were emptied too, as you were over your storage quota")
		w.measure(c.tenant)
	}
	return discarded, err
}

// Grant gives the owner more access, which the gate has seen approved.
func (v *Visit) Grant(ctx context.Context, access store.Access) error {
	return v.cell.warden.Store.GrantAccess(ctx, v.cell.owner, access)
}

// Kill ends every process in the cell's sandboxes, as the guardian does.
func (v *Visit) Kill(detail string) {
	v.cell.broadcast(wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopGuardian, Detail: detail}})
}
