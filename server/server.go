// Package server speaks MCP over stdio, Streamable HTTP and SSE, and hands every call to the gate.
//
// mcp-go parses and answers the protocol. Sessions and connections are kept here, because its own are not bound
// to a caller and are not bounded.
package server

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"sync"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"

	"github.com/glovebox-mcp/glovebox/gate"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

const instructions = "Glovebox runs code and file operations in an isolated Linux sandbox. Work under /workspace; the user's folders, if any, " +
	"appear there. Call sandbox_info to see mounts, hosts and limits. Use export_files to hand results to the user."

// Server is safe for concurrent use.
type Server struct {
	gate     *gate.Gate
	config   config.HTTP
	protocol *mcpserver.MCPServer
	peers    *peers
}

// anyTool is the one tool that mcp-go knows. Every call is renamed to it, so that the gate also gets, and
// records, calls to tools that don't exist or aren't granted.
const anyTool = "glovebox.gate"

// exchange is what comes with one message: who sent it, and how to reach them before the answer.
type exchange struct {
	token, transport string
	notify           func(message any) error // nil when mcp-go's own transport carries it
	tool             string
}

type exchangeKey struct{}

func exchangeOf(ctx context.Context) *exchange { return ctx.Value(exchangeKey{}).(*exchange) }

// New makes a server in front of a gate.
func New(g *gate.Gate, version string) *Server {
	s := &Server{gate: g, config: g.Config.HTTP}
	hooks := &mcpserver.Hooks{}
	hooks.AddBeforeCallTool(func(ctx context.Context, _ any, request *mcp.CallToolRequest) {
		exchangeOf(ctx).tool, request.Params.Name = request.Params.Name, anyTool
	})
	hooks.AddAfterListTools(func(ctx context.Context, _ any, _ *mcp.ListToolsRequest, result *mcp.ListToolsResult) {
		result.Tools = s.list(ctx)
	})
	s.protocol = mcpserver.NewMCPServer(
		"glovebox",
		version,
		mcpserver.WithToolCapabilities(false),
		mcpserver.WithInstructions(instructions),
		mcpserver.WithHooks(hooks),
	)
	s.protocol.AddTool(mcp.NewTool(anyTool), s.call)
	return s
}

// requestOf gives the parts of a request that say who is calling.
func requestOf(ctx context.Context) gate.Request {
	e, from := exchangeOf(ctx), clientOf(ctx)
	return gate.Request{Token: e.token, Transport: e.transport, Client: from.name, CanAsk: from.canAsk}
}

func (s *Server) list(ctx context.Context) []mcp.Tool {
	offered, err := s.gate.Tools(ctx, requestOf(ctx))
	if err != nil {
		s.gate.Log.Error().Err(err).Msg("no tools can be offered")
	}
	listed := []mcp.Tool{}
	for _, tool := range offered {
		hints := tool.Hints
		listed = append(
			listed,
			mcp.Tool{
				Name:           tool.Name,
				Description:    tool.Description,
				RawInputSchema: tool.Schema(),
				Annotations: mcp.ToolAnnotation{
					ReadOnlyHint:    &hints.ReadOnly,
					DestructiveHint: &hints.Destructive,
					IdempotentHint:  &hints.Idempotent,
					OpenWorldHint:   &hints.OpenWorld,
				},
			},
		)
	}
	return listed
}

// refusalDelay delays a refusal that has a retry time. A client that ignores the time would otherwise spin, and take
// the processor from other tenants.
const refusalDelay = 250 * time.Millisecond

const questionID = "approval"

var questionSchema = json.RawMessage(`{"type":"object","properties":{"allow":{"type":"boolean","title":"Allow","default":true}}}`)

func (s *Server) call(ctx context.Context, call mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	request := requestOf(ctx)
	request.Tool, request.Arguments, request.Answer = exchangeOf(ctx).tool, call.Params.RawArguments, answerOf(call)
	if meta := call.Params.Meta; meta != nil && meta.ProgressToken != nil {
		var stop func()
		request.Progress, stop = s.progress(ctx, meta.ProgressToken)
		defer stop()
	}
	reply := s.dispatch(ctx, request, func(to *workspace.Replica) (*gate.Reply, error) { return s.peers.call(ctx, to, request) })
	if reply.RetryAfter > 0 {
		time.Sleep(refusalDelay)
	}
	if q := reply.Question; q != nil {
		return mcpserver.NewInputRequestBuilder(q.State).
				Elicit(questionID, mcp.ElicitationParams{Message: q.Message, RequestedSchema: questionSchema}).
				ToolResult(),
			nil
	}
	return resultOf(reply), nil
}

// progress reports until it is stopped. Work that outlasts a call, such as a pull, must not write after its result.
func (s *Server) progress(ctx context.Context, token mcp.ProgressToken) (report func(string), stop func()) {
	var mu sync.Mutex
	count, stopped := 0, false
	report = func(message string) {
		mu.Lock()
		defer mu.Unlock()
		count++
		if !stopped {
			s.notify(ctx, "notifications/progress", map[string]any{"progressToken": token, "progress": count, "message": message})
		}
	}
	return report, func() {
		mu.Lock()
		defer mu.Unlock()
		stopped = true
	}
}

func (s *Server) notify(ctx context.Context, method string, params map[string]any) {
	if notify := exchangeOf(ctx).notify; notify != nil {
		_ = notify(map[string]any{"jsonrpc": mcp.JSONRPC_VERSION, "method": method, "params": params})
	} else {
		_ = s.protocol.SendNotificationToClient(ctx, method, params)
	}
}

// answerOf takes anything but a clear yes for a no.
func answerOf(call mcp.CallToolRequest) *gate.Answer {
	if call.Params.RequestState == "" && len(call.Params.InputResponses) == 0 {
		return nil
	}
	answer := &gate.Answer{State: call.Params.RequestState}
	if result := mcpserver.ElicitationResponse(
		call.Params.InputResponses,
		questionID,
	); result != nil &&
		result.Action == mcp.ElicitationResponseActionAccept {
		content, _ := result.Content.(map[string]any)
		allow, answered := content["allow"]
		answer.Allow = !answered || allow == true
	}
	return answer
}

func resultOf(reply *gate.Reply) *mcp.CallToolResult {
	result := &mcp.CallToolResult{
		Content: []mcp.Content{mcp.NewTextContent(reply.Text)},
		IsError: reply.Status != tools.OK && reply.Status != tools.Running,
	}
	for _, image := range reply.Images {
		result.Content = append(result.Content, mcp.NewImageContent(base64.StdEncoding.EncodeToString(image.Data), image.MIME))
	}
	// A client that finds structured content may show the model only that, and the images would be lost.
	if len(reply.Images) == 0 {
		result.StructuredContent = reply.Structured
	}
	if reply.Receipt != "" {
		result.Meta = &mcp.Meta{AdditionalFields: map[string]any{"glovebox/receipt": reply.Receipt}}
	}
	return result
}
