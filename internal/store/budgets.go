package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

const rateWindow = time.Minute

// Usage is what a link with a budget has spent, together with all links below it.
type Usage struct {
	Calls       int64
	CPU         time.Duration
	EgressBytes int64
}

// Exhausted is the error for a budget that is used up.
type Exhausted struct {
	What       string // calls, calls_per_minute, cpu_seconds or egress_bytes
	Limit      int64
	RetryAfter time.Duration // 0: never
}

func (e *Exhausted) Error() string {
	next := "it does not refill, so get a new token"
	if e.RetryAfter > 0 {
		next = fmt.Sprintf("retry in %d s", (e.RetryAfter+time.Second-1)/time.Second)
	}
	return fmt.Sprintf("the token's budget is used up (%s: %d); %s", e.What, e.Limit, next)
}

// SpendCall takes one call from every link, or from none and returns *Exhausted.
func (s *Store) SpendCall(ctx context.Context, links []capabilities.Link) error {
	if links = budgeted(links); links == nil {
		return nil
	}
	if s.owed.any(links) {
		if err := s.Charge(ctx, links, 0, 0); err != nil {
			return err
		}
	}
	return s.write(ctx, func(t *tx) error {
		var longest *Exhausted
		for _, link := range links {
			u := t.add(link, Usage{Calls: 1})
			if limit := link.Budget.Calls; limit > 0 && u.Calls > limit {
				return &Exhausted{What: "calls", Limit: limit}
			}
			if err := u.exhausts(link.Budget); err != nil {
				return err
			}
			if wait := t.pace(link, u.Calls, s.now()); wait > 0 && (longest == nil || wait > longest.RetryAfter) {
				longest = &Exhausted{What: "calls_per_minute", Limit: link.Budget.CallsPerMinute, RetryAfter: wait}
			}
		}
		if longest != nil {
			return longest
		}
		return nil
	})
}

// Charge records what was used, even if ctx has ended: cancelling a call must not make it free.
// It returns *Exhausted when a link has no CPU time or bytes left. What can't be written stays
// owed, and the link gets no further call from this process until it has been.
func (s *Store) Charge(ctx context.Context, links []capabilities.Link, cpu time.Duration, egressBytes int64) error {
	if links = budgeted(links); links == nil {
		return nil
	}
	// CPU time can be the guest's word, which must neither refund nor overflow.
	due := s.owed.take(links, Usage{CPU: min(max(cpu, 0), 1<<56), EgressBytes: min(max(egressBytes, 0), 1<<56)})
	var exhausted error
	err := s.write(context.WithoutCancel(ctx), func(t *tx) error {
		for _, link := range links {
			u := t.add(link, due[link.ID])
			if exhausted == nil {
				exhausted = u.exhausts(link.Budget)
			}
		}
		return nil
	})
	if err != nil {
		s.owed.putBack(due)
		s.Failed("charging a token's budget", err)
		return err
	}
	return exhausted
}

// Usage is zero for a link that has no budget or has spent nothing.
func (s *Store) Usage(ctx context.Context, linkID string) (Usage, error) {
	u, err := one(ctx, s.reader, (*Usage).fields, `SELECT calls, cpu, egress FROM budgets WHERE link = $1`, linkID)
	if errors.Is(err, ErrNotFound) {
		return Usage{}, nil
	}
	return u, err
}

func (u *Usage) fields() []any { return []any{&u.Calls, &u.CPU, &u.EgressBytes} }

func (u Usage) exhausts(b capabilities.Budget) error {
	if b.CPUSeconds > 0 && int64(u.CPU/time.Second) >= b.CPUSeconds {
		return &Exhausted{What: "cpu_seconds", Limit: b.CPUSeconds}
	}
	if b.EgressBytes > 0 && u.EgressBytes >= b.EgressBytes {
		return &Exhausted{What: "egress_bytes", Limit: b.EgressBytes}
	}
	return nil
}

// budgeted sorts the links, so that all transactions lock their rows in one order.
func budgeted(links []capabilities.Link) (out []capabilities.Link) {
	for _, link := range links {
		if link.Budget != (capabilities.Budget{}) {
			out = append(out, link)
		}
	}
	slices.SortFunc(out, func(a, b capabilities.Link) int { return strings.Compare(a.ID, b.ID) })
	return out
}

// add locks the link's row and returns its new totals. They stop growing at 2^62, far past any budget.
func (t *tx) add(link capabilities.Link, u Usage) (total Usage) {
	t.get(total.fields(), `INSERT INTO budgets AS b VALUES ($1, $2, $3, $4, $5) ON CONFLICT (link) DO UPDATE SET
		calls = b.calls + excluded.calls,
		cpu = CASE WHEN b.cpu < $6 THEN b.cpu + excluded.cpu ELSE b.cpu END,
		egress = CASE WHEN b.egress < $6 THEN b.egress + excluded.egress ELSE b.egress END,
		expires = CASE WHEN excluded.expires > b.expires THEN excluded.expires ELSE b.expires END
		RETURNING calls, cpu, egress`, link.ID, u.Calls, int64(u.CPU), u.EgressBytes, deadline(link.Expires), int64(1<<62))
	return total
}

// pace notes the link's nth call, or returns how long it is early. The times of the last N calls
// form a ring, so a call's slot holds that of the one N before it: an exact sliding window.
func (t *tx) pace(link capabilities.Link, nth int64, now time.Time) time.Duration {
	if link.Budget.CallsPerMinute <= 0 {
		return 0
	}
	slot := nth % link.Budget.CallsPerMinute
	if t.exec(
		`INSERT INTO recent_calls VALUES ($1, $2, $3) ON CONFLICT (link, slot) DO UPDATE SET at = excluded.at WHERE recent_calls.at <= $4`,
		link.ID,
		slot,
		now.UnixMicro(),
		now.Add(-rateWindow).UnixMicro(),
	) > 0 {
		return 0
	}
	var before time.Time
	t.get([]any{asTime(&before)}, `SELECT at FROM recent_calls WHERE link = $1 AND slot = $2`, link.ID, slot)
	return max(before.Add(rateWindow).Sub(now), time.Microsecond)
}
