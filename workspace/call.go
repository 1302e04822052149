package workspace

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Witness is the gate's side of a call. It hears of what the call's code does, also after the call's reply.
type Witness interface {
	egress.Judge
	Tripwire(kind, detail string)
	JobEnded(id string, job *wire.Job, err error)
	// LateEffects records the doing of processes that outlasted their job.
	LateEffects(id string, effects wire.Effects)
	// Lifecycle records that the sandbox was frozen, killed or ended.
	Lifecycle(what string)
}

// Terms are what the gate has settled for a call that it allows.
type Terms struct {
	Witness Witness
	// Withheld is set when nothing of the workspace's data may be stored.
	Withheld bool
	// Withholds tells the same for other labels than those that the call was judged with.
	Withholds func(labels []string) bool
	Judged    []string
	// Once is set for a caller that makes one call and goes, and has no use for news of other work.
	Once bool
}

// Call is one call's use of a workspace: Open, then Begin and Finish if it is allowed, then Close. A sandbox starts
// only if the call needs one.
type Call struct {
	Caller
	Terms
	Scope *Scope
	Name  string

	workspace   *Workspace
	sandbox     *liveSandbox // the one that it used
	began       time.Time
	checked     bool // its changes have been brought to the host and measured
	reportedEnd bool // its result says that its sandbox ended
	cpu         atomic.Int64
}

// ID is the workspace's.
func (c *Call) ID() string { return c.workspace.id() }

// Labels are the workspace's, with those that this call's mounts add.
func (c *Call) Labels() []string {
	w := c.workspace
	labels := union(w.currentLabels(), c.Scope.Labels())
	if left := w.manager.leases.inherited(w.key); left != nil {
		return union(labels, left.Labels)
	}
	return labels
}

// CPU is the time that the call's job has been charged for.
func (c *Call) CPU() time.Duration { return time.Duration(c.cpu.Load()) }

// Box is the sandbox that the call used, or nil.
func (c *Call) Box() *sandbox.Box {
	if c.sandbox == nil {
		return nil
	}
	return c.sandbox.box
}

// Begin thaws the workspace for an allowed call.
func (c *Call) Begin(terms Terms) {
	w := c.workspace
	c.Terms, c.began = terms, time.Now()
	w.addLabels(c.Scope.Labels())
	if !c.Withheld {
		w.folder.Touch(c.began)
	}
	w.mu.Lock()
	w.count++
	w.lastUsed, w.last = c.began, c
	w.tokens.add(c.Authority)
	first, wasFrozen := w.count == 1, w.state == frozen
	if wasFrozen {
		w.state = running
	}
	if first && w.state != closed {
		w.manager.workers.Go(w.supervise)
	}
	w.mu.Unlock()
	if wasFrozen {
		w.signalling.Lock()
		defer w.signalling.Unlock()
		w.broadcast(wire.Request{Op: wire.OpThaw})
	}
	if first {
		c.introduce()
	}
}

// Finish returns what the caller has yet to be told. An error means that the call's changes may not last.
func (c *Call) Finish(ctx context.Context) ([]string, error) {
	w := c.workspace
	_, err := c.check(context.WithoutCancel(ctx))
	w.mu.Lock()
	defer w.mu.Unlock()
	notices := w.notices
	w.notices, w.lastUsed = nil, time.Now()
	return notices, err
}

// Close ends the call's hold on the workspace. Its jobs go on.
func (c *Call) Close() {
	w := c.workspace
	w.mu.Lock()
	w.calls--
	w.mu.Unlock()
	w.closeIf("", func() bool { return w.count == 0 && w.calls == 0 })
}

// Token is the one that the call's code acts under: its own, or once that has expired, a renewal.
func (c *Call) Token() *capabilities.Authority {
	if time.Now().Before(c.Authority.Expires) {
		return c.Authority
	}
	w := c.workspace
	w.mu.Lock()
	defer w.mu.Unlock()
	if renewal := w.tokens.latest(); renewal != nil {
		return renewal
	}
	return c.Authority
}

// recheckToken comes just before code runs, since getting a sandbox can take long.
func (c *Call) recheckToken(ctx context.Context) error {
	if time.Now().After(c.Token().Expires) {
		return &Refusal{"the token expired before the sandbox was ready"}
	}
	return c.workspace.manager.Standing(ctx, c.Authority)
}

// watchToken covers code that started just after its token's revocation was dealt with.
func (c *Call) watchToken() {
	c.workspace.mu.Lock()
	defer c.workspace.mu.Unlock()
	c.workspace.tokens.add(c.Authority)
}

