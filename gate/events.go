package gate

import (
	"context"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// eventInput is what rules see of something within the call, with the sandbox's labels as they are now.
func (c *call) eventInput(on string) policies.Input {
	input := c.input
	input.On, input.Now = on, time.Now()
	input.Sandbox.Labels = c.work.Labels()
	return input
}

// Tripwire records a violation, and suspends the subject if it was one too many.
func (c *call) Tripwire(kind, detail string) {
	if kind != "ssh" {
		kind = "decoy"
	}
	c.Telemetry.Violated(kind)
	record := c.record("violation")
	record.Rule, record.Reason, record.Status = kind, c.storable(detail), string(tools.Killed)
	c.violations.add(store.CallerOf(c.authority), 1)
	if suspended, err := c.countViolations(context.Background()); err != nil {
		c.Log.Error().Str("call", c.id).Err(err).Msg("counting a violation")
	} else if suspended {
		record.Reason += "; the subject is suspended"
	}
	if c.ledger.worthARecord(c.authority, "violation") {
		c.writeLate(record)
	}
}

// JobEnded records the end of a job that outlasted its call.
func (c *call) JobEnded(id string, job *wire.Job, err error) {
	var result *tools.Result
	if err != nil {
		result = c.failed(context.Background(), err)
	} else {
		result = tools.JobResult(id, job, c.scope.Limits)
	}
	result.Job = id
	c.writeLate(c.resultRecord("job", result))
}

// LateEffects records what a job's leftover processes have done.
func (c *call) LateEffects(id string, effects wire.Effects) {
	result := &tools.Result{Status: tools.OK, Job: id, Reported: &audit.Reported{Effects: tools.Effects(effects)}}
	record := c.resultRecord("job", result)
	record.Status, record.Reason, record.Hosts, record.Refused = "", "by processes that it left running", nil, nil
	if c.ledger.hasRoom(workspace.Tenant(c.authority)) == nil {
		c.writeLate(record)
	}
}

// Lifecycle records what was done to the call's sandbox.
func (c *call) Lifecycle(what string) {
	record := c.record("lifecycle")
	record.Reason, record.Sandbox = what, c.sandboxRecord()
	c.writeLate(record)
}
