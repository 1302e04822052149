package gate

import (
	"context"
	"fmt"

	"github.com/glovebox-mcp/glovebox/tools"
)

// checkConditions holds the call to the `when` of each link of its token.
func (c *call) checkConditions(context.Context) error {
	check := c.conditions.Check
	if c.listing != nil {
		check = c.conditions.CheckStart
	}
	for _, condition := range c.authority.Conditions {
		if err := check(condition, &c.input); err != nil {
			return &refusal{
				status:  tools.Denied,
				rule:    "token",
				message: fmt.Sprintf("your token holds only when %.300s: %v", condition, err),
			}
		}
	}
	return nil
}
