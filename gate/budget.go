package gate

import (
	"context"
	"fmt"
)

// spend takes one call from the token's budgets.
func (c *call) spend(ctx context.Context) error {
	if _, err := c.countViolations(ctx); err != nil {
		return fmt.Errorf("an earlier violation of yours can't be written to the state store: %w", err)
	}
	// The call may have waited in the queue since its token was checked.
	if _, err := c.verify(ctx, c.Token); err != nil || c.listing != nil {
		return err
	}
	return c.keepApproval(ctx, c.State.Store.SpendCall(ctx, c.authority.Links))
}
