package workspace

import (
	"context"
	"fmt"
)

const (
	// listed is pinned in place of a tool once a server's first list is in. No tool can have this name.
	listed = "*"
	// notOffered is what a tool that came later is pinned as, so that the whole of it shows as a change.
	notOffered = "(not offered)"
	mostPins   = 1024
)

// Trusted reports which of another server's tools, given as definitions by name, are as they were in its first
// list or as the operator last accepted them. The rest are kept for the operator to read.
func (c *Call) Trusted(ctx context.Context, server string, offered map[string]string) (map[string]bool, error) {
	store := c.workspace.manager.Store
	pins, err := store.Pins(ctx)
	if err != nil {
		return nil, err
	}
	known, trusted, settled := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, pin := range pins {
		if definition, stillOffered := offered[pin.Tool]; pin.Server == server {
			known[pin.Tool], trusted[pin.Tool] = true, stillOffered && pin.Definition == definition
			settled[pin.Tool] = pin.Proposed == definition || trusted[pin.Tool] && pin.Proposed == ""
		}
	}
	for tool, definition := range offered {
		if settled[tool] || !known[tool] && len(known) > mostPins {
			continue
		}
		if known[listed] && !known[tool] {
			_, err = store.PinTool(ctx, server, tool, notOffered)
		}
		known[tool] = true
		if err == nil {
			trusted[tool], err = store.PinTool(ctx, server, tool, definition)
		}
		if err != nil {
			return nil, fmt.Errorf("pinning the tools of %s: %w", server, err)
		}
	}
	if !known[listed] {
		_, err = store.PinTool(ctx, server, listed, listed)
	}
	return trusted, err
}
