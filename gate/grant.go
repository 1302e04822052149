package gate

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/glovebox-mcp/glovebox/tools"
)

// checkGrant finds the tool, and refuses one that the token does not name.
func (c *call) checkGrant(ctx context.Context) error {
	// What is withheld must be known before anything can go wrong, as an error may quote the arguments.
	c.anticipateWorkspace(ctx, tools.DefaultWorkspace)
	c.tool = cmp.Or(c.listing, c.set.Find(c.Tool))
	if c.tool == nil || c.tool.Route != (c.Upload != nil || c.Download != nil) {
		c.tool = nil
		return &refusal{
			status:  tools.Invalid,
			rule:    "decode",
			message: fmt.Sprintf("there is no tool named %.60q; tools/list shows yours", c.Tool),
		}
	}
	if c.listing == nil && !c.authority.Grant.AllowsTool(c.tool.Name) {
		return &refusal{
			status: tools.Denied,
			rule:   "token",
			message: fmt.Sprintf(
				"your token does not grant %s; it grants: [%s]",
				c.tool.Name,
				strings.Join(c.authority.Grant.Tools, ", "),
			),
		}
	}
	return nil
}
