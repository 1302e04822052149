package gate

import (
	"context"
)

// route notes when another replica holds the call's workspace.
func (c *call) route(ctx context.Context) (err error) {
	// Each replica runs its own processes of other servers.
	if c.tool.Server == "" {
		c.elsewhere, err = c.Workspaces.Holder(ctx, c.caller(), c.input.Sandbox.Name, c.Unreachable)
	}
	return err
}
