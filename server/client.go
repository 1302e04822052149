package server

import (
	"context"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"
)

const maxClientName = 128

// client is what an MCP client says of itself. Nothing vouches for it.
type client struct {
	name   string
	canAsk bool // it can put a form to its user
}

// clientOf reads the request's own _meta from revision 2026-07-28 on, and the session's initialize before that.
func clientOf(ctx context.Context) (c client) {
	if info := mcpserver.RequestProtocolInfoFromContext(ctx); info != nil && info.Modern {
		if info.ClientInfo != nil {
			c.name = cleanName(info.ClientInfo.Name)
		}
		c.canAsk = info.ClientCapabilities != nil && hasForms(*info.ClientCapabilities)
		return c
	}
	if s, isOurs := mcpserver.ClientSessionFromContext(ctx).(*session); isOurs {
		if known := s.client.Load(); known != nil {
			return *known
		}
	}
	return c
}

// client reads an initialize request. A part that is malformed counts as absent.
func (e *envelope) client() (c client) {
	var info struct{ Name string }
	if json.Unmarshal(e.Params.ClientInfo, &info) == nil {
		c.name = cleanName(info.Name)
	}
	var capabilities mcp.ClientCapabilities
	c.canAsk = json.Unmarshal(e.Params.Capabilities, &capabilities) == nil && hasForms(capabilities)
	return c
}

func hasForms(capabilities mcp.ClientCapabilities) bool {
	e := capabilities.Elicitation
	return e != nil && (e.Form != nil || e.URL == nil)
}

// cleanName keeps as many of a name's printable characters as fit in maxClientName bytes.
func cleanName(name string) string {
	var clean strings.Builder
	for _, r := range name {
		if r == utf8.RuneError || !unicode.IsPrint(r) {
			continue
		}
		if clean.Len()+utf8.RuneLen(r) > maxClientName {
			break
		}
		clean.WriteRune(r)
	}
	return clean.String()
}
