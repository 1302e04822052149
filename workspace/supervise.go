package workspace

import (
	"cmp"
	"errors"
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
	longestLife = 7 * 24 * time.Hour
)

// supervisor watches one workspace, so that a slow guest holds up nobody else's revocation.
type supervisor struct {
	*Workspace
	blindRounds int // rounds, and not time, so that a machine that slept is not taken for a store that is down
	count       int64
	withdrawn   *capabilities.Authority
	overspent   []func()
	lapsed      []*liveSandbox
}

func (w *Workspace) supervise() {
	v := supervisor{Workspace: w}
	for {
		select {
		case <-time.After(round):
		case <-w.closed:
			return
		case <-w.manager.ctx.Done():
			return
		}
		for range mostTokens {
			do, why := next(v.observe())
			v.act(do, why)
			if do != killAll && do != killOverspent && do != killLapsed {
				break
			}
		}
	}
}

func (v *supervisor) observe() situation {
	m := v.manager
	stored := v.folder.OnDisk()
	v.mu.Lock()
	s := situation{
		state:    v.state,
		calls:    v.calls,
		jobs:     v.jobs,
		unused:   time.Since(v.lastUsed),
		lifetime: longestLife,
		keepOpen: stored && !m.Remote,
	}
	if v.main != nil {
		s.age = time.Since(v.main.started)
	}
	all := v.tokens.all()
	v.count = v.Workspace.count
	v.mu.Unlock()
	if m.Remote {
		s.idleTimeout, s.lifetime = m.Config.Sandbox.IdleTimeout.D(), m.Config.Sandbox.MaxLifetime.D()
	}
	blind := false
	for _, a := range all {
		err := m.Standing(m.ctx, a)
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			s.withdrawn, v.withdrawn = refusal.Reason, a
			return s
		}
		blind = blind || err != nil
	}
	v.blindRounds++
	if !blind {
		v.blindRounds = 0
	}
	s.blind = time.Duration(v.blindRounds) * round
	if s.state == running && !blind {
		s.overspent = v.chargeJobs(slices.ContainsFunc(all, hasBudget))
		s.unusable = v.whyUnusable(all, s.calls == 0 && s.unused > round)
	}
	_, sandboxes := v.live()
	v.lapsed = slices.DeleteFunc(sandboxes, func(s *liveSandbox) bool { return !s.runsWithLapsedMount() })
	s.lapsedMount = len(v.lapsed) > 0
	return s
}

// chargeJobs collects what jobs have used, and reports whether any goes on under a token whose budget is spent.
func (v *supervisor) chargeJobs(budgeted bool) bool {
	v.overspent = nil
	_, all := v.live()
	for _, s := range all {
		if !budgeted && !s.jobs.lingering() {
			continue
		}
		if _, err := s.usage(); err != nil {
			continue
		}
		spent := map[*capabilities.Authority]bool{}
		for id, call := range s.jobs.living() {
			a := call.Token()
			if _, known := spent[a]; !known {
				spent[a] = v.spentBudget(a) != ""
			}
			if spent[a] {
				v.overspent = append(v.overspent, func() {
					s.killJob(id, wire.StopBudget)
					call.Witness.Lifecycle("killed: its job's budget is spent")
				})
			}
		}
	}
	return len(v.overspent) > 0
}

// spentBudget names the budget of CPU time or bytes that a token has run out of, here or elsewhere.
func (w *Workspace) spentBudget(a *capabilities.Authority) string {
	if !hasBudget(a) {
		return ""
	}
	w.mu.Lock()
	known := w.tokens.spent[tokenID(a)]
	w.mu.Unlock()
	if known != "" {
		return known
	}
	return w.charge(a, 0)
}

// whyUnusable is "" while some token lets code run. The call that spent the last of a budget of calls may finish.
func (v *supervisor) whyUnusable(all []*capabilities.Authority, answered bool) string {
	why := ""
	for _, a := range all {
		if time.Now().After(a.Expires) {
			return cmp.Or(why, "its token expired")
		}
		budget := v.spentBudget(a)
		if budget == "" && answered && v.callsSpent(a) {
			budget = "calls"
		}
		if budget == "" {
			return ""
		}
		why = cmp.Or(why, "its budget of "+budget+" is spent")
	}
	if why == "" && answered {
		return "none of its tokens is valid"
	}
	return why
}

func (v *supervisor) callsSpent(a *capabilities.Authority) bool {
	return slices.ContainsFunc(a.Links, func(link capabilities.Link) bool {
		if link.Budget.Calls == 0 {
			return false
		}
		used, err := v.manager.Store.Usage(v.manager.ctx, link.ID)
		return err == nil && used.Calls >= link.Budget.Calls
	})
}

// runsWithLapsedMount reports whether the sandbox shows a mount that was approved only for a while, and may have
// processes.
func (s *liveSandbox) runsWithLapsedMount() bool {
	m, a := s.workspace.manager, s.approvedFor.Load()
	exceeds := func(approved []store.Access) bool {
		scope := NewScope(m.Config, a.Grant, approved)
		return slices.ContainsFunc(strings.Fields(s.shape.mounts), func(shown string) bool {
			name, mode := config.SplitMode(shown)
			mount, has := scope.Mounts[name]
			return !has || mode.Least(mount.Mode) != mode
		})
	}
	if len(a.Grant.Askable) == 0 || s.lapsed.Load() && len(s.jobs.living()) == 0 || !exceeds(nil) {
		return false
	}
	approved, err := m.Store.Accesses(m.ctx, a.Owner)
	return err == nil && exceeds(approved)
}

func (v *supervisor) act(do action, why string) {
	switch do {
	case killAll:
		v.cutConnections()
		v.broadcast(killRequest(wire.StopRevoked, ""))
		v.mu.Lock()
		v.tokens.remove(v.withdrawn)
		v.mu.Unlock()
		v.record("killed: " + why)
	case killOverspent:
		for _, kill := range v.overspent {
			kill()
		}
	case killLapsed:
		for _, s := range v.lapsed {
			s.lapsed.Store(true)
			s.jobs.markKilled()
			s.session.Cut()
			s.order(killRequest(wire.StopLapsed, ""))
		}
		v.record("killed: " + why)
	case freeze:
		v.freeze(why)
	case stopSandboxes:
		v.record("ended: " + why)
		v.stop(why)
	case closeWorkspace:
		main, _ := v.live()
		if v.closeIf(why, func() bool { return v.Workspace.count == v.count && v.calls+v.jobs == 0 }) && main != nil {
			v.record("ended: " + why)
		}
	}
}

// freeze yields to a later call, which may have brought a new token. The next round looks again.
func (v *supervisor) freeze(why string) {
	v.signalling.Lock()
	defer v.signalling.Unlock()
	v.mu.Lock()
	current := v.Workspace.count == v.count && v.state == running
	if current {
		v.state = frozen
	}
	v.mu.Unlock()
	if !current {
		return
	}
	v.cutConnections()
	v.broadcast(wire.Request{Op: wire.OpFreeze})
	v.record("frozen: " + why)
}

func killRequest(reason, detail string) wire.Request {
	return wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: reason, Detail: detail}}
}

// broadcast sends an order to every sandbox, and destroys any that does not take it.
func (w *Workspace) broadcast(request wire.Request) {
	_, all := w.live()
	var sending sync.WaitGroup
	for _, s := range all {
		sending.Go(func() { s.order(request) })
	}
	sending.Wait()
}

func (w *Workspace) cutConnections() {
	_, all := w.live()
	for _, s := range all {
		s.session.Cut()
	}
}
