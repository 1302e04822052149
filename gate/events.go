package gate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// eventInput is what rules see of something within the call, with the sandbox's labels as they are now.
func (c *call) eventInput(on string) policies.Input {
	input := c.input
	input.On, input.Now = on, time.Now()
	input.Sandbox.Labels = c.Warden.Labels(c.authority.Owner, input.Sandbox.Name, c.scope)
	return input
}

var strictness = map[policies.Effect]int{policies.Allow: 0, policies.Ask: 1, policies.Deny: 3}

// Decide puts each file to the policy, and records the set before any of it leaves.
func (c *call) Decide(ctx context.Context, event tools.Event) error {
	input, policy := c.eventInput(event.On), c.Gate.policy.Current()
	record := c.record(event.On)
	verdict, weight := policies.Decision{Effect: policies.Allow, Rule: "default"}, -1
	var key, list strings.Builder
	for _, file := range event.Files {
		input.File = &policies.File{Path: file.Path, Mount: file.Mount, Kind: file.Kind, Size: file.Size, Type: file.Type, Protected: file.Protected, Flags: file.Flags}
		decision := policy.Decide(&input)
		if decision.Effect == policies.Allow && file.Protected {
			decision = policies.Decision{Effect: policies.Ask, Rule: "protected", Message: "the host may execute this file"}
		}
		strict := strictness[decision.Effect]
		if decision.Operator {
			strict++
		}
		if strict > weight {
			verdict, weight = decision, strict
			verdict.Message = strings.TrimPrefix(strings.TrimSuffix(decision.Message, ".")+": "+file.Path, ": ")
		}
		fmt.Fprintf(&key, "%q %q %s %s %s\n", file.Path, file.Destination, file.Kind, file.SHA256, file.Mode)
		fmt.Fprintf(&list, "%s %q (%s)", file.Kind, file.Path, strings.Join(append([]string{units.Size(file.Size).String()}, file.Flags...), ", "))
		if file.Protected {
			list.WriteString(" MAY BE EXECUTED BY THE HOST")
		}
		list.WriteString("\n")
		file.Path, file.Destination = c.storable(file.Path), c.storable(file.Destination)
		record.Files = append(record.Files, file.File)
	}
	err := c.obey(ctx, verdict, matter{on: event.On, key: key.String(),
		summary: func() string {
			if len(event.Files) == 1 {
				return fmt.Sprintf("%s calls %s for 1 file", c.authority.Subject, c.tool.Name)
			}
			return fmt.Sprintf("%s calls %s for %d files", c.authority.Subject, c.tool.Name, len(event.Files))
		},
		detail: func() string { return list.String() + "\n" + visible(event.Diff) },
	})
	record.Effect, record.Rule, record.Policy, record.Approvals = string(policies.Allow), verdict.Rule, policy.Hash(), c.approvedBy(event.On)
	if err != nil {
		c.describeRefusal(record, asRefusal(err, verdict.Rule))
	}
	c.Telemetry.Decided(event.On, record.Effect)
	_, recordErr := c.write(record, c.State.Log.Commit)
	return errors.Join(recordErr, err)
}

func address(target egress.Target) string {
	return net.JoinHostPort(target.Host, strconv.Itoa(target.Port))
}

// Admit judges a connection or request of the call's code, and records it before it is made.
func (c *call) Admit(ctx context.Context, target egress.Target) (egress.Permit, error) {
	if target.Port == 22 && c.Config.Guardian.KillOnSSH {
		c.visit.Kill("a connection to " + address(target))
		c.Tripwire("ssh", "a connection to "+address(target))
		return nil, errors.New("SSH is a tripwire here")
	}
	a := c.visit.Latest()
	record := c.egressRecord(egress.Transfer{Target: target})
	err := c.judge(ctx, a, target, record)
	if err != nil {
		r := asRefusal(err, "token")
		c.refuseEgress(target, record, r)
		return nil, r
	}
	record.Effect = string(policies.Allow)
	if _, err := c.write(record, c.State.Log.Append); err != nil {
		return nil, errors.New("the connection could not be recorded")
	}
	c.Telemetry.Decided("egress", record.Effect)
	c.note(&c.hosts, address(target))
	granted := workspace.NewScope(c.Config, a.Grant, nil)
	return &permit{call: c, authority: a, target: target, borrowed: !hostname.Matches(granted.Hosts, target.Host, target.Port)}, nil
}

