package gate

import (
	"context"

	"github.com/glovebox-mcp/glovebox/policies"
)

// checkPolicy puts the call to the rules, and to a person where they say so.
func (c *call) checkPolicy(ctx context.Context) error {
	if err := c.takeAnswer(ctx); err != nil {
		return err
	}
	decide := c.policy.Decide
	if c.listing != nil {
		// Listing a server's tools runs its code.
		decide = c.policy.DecideStart
	}
	decision := decide(&c.input)
	if decision.Effect == policies.Allow && c.tool.AsksForAccess {
		decision.Effect = policies.Ask
	}
	c.rule = decision.Rule
	return c.obey(ctx, decision, matter{on: "call", key: c.tool.Name + c.argsHash, summary: c.summary, detail: c.detail})
}
