package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// handle is what a successor needs to take over a guest.
type handle struct {
	ID, Handle, Workspace string
	Shape, Limits         string
	OnDisk                bool
	Labels                []string
	Started               time.Time
	Tokens                []leftToken // those that started the code which runs there
	Origins               map[string]string
}

// leftToken has only what revocation looks at.
type leftToken struct {
	Issuer, Subject, KeyID string
	IssuedAt               time.Time `json:"issued_at"`
	Expires                time.Time
	Links                  []capabilities.Link
}

// leaveHandle keeps the store's handle true. A call must not go on without that, or a successor would run its
// code with no label on its data and no eye on its token. The turn is held.
func (w *Workspace) leaveHandle(ctx context.Context, s *liveSandbox) error {
	m := w.manager
	if m.leases.address.Load() == nil {
		return nil
	}
	if s.mirrors.origins == nil {
		s.mirrors.origins = map[string]string{}
		for _, review := range s.mirrors.reviews {
			s.mirrors.origins[review.Target] = review.Fingerprint()
		}
	}
	left := handle{
		ID:        s.box.ID,
		Handle:    s.box.Handle,
		Workspace: w.id(),
		Shape:     s.shape.mounts,
		Limits:    s.shape.limits,
		OnDisk:    s.shape.onDisk,
		Started:   s.started,
		Origins:   s.mirrors.origins,
	}
	w.mu.Lock()
	state := fmt.Sprint(s.box.ID, w.labels, w.tokens.added)
	left.Labels = w.labels
	if state != w.files.handle {
		for _, a := range w.tokens.all() {
			left.Tokens = append(left.Tokens, leftToken{a.Issuer, a.Subject, a.KeyID, a.IssuedAt, a.Expires, a.Links})
		}
	}
	w.mu.Unlock()
	if state == w.files.handle {
		return nil
	}
	encoded, _ := json.Marshal(left)
	if err := m.Store.SetHandle(ctx, w.key.inStore(), m.Server, string(encoded)); err != nil {
		return &sandbox.Unavailable{Reason: "the sandbox's lease could not be kept; call again: " + err.Error()}
	}
	w.files.handle = state
	return nil
}