func (c *call) judge(ctx context.Context, a *capabilities.Authority, target egress.Target, record *audit.Record) error {
	deny := func(format string, arguments ...any) error {
		return &refusal{status: tools.Denied, rule: "token", message: fmt.Sprintf(format, arguments...)}
	}
	if time.Now().After(a.Expires) {
		return deny("the token has expired")
	}
	if err := c.State.Store.Standing(ctx, a.Subject, a.IssuedAt, workspace.LinkIDs(a)); err != nil {
		return deny("%v", err)
	}
	scope, err := c.scopeOf(ctx, a)
	if err != nil {
		return err
	}
	if c.scope.Server != nil {
		scope = scope.ForServer(*c.scope.Server)
	}
	input, policy := c.eventInput("egress"), c.Gate.policy.Current()
	input.Egress = &policies.Egress{Host: target.Host, Port: int64(target.Port), Method: target.Method, Path: target.Path, Visible: target.Visible}
	if input.Usage, err = c.usage(ctx); err != nil {
		return err
	}
	decision := policy.Decide(&input)
	switch allowed := hostname.Matches(scope.Hosts, target.Host, target.Port); {
	case hostname.MatchesName(c.Config.Network.Block, target.Host):
		return deny("it is on the operator's blocklist")
	case !allowed && target.Port == 22:
		return deny("SSH is not allowed; use the HTTPS address")
	case !allowed && decision.Effect != policies.Deny && a.Grant.AllowsTool("request_access") && hostname.Matches(scope.AskableHosts, target.Host, target.Port):
		return deny("it is not among your hosts; ask for it with request_access, hosts [%q]", address(target))
	case !allowed:
		return deny("it is not among your hosts, and can't be asked for; the operator can add it to network.allow and to your token")
	}
	record.Rule, record.Policy = decision.Rule, policy.Hash()
	request := strings.TrimSpace(target.Method + " " + address(target) + target.Path)
	if err := c.obey(ctx, decision, matter{on: "egress", key: request,
		summary: func() string { return fmt.Sprintf("%s connects: %.300s", a.Subject, request) }, detail: func() string { return "" }}); err != nil {
		return err
	}
	if decision.Effect == policies.Ask {
		record.Approvals = c.approvedBy("egress")
	}
	if err := c.ledger.hasRoom(workspace.Tenant(a)); err != nil {
		return err
	}
	return c.State.Store.Charge(ctx, a.Links, 0, 0)
}

// Refuse records a connection that the proxy refused by itself.
func (c *call) Refuse(target egress.Target, why string) {
	c.refuseEgress(target, c.egressRecord(egress.Transfer{Target: target}), &refusal{status: tools.Denied, rule: "proxy", message: why})
}

func (c *call) refuseEgress(target egress.Target, record *audit.Record, r *refusal) {
	c.describeRefusal(record, r)
	c.Telemetry.Decided("egress", record.Effect)
	c.Telemetry.Violated("egress")
	c.note(&c.blocked, address(target))
	c.note(&c.hints, fmt.Sprintf("%.300s was refused: %.400s", address(target), r.message))
	if c.ledger.worthARecord(c.authority, "egress") {
		_, _ = c.write(record, c.State.Log.Append)
	}
}

func (c *call) note(list *[]string, item string) {
	const most = 20
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(*list) < most && !slices.Contains(*list, item) {
		*list = append(*list, item)
	}
}

func (c *call) egressRecord(t egress.Transfer) *audit.Record {
	record := c.record("egress")
	record.Egress = &audit.Egress{Host: c.storable(t.Host), Port: t.Port, Address: t.Address, Method: c.storable(t.Method), Path: c.storable(t.Path),
		Sent: t.Sent, Received: t.Received, Secrets: t.Secrets}
	return record
}

// permit is an open connection's tie to its token.
type permit struct {
	call      *call
	authority *capabilities.Authority
	target    egress.Target
	borrowed  bool // the host was approved on request, for a while
}

func (p *permit) Spend(bytes int64) error {
	var lapsed error
	if p.borrowed {
		var scope *workspace.Scope
		if scope, lapsed = p.call.scopeOf(context.Background(), p.authority); lapsed == nil && !hostname.Matches(scope.Hosts, p.target.Host, p.target.Port) {
			lapsed = errors.New("your access to it has expired; ask again with request_access")
		}
	}
	return errors.Join(p.call.State.Store.Charge(context.Background(), p.authority.Links, 0, bytes), lapsed)
}

func (p *permit) Done(t egress.Transfer) {
	c := p.call
	record := c.egressRecord(t)
	if t.Refused != "" {
		c.mu.Lock()
		c.hosts = slices.DeleteFunc(c.hosts, func(host string) bool { return host == address(t.Target) && t.Sent+t.Received == 0 })
		c.mu.Unlock()
		c.refuseEgress(t.Target, record, &refusal{status: tools.Denied, rule: "proxy", message: t.Refused})
		if t.Sent+t.Received == 0 {
			return
		}
		record = c.egressRecord(t)
	}
	record.Status = "closed"
	c.Telemetry.Transferred(t.Sent, t.Received)
	c.writeLate(record)
}

// Tripwire records a violation, and suspends the subject if it was one too many.
func (c *call) Tripwire(kind, detail string) {
	if kind != "ssh" {
		kind = "decoy"
	}
	c.Telemetry.Violated(kind)
	record := c.record("violation")
	record.Rule, record.Reason, record.Status = kind, c.storable(detail), string(tools.Killed)
	suspended, err := c.State.Store.Violation(context.Background(), c.authority.Subject, c.Config.Guardian.SuspendAfter)
	if err != nil {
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

// Lifecycle records what the warden did to the call's sandbox.
func (c *call) Lifecycle(what string) {
	record := c.record("lifecycle")
	record.Reason, record.Sandbox = what, c.sandboxRecord()
	c.writeLate(record)
}
