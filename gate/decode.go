package gate

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/glovebox-mcp/glovebox/policies"
)

func hash(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// decode checks the arguments, and makes from them what rules will see.
func (c *call) decode(ctx context.Context) error {
	args, err := c.tool.Decode(c.Arguments, c.scope)
	if args != nil {
		encoded, _ := json.Marshal(args)
		c.args, c.argsHash = args, hash(encoded)
	}
	if err != nil {
		return err
	}
	if c.tool.Server != "" {
		c.scope = c.scope.ForServer(c.Config.Servers[c.tool.Server], c.Workspaces.CallerLabels(c.caller()))
	}
	if name := c.tool.WorkspaceName(c.args); name != c.input.Sandbox.Name {
		c.anticipateWorkspace(ctx, name)
	}
	sandbox := c.input.Sandbox
	c.input = c.tool.Input(c.args)
	c.input.Caller = policies.Caller{Issuer: c.authority.Issuer, Subject: c.authority.Subject, Holders: c.authority.Holders}
	c.input.Sandbox, c.input.Now = sandbox, c.began
	c.input.Usage, err = c.usage(ctx)
	return err
}

func (c *call) usage(ctx context.Context) (policies.Usage, error) {
	if !c.readsUsage() {
		return policies.Usage{}, nil
	}
	used, err := c.State.Store.Usage(ctx, c.authority.Links[len(c.authority.Links)-1].ID)
	return policies.Usage{Calls: used.Calls, CPUSeconds: int64(used.CPU.Seconds()), EgressBytes: used.EgressBytes}, err
}
