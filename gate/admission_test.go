package gate

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
)

// line has callers enter one after another, each until it is in or waits.
type line struct {
	*admission
	in      []string
	leaves  []func()
	refused int
}

func (l *line) join(ctx context.Context, urgent bool, tenants ...string) {
	for _, tenant := range tenants {
		go func() {
			leave, err := l.enter(ctx, tenant, urgent)
			l.mu.Lock()
			defer l.mu.Unlock()
			if errors.Is(err, errBusy) {
				l.refused++
			} else {
				l.in, l.leaves = append(l.in, tenant), append(l.leaves, leave)
			}
		}()
		synctest.Wait()
	}
}

// drain lets each call end in turn, and checks that nothing is left behind.
func (l *line) drain(t *testing.T) {
	for i := 0; i < len(l.leaves); i++ {
		l.leaves[i]()
		synctest.Wait()
	}
	if l.total+l.waiting+len(l.running)+len(l.queues)+len(l.turns) != 0 {
		t.Errorf("left behind: %+v", l.admission)
	}
}

func (l *line) expect(t *testing.T, refused int, in ...string) {
	t.Helper()
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refused != refused || !slices.Equal(l.in, in) {
		t.Errorf("admitted %v and refused %d, want %v and %d", l.in, l.refused, in, refused)
	}
}

func inLine(t *testing.T, limits config.Admission, test func(*testing.T, *line)) {
	synctest.Test(t, func(t *testing.T) {
		l := &line{admission: newAdmission(limits)}
		test(t, l)
		l.drain(t)
	})
}

func TestWaitingCallersTakeTurns(t *testing.T) {
	inLine(t, config.Admission{PerCaller: 1, Max: 1, Queue: 3}, func(t *testing.T, l *line) {
		l.join(t.Context(), false, "flood", "flood", "flood", "flood", "flood", "b", "c")
		l.expect(t, 1, "flood")
		l.drain(t)
		l.expect(t, 1, "flood", "flood", "b", "c", "flood", "flood")
		l.leaves = nil
	})
}

func TestAFullCallerDelaysNoOtherAndCanStillStopAJob(t *testing.T) {
	inLine(t, config.Admission{PerCaller: 1, Max: 8, Queue: 3}, func(t *testing.T, l *line) {
		l.join(t.Context(), false, "a", "a", "b")
		l.expect(t, 0, "a", "b")
		l.join(t.Context(), true, "a", "a")
		l.expect(t, 0, "a", "b", "a")
	})
}

func TestWaitingEndsOnCancelOrAfterAWhile(t *testing.T) {
	inLine(t, config.Admission{PerCaller: 1, Max: 1, Queue: 3}, func(t *testing.T, l *line) {
		ctx, cancel := context.WithCancel(t.Context())
		l.join(ctx, false, "a", "b")
		l.join(t.Context(), false, "c")
		cancel()
		l.expect(t, 1, "a")
		time.Sleep(longestQueueing)
		l.expect(t, 2, "a")
	})
}

func TestFloodsCannotShutOutANewCaller(t *testing.T) {
	inLine(t, config.Admission{PerCaller: 1, Max: 1, Queue: 2}, func(t *testing.T, l *line) {
		l.join(t.Context(), false, "first")
		for _, tenant := range "abcdefgh" {
			l.join(t.Context(), false, string(tenant), string(tenant))
		}
		l.join(t.Context(), false, "new")
		l.expect(t, 0, "first")
		l.join(t.Context(), false, "new")
		l.expect(t, 1, "first")
	})
}

func TestOnlyABacklogBesideAnotherTenantIsSlowed(t *testing.T) {
	inLine(t, config.Admission{PerCaller: 1, Max: 8, Queue: 8}, func(t *testing.T, l *line) {
		l.join(t.Context(), false, "flood", "flood")
		if l.crowds("flood") || l.crowds("quiet") || !l.crowds("flood") {
			t.Error("want a pause for the flood alone, and only once another tenant has called")
		}
		time.Sleep(2 * time.Second)
		if l.crowds("flood") {
			t.Error("the flood is still slowed with nobody else there")
		}
	})
}
