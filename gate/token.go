package gate

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// ErrUnauthenticated marks a token that is missing, bad, expired or revoked.
var ErrUnauthenticated = errors.New("the token was refused")

// verify gives a token's authority even when it is no longer valid, so that the refusal can say whose it was.
func (g *Gate) verify(ctx context.Context, token string) (*capabilities.Authority, error) {
	var a *capabilities.Authority
	var err error
	switch {
	case token == "":
		err = errors.New("there is none; `glovebox token mint` makes one")
	case g.provider != nil && !capabilities.IsCapability(token):
		a, err = g.provider.Verify(ctx, token)
	default:
		a, err = g.verifier.Verify(token)
	}
	if err == nil {
		if err = g.State.Store.Standing(ctx, a); err != nil && !withdrawn(err) {
			return a, err
		}
	}
	if err != nil {
		return a, &refusal{
			status:  tools.Denied,
			rule:    "token",
			message: ErrUnauthenticated.Error() + ": " + err.Error(),
			cause:   errors.Join(ErrUnauthenticated, err),
		}
	}
	return a, nil
}

func withdrawn(err error) bool {
	return errors.Is(err, store.ErrRevoked) || errors.Is(err, store.ErrSuspended)
}

// standing checks again a token that was verified earlier, for code that still runs under it.
func (g *Gate) standing(ctx context.Context, a *capabilities.Authority) error {
	if a.KeyID != "" && !g.verifier.Trusts(a) {
		return &workspace.Refusal{Reason: "the key that signed the token was withdrawn; get a new token"}
	}
	err := g.State.Store.Standing(ctx, a)
	if withdrawn(err) {
		return &workspace.Refusal{Reason: err.Error()}
	}
	return err
}

// Authenticate checks a token for a request that is not a call, and records a refusal as it would a call's.
func (g *Gate) Authenticate(ctx context.Context, token, transport string) (*capabilities.Authority, error) {
	a, err := g.verify(ctx, token)
	if err != nil {
		c := &call{Gate: g, Request: Request{Transport: transport}, authority: a, policy: g.policy.Current()}
		_ = c.recordDecision(ctx, asRefusal(err, "token"))
		return nil, err
	}
	return a, nil
}

func (c *call) authenticate(ctx context.Context) error {
	var err error
	if c.authority, err = c.verify(ctx, c.Token); err != nil {
		return err
	}
	if c.scope, err = c.scopeOf(ctx, c.authority); err != nil {
		return err
	}
	if last := len(c.authority.Links) - 1; c.readsUsage() && c.authority.Links[last].Budget == (capabilities.Budget{}) {
		// Only a link with a budget is counted, so this one gets a budget that is never reached.
		counted := *c.authority
		counted.Links = slices.Clone(counted.Links)
		counted.Links[last].Budget = capabilities.Budget{Calls: math.MaxInt32, CPUSeconds: math.MaxInt32, EgressBytes: 1 << 60}
		c.authority = &counted
	}
	return nil
}

func (c *call) caller() workspace.Caller {
	return workspace.Caller{Authority: c.authority, SelfSigned: c.own.signed(c.authority), Client: c.Client}
}

func (c *call) readsUsage() bool {
	return c.policy.ReadsUsage() || slices.ContainsFunc(c.authority.Conditions, c.conditions.ReadsUsage)
}

func (g *Gate) scopeOf(ctx context.Context, a *capabilities.Authority) (*workspace.Scope, error) {
	var approved []store.Access
	if len(a.Grant.Askable) > 0 {
		var err error
		if approved, err = g.State.Store.Accesses(ctx, a.Owner); err != nil {
			return nil, err
		}
	}
	return workspace.NewScope(g.Config, a.Grant, approved), nil
}
