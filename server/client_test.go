package server

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/gate"
)

func TestCleanName(t *testing.T) {
	for name, want := range map[string]string{
		"":                             "",
		"Visual Studio Code":           "Visual Studio Code",
		"a\nb\x1b[0m\x00\u202ec\xffd":  "ab[0mcd",
		strings.Repeat("x", 1000):      strings.Repeat("x", 128),
		strings.Repeat("x", 127) + "é": strings.Repeat("x", 127),
	} {
		if got := cleanName(name); got != want {
			t.Errorf("%.40q: got %q, want %q", name, got, want)
		}
	}
}

func TestCallsCarryTheClientsName(t *testing.T) {
	const (
		initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"old.\none","version":"1"}}}`
		call       = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"who"}}`
		modernCall = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"who","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",
			"io.modelcontextprotocol/clientCapabilities":{},"io.modelcontextprotocol/clientInfo":{"name":"new\tone","version":"1"}}}}`
	)
	var got gate.Request
	s := &Server{protocol: mcpserver.NewMCPServer("test", "1")}
	s.protocol.AddTool(mcp.NewTool("who"), func(ctx context.Context, _ mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		got = requestOf(ctx)
		return mcp.NewToolResultText(""), nil
	})
	send := func(from *session, message string) {
		e, _ := readEnvelope([]byte(message))
		s.handle(t.Context(), from, &exchange{transport: "test"}, e, []byte(message))
	}
	expect := func(from *session, message, name string, canAsk bool) {
		t.Helper()
		got = gate.Request{}
		send(from, message)
		if got.Transport != "test" || got.Client != name || got.CanAsk != canAsk {
			t.Errorf("got %+v, want client %q", got, name)
		}
	}
	lasting := &session{}
	expect(lasting, call, "", false)
	send(lasting, initialize)
	expect(lasting, call, "old.one", true)
	expect(lasting, modernCall, "newone", false)

	// Over HTTP, only the session's id remembers.
	who := caller{Authority: &capabilities.Authority{Owner: "ann"}}
	e, _ := readEnvelope([]byte(initialize))
	first, next := httptest.NewRecorder(), httptest.NewRequest("POST", "/mcp", nil)
	sessionOf(first, httptest.NewRequest("POST", "/mcp", nil), who, e)
	expect(sessionOf(httptest.NewRecorder(), next, who, &envelope{}), call, "", false)
	next.Header.Set(mcp.HeaderSessionID, first.Header().Get(mcp.HeaderSessionID))
	expect(sessionOf(httptest.NewRecorder(), next, who, &envelope{}), call, "old.one", true)
}
