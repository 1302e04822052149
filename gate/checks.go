package gate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func hash(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

func (c *call) decode(ctx context.Context) error {
	// What is withheld must be known before anything can go wrong, as an error may quote the arguments.
	c.input.Sandbox = c.describeSandbox(ctx, "default")
	c.withheld = c.policy.Withholds(c.input.Sandbox)
	c.tool = cmp.Or(c.listing, c.set.Find(c.Tool))
	if c.tool == nil || c.tool.Route != (c.Upload != nil || c.Download != nil) {
		c.tool = nil
		return &tools.Error{Status: tools.Invalid, Message: fmt.Sprintf("there is no tool named %.60q; tools/list shows yours", c.Tool)}
	}
	if c.listing == nil && !c.authority.Grant.AllowsTool(c.tool.Name) {
		return &refusal{status: tools.Denied, rule: "token", message: fmt.Sprintf("your token does not grant %s; it grants: [%s]", c.tool.Name, strings.Join(c.authority.Grant.Tools, ", "))}
	}
	args, err := c.tool.Decode(c.Arguments, c.scope)
	if args != nil {
		encoded, _ := json.Marshal(args)
		c.args, c.argsHash = args, hash(encoded)
	}
	if err != nil {
		return err
	}
	name := c.args.Text("sandbox")
	if c.tool.Server != "" {
		// No caller can spell this name, so none can run code beside the server.
		name, c.scope = "server:"+c.tool.Server, c.scope.ForServer(c.Config.Servers[c.tool.Server])
	}
	sandbox := c.input.Sandbox
	if name != sandbox.Name {
		sandbox = c.describeSandbox(ctx, name)
	}
	c.input = c.tool.Input(c.args)
	c.input.Caller = policies.Caller{Issuer: c.authority.Issuer, Subject: c.authority.Subject, Holders: c.authority.Holders}
	c.input.Sandbox, c.input.Now = sandbox, c.began
	c.withheld = c.withheld || c.policy.Withholds(sandbox)
	c.input.Usage, err = c.usage(ctx)
	return err
}

func (c *call) describeSandbox(ctx context.Context, name string) policies.Sandbox {
	// A back end that can't be had fails the run, which says why.
	backend, _ := c.Warden.Describe(ctx)
	described := policies.Sandbox{Name: name, Backend: backend.Name, Labels: c.Warden.Labels(c.authority.Owner, name, c.scope)}
	for _, name := range c.scope.MountNames() {
		mount := c.scope.Mounts[name]
		described.Mounts = append(described.Mounts, policies.Mount{Name: name, Mode: string(mount.Mode), Labels: mount.Labels})
	}
	return described
}

func (c *call) usage(ctx context.Context) (policies.Usage, error) {
	if !c.readsUsage() {
		return policies.Usage{}, nil
	}
	used, err := c.State.Store.Usage(ctx, c.authority.Links[len(c.authority.Links)-1].ID)
	return policies.Usage{Calls: used.Calls, CPUSeconds: int64(used.CPU.Seconds()), EgressBytes: used.EgressBytes}, err
}

// route stops a call whose sandbox another replica holds. That one decides and records it.
func (c *call) route(ctx context.Context) (err error) {
	if c.tool.Server != "" {
		return nil // each replica runs its own processes of other servers
	}
	name := c.input.Sandbox.Name
	if c.elsewhere, err = c.Warden.Holder(ctx, c.authority, name, c.Unreachable); c.elsewhere != nil {
		return errors.New("the sandbox is another replica's")
	}
	// A sandbox that was just taken over brings its labels.
	c.input.Sandbox.Labels = c.Warden.Labels(c.authority.Owner, name, c.scope)
	c.withheld = c.withheld || c.policy.Withholds(c.input.Sandbox)
	return err
}

func (c *call) checkGrant(context.Context) error {
	check := c.conditions.Check
	if c.listing != nil {
		check = c.conditions.CheckStart
	}
	for _, condition := range c.authority.Conditions {
		if err := check(condition, &c.input); err != nil {
			return &refusal{status: tools.Denied, rule: "token", message: fmt.Sprintf("your token holds only when %.300s: %v", condition, err)}
		}
	}
	return nil
}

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
	if decision.Effect == policies.Allow && c.tool.AlwaysAsks {
		decision.Effect = policies.Ask
	}
	c.rule = decision.Rule
	return c.obey(ctx, decision, matter{on: "call", key: c.tool.Name + c.argsHash, summary: c.summary, detail: c.detail})
}

func (c *call) admit(ctx context.Context) (err error) {
	tenant := workspace.Tenant(c.authority)
	if err = c.ledger.hasRoom(tenant); err == nil {
		// A caller whose places are all taken must still be able to free one.
		c.release, err = c.admission.enter(ctx, tenant, c.tool.Name == "stop_job")
		if err == nil && c.admission.crowds(tenant) {
			time.Sleep(backlogPause)
		}
	}
	return c.keepApproval(ctx, err)
}

func (c *call) spend(ctx context.Context) error {
	// The call may have waited in the queue since its token was checked.
	if _, err := c.verify(ctx, c.Token); err != nil || c.listing != nil {
		return err
	}
	return c.keepApproval(ctx, c.State.Store.SpendCall(ctx, c.authority.Links))
}

// Tools lists what a token and the config allow. Other servers are started for it, through the gate.
func (g *Gate) Tools(ctx context.Context, token, transport string) ([]*tools.Tool, error) {
	a, err := g.Authenticate(ctx, token, transport)
	if err != nil {
		return nil, err
	}
	scope, err := g.scopeOf(ctx, a)
	if err != nil {
		return nil, err
	}
	listings := slices.DeleteFunc(g.set.Listings(), func(t *tools.Tool) bool { return !mayUseServer(a.Grant, t.Server) })
	foreign := make([][]*tools.Tool, len(listings))
	var asking sync.WaitGroup
	for i, listing := range listings {
		asking.Go(func() {
			reply := g.Call(ctx, Request{Tool: listing.Name, Token: token, Transport: transport, listing: listing})
			if foreign[i] = reply.tools; reply.Status != tools.OK {
				g.Log.Warn().Str("server", listing.Server).Msg("its tools can't be listed: " + reply.Text)
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(append(g.set.Own(), slices.Concat(foreign...)...), func(t *tools.Tool) bool {
		return t.Route || !a.Grant.AllowsTool(t.Name) || t.Offered != nil && !t.Offered(scope)
	}), nil
}

func mayUseServer(grant capabilities.Grant, server string) bool {
	return grant.AllowsTool(server+"_any") || slices.ContainsFunc(grant.Tools, func(name string) bool { return strings.HasPrefix(name, server+"_") })
}

// Prepare starts filling the pool for a token's first call.
func (g *Gate) Prepare(ctx context.Context, token string) error {
	a, err := g.verify(ctx, token)
	if err == nil {
		g.Warden.Prepare(workspace.NewScope(g.Config, a.Grant, nil))
	}
	return err
}
