package gate

import (
	"context"
	"sync"

	"github.com/glovebox-mcp/glovebox/internal/store"
)

// violations are those that the store has yet to count. One may be what suspends its caller, who therefore gets no
// further call until it has been counted.
type violations struct {
	mu       sync.Mutex
	byCaller map[store.Caller]int
}

func (v *violations) add(caller store.Caller, count int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byCaller == nil {
		v.byCaller = map[store.Caller]int{}
	}
	v.byCaller[caller] += count
}

func (v *violations) take(caller store.Caller) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	count := v.byCaller[caller]
	delete(v.byCaller, caller)
	return count
}

func (c *call) countViolations(ctx context.Context) (suspended bool, err error) {
	caller := store.CallerOf(c.authority)
	for left := c.violations.take(caller); left > 0; left-- {
		if suspended, err = c.State.Store.Violation(ctx, caller, c.Config.Guardian.SuspendAfter); err != nil {
			c.violations.add(caller, left)
			return false, err
		}
	}
	return suspended, nil
}
