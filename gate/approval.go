package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
)

// Question is for the client's user. State is unguessable, and answers this one question of this owner once.
type Question struct{ State, Message string }

// Answer is what the user said.
type Answer struct {
	State string
	Allow bool
}

const pendingFor = 15 * time.Minute

// matter is the exact thing that a decision is about.
type matter struct {
	on, key         string
	summary, detail func() string
}

// redeemed is an approval that this call has used up.
type redeemed struct {
	store.Approval
	on string
}

func (c *call) takeAnswer(ctx context.Context) error {
	if c.Answer == nil {
		return nil
	}
	err := c.State.Store.Answer(ctx, c.authority.Owner, c.Answer.State, c.Answer.Allow, "the client's user")
	switch {
	case errors.Is(err, store.ErrNotFound):
		return &refusal{
			status:  tools.Denied,
			rule:    "approval",
			message: "that answer belongs to no open question of yours; make the call again",
		}
	case err == nil && !c.Answer.Allow:
		return &refusal{status: tools.Denied, rule: "approval", message: "the user did not approve this call"}
	}
	return err
}

// obey returns nil if the decision allows, or asks and has been approved. Otherwise it opens the question.
func (c *call) obey(ctx context.Context, decision policies.Decision, m matter) error {
	denial := &refusal{status: tools.Denied, rule: decision.Rule}
	because := "the rule " + decision.Rule
	if decision.Rule == "default" {
		because = "the policy's default, as no rule allows it"
	}
	if decision.Message != "" {
		because += " (" + strings.TrimSuffix(decision.Message, ".") + ")"
	}
	switch decision.Effect {
	case policies.Allow:
		return nil
	case policies.Ask:
	default:
		denial.message = "denied by " + because + "; try another way, or ask the user to change the policy"
		return denial
	}
	key := hash(fmt.Append(nil, m.on, decision.Operator, m.key))
	approval, approved, err := c.State.Store.Redeem(ctx, c.authority.Owner, key)
	c.mu.Lock()
	if approved {
		c.approvals = append(c.approvals, redeemed{approval, m.on})
	}
	earlier := slices.Clone(c.approvals)
	c.mu.Unlock()
	if err != nil || approved {
		return err
	}
	if c.Answer != nil && len(earlier) == 0 && m.on != "egress" {
		denial.rule, denial.message = "approval", "what the user approved is not what this call does now; make the call again"
		return denial
	}
	summary, detail := c.sanitizer.Text(m.summary(), nil), c.sanitizer.Text(m.detail(), nil)
	asked := store.Approval{
		Owner:    c.authority.Owner,
		Subject:  c.authority.Subject,
		Key:      key,
		Tool:     c.tool.Name,
		Rule:     decision.Rule,
		Summary:  summary,
		Detail:   detail,
		Operator: decision.Operator,
	}
	if c.withheld {
		asked.Summary, asked.Detail = m.on+" by "+c.tool.Name+", of which the policy lets nothing be stored", "Its hash is "+key
	}
	approval, secret, err := c.State.Store.Ask(ctx, asked, pendingFor)
	if err != nil {
		return err
	}
	if approval.State == "denied" {
		denial.rule, denial.message = "approval", "this was put to "+cmp.Or(approval.By, "a person")+", who did not approve it"
		return denial
	}
	denial.approval = approval.ID
	denial.message = fmt.Sprintf(
		"this needs approval, by %s; have the operator run `glovebox approvals allow %s` or use the console, then make the very same call again",
		because,
		approval.ID,
	)
	if m.on == "egress" {
		return denial
	}
	if c.CanAsk && secret != "" {
		c.question = &Question{State: secret, Message: questionText(summary, detail, approval.ID)}
	}
	return errors.Join(denial, c.giveBack(ctx, earlier))
}

func questionText(summary, detail, id string) string {
	const shown = 8 << 10
	if len(detail) > shown {
		detail = strings.ToValidUTF8(
			detail[:shown],
			"",
		) + fmt.Sprintf(
			"\n[%d more bytes. `glovebox console` shows all of approval %s.]",
			len(detail)-shown,
			id,
		)
	}
	return strings.TrimSpace("Allow this? " + summary + "\n\n" + detail)
}

// keepApproval spares a person a second question about a call that is told to come back later.
func (c *call) keepApproval(ctx context.Context, err error) error {
	if err == nil || asRefusal(err, "").retryAfter == 0 {
		return err
	}
	return errors.Join(err, c.giveBack(ctx, c.approvals))
}

// giveBack renews the approval of a call that was stopped and has to be made again.
func (c *call) giveBack(ctx context.Context, used []redeemed) error {
	for _, approval := range used {
		if approval.on != "call" {
			continue
		}
		renewed, _, err := c.State.Store.Ask(ctx, approval.Approval, pendingFor)
		if err == nil {
			_, err = c.State.Store.Decide(ctx, renewed.ID, true, approval.By)
		}
		return err
	}
	return nil
}

func (c *call) approvedBy(on string) []audit.Approval {
	c.mu.Lock()
	defer c.mu.Unlock()
	var approvals []audit.Approval
	for _, approval := range slices.Backward(c.approvals) {
		if approval.on == on {
			return append(approvals, audit.Approval{ID: approval.ID, By: approval.By})
		}
	}
	return approvals
}

func (c *call) summary() string {
	if c.tool.Summary != nil {
		return c.authority.Subject + " " + c.tool.Summary(c.args)
	}
	return c.authority.Subject + " calls " + c.tool.Name
}

// detail lists the arguments. A value's own lines are indented, so that none can pose as another argument.
func (c *call) detail() string {
	var detail strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c.args)) {
		text, isText := c.args[name].(string)
		if !isText {
			encoded, _ := json.Marshal(c.args[name])
			text = string(encoded)
		}
		if !slices.Contains([]string{"", "false", "[]", "{}"}, text) {
			fmt.Fprintf(
				&detail,
				"%s: %s\n",
				strings.ReplaceAll(name, "\n", " "),
				strings.ReplaceAll(visible(text), "\n", "\n    "),
			)
		}
	}
	const kept = 256 << 10
	if detail.Len() > kept {
		return detail.String()[:kept] + fmt.Sprintf("\n[%d more bytes are not shown.]", detail.Len()-kept)
	}
	return detail.String()
}

// visible keeps text that an escape sequence would hide, for whoever approves or audits it.
var visible = strings.NewReplacer(
	"\x1b",
	"␛",
	"\u009b",
	"␛[",
	"\u009d",
	"␛]",
	"\u0090",
	"␛P",
	"\u009e",
	"␛^",
	"\u009f",
	"␛_",
	"\u0098",
	"␛X",
).Replace
