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
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func address(target egress.Target) string {
	return net.JoinHostPort(target.Host, strconv.Itoa(target.Port))
}

// Admit judges a connection or request of the call's code, and records it before it is made.
func (c *call) Admit(ctx context.Context, target egress.Target) (egress.Permit, error) {
	if target.Port == 22 && c.Config.Guardian.KillOnSSH {
		c.work.Kill("a connection to " + address(target))
		c.Tripwire("ssh", "a connection to "+address(target))
		return nil, errors.New("SSH is a tripwire here")
	}
	a := c.work.Token()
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
	return &permit{
		call:      c,
		authority: a,
		target:    target,
		borrowed:  !hostname.Matches(granted.Hosts, target.Host, target.Port),
	}, nil
}

func (c *call) judge(ctx context.Context, a *capabilities.Authority, target egress.Target, record *audit.Record) error {
	deny := func(format string, arguments ...any) error {
		return &refusal{status: tools.Denied, rule: "token", message: fmt.Sprintf(format, arguments...)}
	}
	if time.Now().After(a.Expires) {
		return deny("the token has expired")
	}
	if err := c.standing(ctx, a); err != nil {
		return deny("%v", err)
	}
	scope, err := c.scopeOf(ctx, a)
	if err != nil {
		return err
	}
	if c.scope.Server != nil {
		scope = scope.ForServer(*c.scope.Server, nil)
	}
	input, policy := c.eventInput("egress"), c.Gate.policy.Current()
	input.Egress = &policies.Egress{
		Host:    target.Host,
		Port:    int64(target.Port),
		Method:  target.Method,
		Path:    target.Path,
		Visible: target.Visible,
	}
	if input.Usage, err = c.usage(ctx); err != nil {
		return err
	}
	decision := policy.Decide(&input)
	asking := c.set.AccessTool().Name
	switch allowed := hostname.Matches(scope.Hosts, target.Host, target.Port); {
	case hostname.MatchesName(c.Config.Network.Block, target.Host):
		return deny("it is on the operator's blocklist")
	case !allowed && target.Port == 22:
		return deny("SSH is not allowed; use the HTTPS address")
	case !allowed && decision.Effect != policies.Deny && a.Grant.AllowsTool(asking) && hostname.Matches(scope.AskableHosts, target.Host, target.Port):
		return deny("it is not among your hosts; ask for it with %s, hosts [%q]", asking, address(target))
	case !allowed:
		return deny(
			"it is not among your hosts, and can't be asked for; the operator can add it to network.allow and to your token",
		)
	}
	record.Rule, record.Policy = decision.Rule, policy.Hash()
	request := strings.TrimSpace(target.Method + " " + address(target) + target.Path)
	if err := c.obey(ctx, decision, matter{
		on:      "egress",
		key:     request,
		summary: func() string { return fmt.Sprintf("%s connects: %.300s", a.Subject, request) },
		detail:  func() string { return "" },
	}); err != nil {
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
	c.refuseEgress(
		target,
		c.egressRecord(egress.Transfer{Target: target}),
		&refusal{status: tools.Denied, rule: "proxy", message: why},
	)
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
	record.Egress = &audit.Egress{
		Host:     c.storable(t.Host),
		Port:     t.Port,
		Address:  t.Address,
		Method:   c.storable(t.Method),
		Path:     c.storable(t.Path),
		Sent:     t.Sent,
		Received: t.Received,
		Secrets:  t.Secrets,
	}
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
		if scope, lapsed = p.call.scopeOf(
			context.Background(),
			p.authority,
		); lapsed == nil &&
			!hostname.Matches(scope.Hosts, p.target.Host, p.target.Port) {
			lapsed = errors.New("your access to it has expired; ask again with " + p.call.set.AccessTool().Name)
		}
	}
	return errors.Join(p.call.State.Store.Charge(context.Background(), p.authority.Links, 0, bytes), lapsed)
}

func (p *permit) Done(t egress.Transfer) {
	c := p.call
	record := c.egressRecord(t)
	if t.Refused != "" {
		c.mu.Lock()
		c.hosts = slices.DeleteFunc(
			c.hosts,
			func(host string) bool { return host == address(t.Target) && t.Sent+t.Received == 0 },
		)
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
