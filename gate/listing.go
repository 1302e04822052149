package gate

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/tools"
)

// Tools lists what a token and the config allow. Other servers are started for it, through the gate.
func (g *Gate) Tools(ctx context.Context, from Request) ([]*tools.Tool, error) {
	a, err := g.Authenticate(ctx, from.Token, from.Transport)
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
			reply := g.Call(
				ctx,
				Request{Tool: listing.Name, Token: from.Token, Transport: from.Transport, Client: from.Client, listing: listing},
			)
			foreign[i] = reply.tools
			if reply.Status != tools.OK {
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
	return grant.AllowsTool(server+"_any") ||
		slices.ContainsFunc(grant.Tools, func(name string) bool { return strings.HasPrefix(name, server+"_") })
}
