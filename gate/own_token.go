package gate

import (
	"context"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

type ownToken struct {
	mu      sync.Mutex
	token   string
	renewAt time.Time
	ids     sync.Map // of all that this process has signed, so that no minted token can pass for one
}

func (o *ownToken) signed(a *capabilities.Authority) bool {
	_, known := o.ids.Load(a.Links[0].ID)
	return known && len(a.Links) == 1
}

// OwnToken is the token that the server signs for itself, with all that the config offers.
func (g *Gate) OwnToken() (string, error) {
	const lifetime = 30 * 24 * time.Hour
	g.own.mu.Lock()
	defer g.own.mu.Unlock()
	if _, err := g.verifier.Verify(g.own.token); err == nil && time.Now().Before(g.own.renewAt) {
		return g.own.token, nil
	}
	key, err := g.State.TokenKeys.Signer()
	if err != nil {
		return "", err
	}
	token, err := capabilities.Mint(key, capabilities.Claims{
		Issuer:   g.Config.Tokens.Issuer,
		Audience: g.Config.Tokens.Audience,
		Subject:  "local",
		TTL:      lifetime,
		Grant:    g.Config.Offer(),
	})
	if err != nil {
		return "", err
	}
	a, err := g.verifier.Verify(token)
	if err != nil {
		return "", err
	}
	g.own.ids.Store(a.Links[0].ID, true)
	g.own.token, g.own.renewAt = token, time.Now().Add(lifetime/2)
	return token, nil
}

// Prepare starts filling the pool for a token's first call.
func (g *Gate) Prepare(ctx context.Context, token string) error {
	a, err := g.verify(ctx, token)
	if err == nil {
		g.PrepareFor(a.Grant)
	}
	return err
}

// PrepareFor is Prepare for any token with this grant.
func (g *Gate) PrepareFor(grant capabilities.Grant) {
	scope := workspace.NewScope(g.Config, grant, nil)
	g.Workspaces.Prepare(scope, mayWithhold(g.policy.Current(), describe(scope, tools.DefaultWorkspace, scope.Labels())))
}
