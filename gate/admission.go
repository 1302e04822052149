package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

const longestQueueing = 15 * time.Second

// admit waits for the call's place.
func (c *call) admit(ctx context.Context) (err error) {
	tenant := workspace.Tenant(c.authority)
	if err = c.ledger.hasRoom(tenant); err == nil {
		c.release, err = c.admission.enter(ctx, tenant, c.tool.Urgent)
		if err == nil && c.admission.crowds(tenant) {
			time.Sleep(backlogPause)
		}
	}
	return c.keepApproval(ctx, err)
}

// admission bounds the calls under way. Callers that wait take turns, so a flood delays only its sender.
type admission struct {
	limits config.Admission

	mu      sync.Mutex
	running map[string]int
	total   int
	queues  map[string][]chan struct{}
	turns   []string // the tenants that wait, next first
	waiting int
	latest  [2]arrival // the last two tenants to come, the later first
}

type arrival struct {
	tenant string
	at     time.Time
}

// A place bounds a tenant's calls but not their CPU time. So while others are calling, a tenant with a backlog
// holds each place idle for this long first.
const backlogPause = 10 * time.Millisecond

// crowds notes that a tenant has a place, and reports whether it has a backlog while another is calling too.
func (a *admission) crowds(tenant string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.latest[0].tenant != tenant {
		a.latest[1] = a.latest[0]
	}
	a.latest[0] = arrival{tenant, time.Now()}
	return len(a.queues[tenant]) > 0 && time.Since(a.latest[1].at) < time.Second
}

func newAdmission(limits config.Admission) *admission {
	return &admission{limits: limits, running: map[string]int{}, queues: map[string][]chan struct{}{}}
}

var errBusy = &refusal{
	status:     tools.Unavailable,
	rule:       "admission",
	retryAfter: time.Second,
	message:    "too many calls are under way; try again in a second",
}

// enter waits for a place. An urgent call may take one more than its caller has.
func (a *admission) enter(ctx context.Context, tenant string, urgent bool) (leave func(), err error) {
	leave = func() { a.leave(tenant) }
	a.mu.Lock()
	if urgent && a.running[tenant] <= a.limits.PerCaller || a.hasPlace(tenant) && len(a.queues[tenant]) == 0 {
		a.take(tenant)
		a.mu.Unlock()
		return leave, nil
	}
	// A caller with nothing waiting always gets in line, so that others' floods can't shut it out.
	if queued := len(a.queues[tenant]); queued >= a.limits.Queue || queued > 0 && a.waiting >= 8*a.limits.Queue {
		a.mu.Unlock()
		return nil, errBusy
	}
	turn := make(chan struct{})
	if len(a.queues[tenant]) == 0 {
		a.turns = append(a.turns, tenant)
	}
	a.queues[tenant], a.waiting = append(a.queues[tenant], turn), a.waiting+1
	a.mu.Unlock()
	timer := time.NewTimer(longestQueueing)
	defer timer.Stop()
	select {
	case <-turn:
		return leave, nil
	case <-ctx.Done():
	case <-timer.C:
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.Index(a.queues[tenant], turn); i >= 0 {
		a.dequeue(tenant, i)
		return nil, errBusy
	}
	return leave, nil
}

func (a *admission) hasPlace(tenant string) bool {
	return a.running[tenant] < a.limits.PerCaller && a.total < a.limits.Max
}

func (a *admission) take(tenant string) {
	a.running[tenant]++
	a.total++
}

func (a *admission) dequeue(tenant string, i int) {
	a.waiting--
	if a.queues[tenant] = slices.Delete(a.queues[tenant], i, i+1); len(a.queues[tenant]) == 0 {
		delete(a.queues, tenant)
		a.turns = slices.DeleteFunc(a.turns, func(other string) bool { return other == tenant })
	}
}

func (a *admission) leave(tenant string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.total--
	a.running[tenant]--
	if a.running[tenant] == 0 {
		delete(a.running, tenant)
	}
	if i := slices.IndexFunc(a.turns, a.hasPlace); i >= 0 {
		next := a.turns[i]
		a.turns = append(slices.Delete(a.turns, i, i+1), next)
		close(a.queues[next][0])
		a.take(next)
		a.dequeue(next, 0)
	}
}
