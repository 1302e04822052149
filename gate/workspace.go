package gate

import (
	"context"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// openWorkspace finds the call's workspace, so that rules see its true labels and back end.
func (c *call) openWorkspace(ctx context.Context) error {
	backend, err := c.Workspaces.Describe(ctx)
	if err != nil {
		return err
	}
	if c.work, err = c.Workspaces.Open(ctx, c.caller(), c.input.Sandbox.Name, c.scope); err != nil {
		return err
	}
	c.input.Sandbox.Backend, c.input.Sandbox.Labels = backend.Name, c.work.Labels()
	c.withheld = c.withheld || c.policy.Withholds(c.input.Sandbox)
	return nil
}

// withholds reports whether the policy would let nothing be stored of the call's workspace, if it had these labels.
func (c *call) withholds(labels []string) bool {
	sandbox := c.input.Sandbox
	sandbox.Labels = labels
	return c.policy.Withholds(sandbox)
}

// anticipateWorkspace describes a workspace before it is opened, for the record of a call that is refused early.
func (c *call) anticipateWorkspace(ctx context.Context, name string) {
	c.input.Sandbox = describe(c.scope, name, c.Workspaces.KnownLabels(c.caller(), name, c.scope))
	if backend, err := c.Workspaces.Describe(ctx); err == nil {
		c.input.Sandbox.Backend = backend.Name
	}
	c.withheld = c.withheld || mayWithhold(c.policy, c.input.Sandbox)
}

func describe(scope *workspace.Scope, name string, labels []string) policies.Sandbox {
	described := policies.Sandbox{Name: name, Labels: labels}
	for _, name := range scope.MountNames() {
		mount := scope.Mounts[name]
		described.Mounts = append(described.Mounts, policies.Mount{Name: name, Mode: string(mount.Mode), Labels: mount.Labels})
	}
	return described
}

// mayWithhold takes a back end that is not known yet to be any of them.
func mayWithhold(policy *policies.Policy, sandbox policies.Sandbox) bool {
	if sandbox.Backend != "" {
		return policy.Withholds(sandbox)
	}
	return slices.ContainsFunc(config.Backends, func(backend string) bool {
		sandbox.Backend = backend
		return policy.Withholds(sandbox)
	})
}
