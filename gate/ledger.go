package gate

import (
	"fmt"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

const (
	// In each interval, this many refusals of one caller by one rule get a record each. The rest are counted.
	refusalsRecorded = 30
	refusalInterval  = time.Minute
	quotaPeriod      = 24 * time.Hour
)

// ledger keeps any one caller, and all who have no token, from filling the audit disk.
type ledger struct {
	gate *Gate

	mu       sync.Mutex
	refusals map[refusalKind]int64
	timer    *time.Timer
	bytes    map[string]int64 // by tenant, in this period
	period   time.Time
}

type refusalKind struct{ issuer, subject, rule string }

func newLedger(g *Gate) *ledger {
	return &ledger{gate: g, refusals: map[refusalKind]int64{}, bytes: map[string]int64{}, period: time.Now()}
}

func (l *ledger) charge(tenant string, bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bytes[tenant] += int64(bytes)
}

func (l *ledger) hasRoom(tenant string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.period) > quotaPeriod {
		l.bytes, l.period = map[string]int64{}, time.Now()
	}
	if quota := l.gate.Config.Audit.SubjectQuota; l.bytes[tenant] >= int64(quota) {
		return &refusal{
			status:     tools.Denied,
			rule:       "budget",
			retryAfter: quotaPeriod - time.Since(l.period),
			message: fmt.Sprintf(
				"your calls have made %s of audit records today, which is the most (audit.subject_quota)",
				quota,
			),
		}
	}
	return nil
}

// worthARecord reports whether a refusal is to be written in full. If not, it has been counted.
func (l *ledger) worthARecord(a *capabilities.Authority, rule string) bool {
	kind, overQuota := refusalKind{rule: rule}, false
	if a != nil {
		kind.issuer, kind.subject, overQuota = a.Issuer, a.Subject, l.hasRoom(workspace.Tenant(a)) != nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer == nil {
		l.timer = time.AfterFunc(refusalInterval, l.flush)
	}
	if overQuota {
		l.refusals[kind] = max(l.refusals[kind], refusalsRecorded)
	}
	l.refusals[kind]++
	return l.refusals[kind] <= refusalsRecorded
}

func (l *ledger) flush() {
	l.mu.Lock()
	counts := l.refusals
	if l.timer != nil {
		l.timer.Stop()
	}
	l.refusals, l.timer = map[refusalKind]int64{}, nil
	l.mu.Unlock()
	for kind, count := range counts {
		if count <= refusalsRecorded {
			continue
		}
		record := &audit.Record{Type: "refusals", Rule: kind.rule, Count: count - refusalsRecorded, Status: string(tools.Denied)}
		if kind.subject != "" {
			record.Caller = &audit.Caller{Issuer: kind.issuer, Subject: kind.subject}
		}
		if _, err := l.gate.State.Log.Append(record); err != nil {
			l.gate.Log.Error().Err(err).Int64("count", record.Count).Msg("a count of refusals was lost")
		}
	}
}