// explain words the error of a sandbox that ended under a call, so that the next call need not say it again. It
// also puts the true cause behind a guest's "no space".
func (c *Call) explain(err error) error {
	if _, ok := errors.AsType[exact](err); ok || errors.Is(err, ErrTooLarge) {
		return err
	}
	if gone, ok := errors.AsType[*sandbox.Gone](err); ok && c.sandbox != nil {
		c.sandbox.endReported.Store(true)
		c.reportedEnd = true
		return &sandbox.Gone{Reason: c.sandbox.lossNotice(gone.Reason), Limit: gone.Limit}
	}
	if failure, ok := errors.AsType[*sandbox.Failure](err); ok && failure.Limit == LimitDisk && c.sandbox != nil {
		return &sandbox.Failure{Message: failure.Message, Limit: c.sandbox.causeOfNoSpace()}
	}
	return blameFullDisk(err)
}

// Do sends a file operation to the workspace's sandbox.
func (c *Call) Do(ctx context.Context, op wire.Op, file wire.File, upload io.Reader, download io.Writer) (wire.Reply, error) {
	s, err := c.mainSandbox(ctx)
	if err != nil {
		return wire.Reply{}, err
	}
	var bounded *boundedReader
	if op == wire.OpWrite {
		room, noRoom := s.spaceToWrite(file.Path, int64(len(file.Data)))
		if int64(len(file.Data)) > room {
			return wire.Reply{}, noRoom
		}
		if upload != nil {
			bounded = &boundedReader{upload, room, noRoom}
			upload = bounded
		}
	}
	reply, err := s.fileRequest(ctx, wire.Request{Op: op, File: &file}, upload, download)
	if bounded != nil && bounded.room < 0 {
		return reply, bounded.tooMuch
	}
	return reply, c.explain(err)
}

// Attend readies the sandbox of a wrapped server, and has what its program does put to this call.
func (c *Call) Attend(ctx context.Context) (*sandbox.Box, error) {
	s, err := c.mainSandbox(ctx)
	if err != nil {
		return nil, err
	}
	s.jobs.handTo(c)
	return s.box, nil
}

// Pipe starts a program in the workspace's sandbox, and returns its stdin and stdout.
func (c *Call) Pipe(ctx context.Context, run wire.Run) (net.Conn, error) {
	s, err := c.mainSandbox(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.recheckToken(ctx); err != nil {
		return nil, err
	}
	defer c.watchToken()
	s.jobs.add(run, c)
	conn, err := s.box.Pipe(ctx, run)
	return conn, c.explain(err)
}

// Inspect starts the sandbox if need be, and gives its usage and the hidden paths of each mount.
func (c *Call) Inspect(ctx context.Context) (*wire.Usage, map[string][]string, error) {
	s, err := c.mainSandbox(ctx)
	if err != nil {
		return nil, nil, err
	}
	usage, err := s.usage()
	return usage, s.plan.hidden, c.explain(err)
}

// Fetch makes a request through the proxy, with no sandbox.
func (c *Call) Fetch(
	ctx context.Context,
	method, url string,
	headers map[string]string,
	body []byte,
	limit int64,
) (*egress.Response, error) {
	proxy := c.workspace.manager.Proxy
	_, ca := proxy.Environment(c.Scope.Secrets)
	session := proxy.Session(c.Witness, c.Scope.Secrets, ca)
	defer session.Cut()
	return session.Fetch(ctx, method, url, withPlaceholders(headers, c.Scope.Secrets), body, limit)
}

// withPlaceholders lets a caller with no sandbox name a secret as $NAME or ${NAME} in a header.
func withPlaceholders(headers map[string]string, secrets []string) map[string]string {
	var pairs []string
	// The longer of two names that start alike must be tried first.
	for _, name := range slices.Backward(slices.Sorted(slices.Values(secrets))) {
		pairs = append(pairs, "${"+name+"}", egress.Placeholder(name), "$"+name, egress.Placeholder(name))
	}
	replacer, filled := strings.NewReplacer(pairs...), map[string]string{}
	for name, value := range headers {
		filled[name] = replacer.Replace(value)
	}
	return filled
}

// Grant gives the token more access, which the gate has seen approved.
func (c *Call) Grant(ctx context.Context, access store.Access) error {
	return c.workspace.manager.Store.GrantAccess(ctx, c.Authority.Owner, access)
}

// Kill ends every process in the workspace's sandboxes, as the guardian does.
func (c *Call) Kill(detail string) {
	c.workspace.broadcast(killRequest(wire.StopGuardian, detail))
}