// takeOver attaches to the guest that the last holder left, if there is one. The turn is held.
func (c *Call) takeOver(ctx context.Context) *liveSandbox {
	w, m := c.workspace, c.workspace.manager
	if left := m.leases.inherited(w.key); left != nil {
		w.addLabels(left.Labels)
	}
	left := m.leases.takeInherited(w.key)
	if left == nil {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	// What the last holder saved in a home that this replica has too is a state that its guest once had.
	same := left.Workspace == w.id() && w.resumed
	stored := c.storedReviews(left, same)
	s, err := c.attach(ctx, left)
	if err != nil {
		m.Log.Info().Err(err).Msg("a sandbox could not be taken over")
		const reason = "the replica that held it was lost"
		if same {
			w.tell((&liveSandbox{shape: shape{onDisk: left.OnDisk}}).lossNotice(reason))
		} else {
			w.tell(
				"the sandbox ended because " + reason + "; its variables and jobs were lost, and its files, packages and unapplied changes " +
					"stayed in that replica's home as the workspace " + left.Workspace + ", so calls now go to a different one; your checkpoints can be restored",
			)
		}
		return nil
	}
	s.resume(left)
	if err := s.adoptReviews(stored); err != nil {
		s.mirrors.reviews, s.outOfDate = nil, true
		lost := "unapplied changes in review mounts were"
		if same {
			lost = "any changes in review mounts since the last that were saved here were"
		}
		w.tell(lost + " lost with the replica that held them: " + err.Error())
	}
	if _, err := s.pull(ctx); err != nil {
		m.failed("saving the files of a sandbox that was taken over", err)
	}
	return s
}

// storedReviews gives the fingerprint of each review copy as the last holder left it, before it follows the host.
func (c *Call) storedReviews(left *handle, same bool) map[string]string {
	prints, then := map[string]string{}, c.scopeThen(left.Shape)
	for _, name := range then.ReviewMounts() {
		source := view.WorkOf(c.workspace.folder.Review(realPath(then.Mounts[name].Path)))
		if copied := mountMirror(sandbox.Mount{Source: source}); same && copied.Adopt() == nil {
			prints[path.Join(wire.Workspace, name)] = copied.Fingerprint()
		}
	}
	return prints
}

// scopeThen is the scope with the mounts that a sandbox was made with, which may no longer be the caller's.
func (c *Call) scopeThen(mounts string) *Scope {
	then := *c.Scope
	then.Mounts = map[string]Mount{}
	for entry := range strings.FieldsSeq(mounts) {
		name, mode := config.SplitMode(entry)
		then.Mounts[name] = Mount{c.workspace.manager.Config.Mounts[name], mode}
	}
	return &then
}

func (c *Call) attach(ctx context.Context, left *handle) (_ *liveSandbox, err error) {
	w, m := c.workspace, c.workspace.manager
	opened, err := m.openBackend(ctx)
	if err != nil {
		return nil, err
	}
	attacher, can := opened.Backend.(sandbox.Attacher)
	if !can || left.Handle == "" {
		return nil, errors.New("its back end ends a sandbox with its server")
	}
	// Its files are saved here only if they would replace nothing but their own earlier state.
	onDisk := left.OnDisk && c.wantedShape().onDisk && (left.Workspace == w.id() || !m.home.Contents(w.folder.Record()).Files)
	s := &liveSandbox{workspace: w, shape: shape{left.Shape, left.Limits, onDisk}, started: left.Started}
	s.mirrors.origins, s.jobs.heir = left.Origins, c
	if s.plan, err = m.plan(c, c.scopeThen(left.Shape), opened.Describe(), onDisk); err != nil {
		return nil, err
	}
	if onDisk {
		if err := c.keepRecord(true); err != nil {
			return nil, err
		}
		w.files.waitForLast()
		if _, err := w.folder.Clear(s.placed()); err != nil {
			return nil, err
		}
	}
	if err := m.reserve(w.tenant, false); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	instance, err := attacher.Attach(ctx, left.Handle)
	if err == nil {
		s.box, err = sandbox.Connect(ctx, opened.Describe(), left.ID, instance, s.plan.spec, m.Config.Sandbox.Require)
	}
	if err != nil {
		m.unreserve(w.tenant)
		return nil, err
	}
	s.planMirrors()
	if err := s.join(c); err != nil {
		return nil, err
	}
	for _, own := range s.mirrors.own {
		err = errors.Join(err, own.Adopt())
	}
	if err = errors.Join(err, w.makeMain(s)); err != nil {
		s.endReported.Store(true)
		s.end("it could not be taken over")
		return nil, err
	}
	w.files.last = s
	return s, nil
}

// resume thaws a guest that was left frozen, without what a token that is no longer valid had started.
func (s *liveSandbox) resume(left *handle) {
	w, m := s.workspace, s.workspace.manager
	for _, t := range left.Tokens {
		a := &capabilities.Authority{
			Issuer:   t.Issuer,
			Subject:  t.Subject,
			KeyID:    t.KeyID,
			IssuedAt: t.IssuedAt,
			Expires:  t.Expires,
			Links:    t.Links,
		}
		if m.Standing(m.ctx, a) != nil {
			s.order(killRequest(wire.StopRevoked, ""))
			continue
		}
		w.mu.Lock()
		w.tokens.watch(a)
		w.mu.Unlock()
	}
	s.order(wire.Request{Op: wire.OpThaw})
}

// adoptReviews has this replica's review copies follow the sandbox's own. That is safe only while the host's folder
// is as it was when the sandbox began: otherwise the user's edits would pass for the agent's undoing them.
func (s *liveSandbox) adoptReviews(stored map[string]string) error {
	for _, review := range s.mirrors.reviews {
		if err := review.Adopt(); err != nil {
			return err
		}
		if now := review.Fingerprint(); now != s.mirrors.origins[review.Target] && now != stored[review.Target] {
			return errors.New("the folder behind " + review.Target + " has changed since the sandbox began")
		}
	}
	return nil
}

// removeUnlessTaken does not take a guest's word that another server has it: only the lease can say so.
func (s *liveSandbox) removeUnlessTaken() {
	w, m := s.workspace, s.workspace.manager
	select {
	case <-s.box.Ended():
	case <-m.ctx.Done():
		return
	}
	if m.leases.address.Load() != nil && s.freshJob == "" {
		leases, err := m.Store.Leases(m.ctx)
		taken := func(held store.Lease) bool { return held.Key == w.key.inStore() && held.Server != m.Server }
		if err != nil || slices.ContainsFunc(leases, taken) {
			return
		}
	}
	s.box.Remove()
}
