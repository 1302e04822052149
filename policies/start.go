package policies

import (
	"slices"
	"strings"
)

// DecideStart judges starting another MCP server to learn its tools, with in.Tool as "NAME_*". No call is known
// yet, so it denies when every call would be denied: by a rule that covers all of the server's tools and reads
// neither `tool` nor `args`, or by the default when no rule could allow one. It never asks.
func (p *Policy) DecideStart(in *Input) Decision {
	bound, scope, err := p.bindings(in)
	if err != nil {
		return Decision{Effect: Deny, Rule: defaultRule, Message: err.Error()}
	}
	possible := p.fallback != Deny
	for _, b := range bound {
		if b.when.dependsOnCall() {
			possible = possible || b.Effect != Deny
			continue
		}
		matched, err := b.when.holds(scope)
		switch {
		case err != nil && b.selects(in.Tool):
			return Decision{Effect: Deny, Rule: b.Rule, Message: p.failure(in, err)}
		case matched && b.Effect != Deny:
			possible = true
		case matched && b.selects(in.Tool):
			return b.Decision
		}
	}
	if !possible {
		return Decision{Effect: Deny, Rule: defaultRule, Message: "no rule of the policy allows a tool of this server"}
	}
	return Decision{Effect: Allow, Rule: "listing"}
}

// CheckStart is Check for the same moment. A condition that reads the call is left until there is one.
func (c *Conditions) CheckStart(expr string, in *Input) error {
	if p := c.get(conditionKey{expr, true}); p.err == nil && p.dependsOnCall() {
		return nil
	}
	return c.Check(expr, in)
}

func (p *program) dependsOnCall() bool {
	return p != nil &&
		slices.ContainsFunc(p.reads, func(name string) bool { return name == "tool" || strings.HasPrefix(name, "args") })
}
