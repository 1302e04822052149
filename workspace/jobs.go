package workspace

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// mostJobs bounds what a guest that never reports a job's last process can make the host remember.
const mostJobs = 1024

// jobs ties each job of a sandbox to its call, for as long as any of its processes lives. This is attribution and
// not a wall: jobs share files, which is why only tokens of equal grant share a sandbox.
type jobs struct {
	mu    sync.Mutex
	byID  map[string]*job
	added int
	last  *Call // the last to run code, which hears of what can't be put to any job
	heir  *Call // the one that took the sandbox over from another replica, and with it that replica's jobs
}

type job struct {
	call             *Call
	order            int
	interpreter      string
	finished, killed bool
	leftovers        bool
}

func (j *jobs) add(run wire.Run, c *Call) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.byID == nil {
		j.byID = map[string]*job{}
	}
	j.added++
	j.byID[run.Job], j.last = &job{call: c, order: j.added, interpreter: run.Interpreter}, c
	if len(j.byID) > mostJobs {
		for id, old := range j.byID {
			if old.finished && old.order < j.added-mostJobs/2 {
				delete(j.byID, id)
			}
		}
	}
}

func (j *jobs) change(id string, change func(*job)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if found := j.byID[id]; found != nil {
		change(found)
	}
}

func (j *jobs) remove(id string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.byID, id)
}

// handTo puts every job to one call, as a wrapped server's one program serves each call in turn.
func (j *jobs) handTo(c *Call) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last = c
	for _, each := range j.byID {
		each.call = c
	}
}

func (j *jobs) markKilled() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, each := range j.byID {
		each.killed = true
	}
}

// living gives the call of each job that may have a process.
func (j *jobs) living() map[string]*Call {
	j.mu.Lock()
	defer j.mu.Unlock()
	calls := map[string]*Call{}
	for id, each := range j.byID {
		if !each.killed {
			calls[id] = each.call
		}
	}
	return calls
}

// lingering reports whether a job has left processes behind, whose doings no reply will bring.
func (j *jobs) lingering() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, each := range j.byID {
		if each.leftovers {
			return true
		}
	}
	return false
}

// callOf gives the call behind an event. If that is not known, it gives the last call and false.
func (j *jobs) callOf(event wire.Event) (*Call, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	found := j.byID[event.Job]
	if event.Interpreter != "" && (found == nil || found.finished) {
		// The interpreter has gone on to other calls, which it takes in order.
		for _, each := range j.byID {
			switch {
			case each.interpreter != event.Interpreter:
			case found == nil,
				found.finished && each.order > found.order,
				!each.finished && (found.finished || each.order < found.order):
				found = each
			}
		}
	}
	switch {
	case found != nil:
		return found.call, true
	case j.heir != nil && event.Job != "":
		return j.heir, true
	}
	return j.last, false
}

// judge puts each request on one connection to the call whose code makes it.
type judge struct {
	jobs  *jobs
	event wire.Event
}

func (j judge) Admit(ctx context.Context, target egress.Target) (egress.Permit, error) {
	call, known := j.jobs.callOf(j.event)
	if !known {
		const why = "the process that made the connection has exited or hides, so no call answers for it"
		call.Witness.Refuse(target, why)
		return nil, errors.New(why)
	}
	return call.Witness.Admit(ctx, target)
}

func (j judge) Refuse(target egress.Target, why string) {
	call, _ := j.jobs.callOf(j.event)
	call.Witness.Refuse(target, why)
}

func (s *liveSandbox) serveProxy(event wire.Event, conn net.Conn) {
	s.session.For(judge{&s.jobs, event}).Serve(conn)
}

func (s *liveSandbox) tripped(event wire.Event) {
	call, _ := s.jobs.callOf(event)
	call.Witness.Tripwire(event.Tripwire, event.Detail)
}

// account charges each job's CPU time to its token, and records what its leftovers did under its call.
func (s *liveSandbox) account(usage wire.Usage) {
	s.cpu.Store(int64(usage.CPU))
	s.memory.Store(usage.Memory)
	for _, spent := range usage.Spent {
		call, _ := s.jobs.callOf(wire.Event{Job: spent.Job})
		if spent.CPU > 0 {
			call.cpu.Add(int64(spent.CPU))
			s.workspace.charge(call.Token(), spent.CPU)
		}
		if spent.Late != nil {
			call.Witness.LateEffects(spent.Job, *spent.Late)
		}
		if spent.Over {
			s.jobs.remove(spent.Job)
		}
	}
}

// charge spends a token's CPU time, and names the budget that it has run out of, if any. A charge that can't be
// written stays owed in the store, which refuses the token's calls until it is.
func (w *Workspace) charge(a *capabilities.Authority, cpu time.Duration) string {
	spent, exhausted := errors.AsType[*store.Exhausted](w.manager.Store.Charge(w.manager.ctx, a.Links, cpu, 0))
	if !exhausted {
		return ""
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tokens.markSpent(a, spent.What)
	return spent.What
}

func (s *liveSandbox) killJob(id, reason string) {
	s.jobs.change(id, func(j *job) { j.killed = true })
	s.order(wire.Request{Op: wire.OpKill, Run: &wire.Run{Job: id, Reason: reason}})
}
