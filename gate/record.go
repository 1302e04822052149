package gate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// longestRecorded bounds one argument in a record; its hash covers all of it.
const longestRecorded = 64 << 10

func (c *call) record(kind string) *audit.Record {
	record := &audit.Record{Type: kind, Call: c.id, Tool: c.toolName()}
	if a := c.authority; a != nil {
		record.Caller = &audit.Caller{Issuer: a.Issuer, Subject: a.Subject, Owner: a.Owner}
	}
	return record
}

func (c *call) toolName() string {
	if c.tool != nil && c.tool.Server == "" {
		return c.tool.Name
	}
	return c.storable(fmt.Sprintf("%.100s", c.Tool))
}

// storable makes text that came from the caller or its code fit for a record.
func (c *call) storable(text string) string {
	const longest = 2 << 10
	if c.withheld && text != "" {
		return "sha256:" + hash([]byte(text))
	}
	return c.sanitizer.Excerpt(text, 0, min(len(text), longest), false, nil)
}

// quoting is storable for a message that may quote an argument.
func (c *call) quoting(message string) string {
	if c.Config.Audit.Arguments == "hash" && message != "" {
		return "sha256:" + hash([]byte(message))
	}
	return c.storable(message)
}

func (c *call) storables(texts []string) []string {
	var stored []string
	for _, text := range texts {
		stored = append(stored, c.storable(text))
	}
	return stored
}

func (c *call) write(record *audit.Record, how func(*audit.Record) (audit.Position, error)) (audit.Position, error) {
	position, err := how(record)
	if c.authority != nil {
		c.ledger.charge(workspace.Tenant(c.authority), position.Bytes)
	}
	return position, err
}

// writeLate records what has already happened, and so can't be refused.
func (c *call) writeLate(record *audit.Record) {
	if _, err := c.write(record, c.State.Log.Append); err != nil {
		c.Log.Error().Str("call", c.id).Str("record", record.Type).Err(err).Msg("a record was lost")
	}
}

func (c *call) describeRefusal(record *audit.Record, r *refusal) {
	record.Effect, record.Status, record.Rule, record.Reason = string(
		policies.Deny,
	), string(
		r.status,
	), r.rule, c.storable(
		r.message,
	)
	if r.rule == "decode" {
		record.Reason = c.quoting(r.message)
	}
	if r.approval != "" {
		record.Effect, record.Approvals = string(policies.Ask), []audit.Approval{{ID: r.approval}}
	}
}

func (c *call) sandboxRecord() *audit.Sandbox {
	s := c.input.Sandbox
	if s.Name == "" {
		return nil
	}
	record := &audit.Sandbox{Name: c.storable(s.Name), Backend: s.Backend, Labels: s.Labels, Mounts: map[string]string{}}
	if c.work != nil {
		record.Workspace = c.work.ID()
	}
	for _, mount := range s.Mounts {
		record.Mounts[mount.Name] = mount.Mode
	}
	return record
}

func (c *call) recordDecision(ctx context.Context, r *refusal) (err error) {
	_, end := c.Telemetry.Span(ctx, "record")
	defer end()
	record := c.record("decision")
	record.Transport, record.Effect, record.Rule, record.Policy = c.Transport, string(policies.Allow), c.rule, c.policy.Hash()
	record.Approvals, record.Sandbox, record.ArgsHash = c.approvedBy("call"), c.sandboxRecord(), c.argsHash
	if r != nil {
		c.describeRefusal(record, r)
	}
	c.Telemetry.Decided("call", record.Effect)
	if r != nil && !c.ledger.worthARecord(c.authority, r.rule) {
		return nil
	}
	if a := c.authority; a != nil {
		grant := a.Grant
		if len(a.Conditions) > 0 {
			grant.When = "(" + strings.Join(a.Conditions, ") && (") + ")"
		}
		record.Caller.Holders, record.Caller.Links = a.Holders, a.LinkIDs()
		record.Caller.Grant, _ = json.Marshal(grant)
	}
	record.Args, record.ArgsMasked = c.recordedArgs()
	if r != nil && errors.Is(r, ErrUnauthenticated) && c.Tool != "" && c.set.Find(c.Tool) == nil {
		record.Tool = ""
	}
	c.decision, err = c.write(record, c.State.Log.Commit)
	return err
}

func (c *call) recordedArgs() (args json.RawMessage, masked bool) {
	if c.args == nil || c.withheld || c.Config.Audit.Arguments == "hash" {
		return nil, true
	}
	args, _ = json.Marshal(tools.Clean(map[string]any(c.args), func(text string) string {
		shown := visible(text)
		cleaned := c.sanitizer.Excerpt(shown, 0, min(len(shown), longestRecorded), false, nil)
		masked = masked || cleaned != text
		return cleaned
	}))
	if len(args) > 4*longestRecorded {
		return nil, true
	}
	return args, masked
}

func (c *call) resultRecord(kind string, result *tools.Result) *audit.Record {
	record := c.record(kind)
	record.Status, record.Job = string(result.Status), result.Job
	if result.Status != tools.OK && result.Status != tools.Running || result.Cause != "" {
		record.Reason = strings.Trim(c.storable(result.Cause)+": "+c.quoting(result.Message), ": ")
	}
	c.mu.Lock()
	hosts, blocked := slices.Clone(c.hosts), slices.Clone(c.blocked)
	c.mu.Unlock()
	record.Hosts, record.Refused = c.storables(hosts), c.storables(blocked)
	if result.Reported != nil {
		reported := *result.Reported
		if e := reported.Effects; e != nil {
			reported.Effects = &audit.Effects{
				Created: c.storables(e.Created),
				Changed: c.storables(e.Changed),
				Deleted: c.storables(e.Deleted),
				Opened: c.storables(
					e.Opened,
				),
				Programs:   c.storables(e.Programs),
				Refused:    c.storables(e.Refused),
				Incomplete: c.storable(e.Incomplete),
			}
		}
		reported.Limit = c.sanitizer.Text(fmt.Sprintf("%.20s", reported.Limit), nil)
		record.Reported = &reported
	}
	return record
}

func (c *call) recordOutcome(result *tools.Result, reply *Reply) error {
	if result.Reported != nil && result.Reported.Resources != nil {
		result.Reported.Resources.CPUMS = c.work.CPU().Milliseconds()
	}
	record := c.resultRecord("outcome", result)
	record.Status, record.Flags = string(reply.Status), c.flags
	record.DurationMS, record.OutputHash = float64(time.Since(c.began).Microseconds())/1000, reply.hash()
	if box := c.work.Box(); box != nil {
		record.Sandbox = &audit.Sandbox{ID: box.ID, Backend: box.Backend, Image: box.Image}
	}
	if reply.Status == tools.Limit || reply.Status == tools.Timeout {
		c.Telemetry.Violated(string(reply.Status))
	}
	_, err := c.write(record, c.State.Log.Append)
	if err == nil {
		reply.Receipt, err = c.State.Log.Receipt(c.decision, c.id, record.Status, record.OutputHash)
	}
	if keep := c.Config.Audit.KeepOutput; keep > 0 && !c.withheld && err == nil {
		c.State.Store.KeepOutput(c.id, store.CallerOf(c.authority), reply.Text, time.Now().Add(keep.D()))
	}
	return err
}
