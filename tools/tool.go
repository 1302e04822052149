// Package tools defines each tool: its arguments, and what it asks of a workspace.
//
// A tool runs only after the gate has allowed and recorded its call, sees only the decoded arguments, and
// returns raw text, which the gate sanitizes. It is how Glovebox is put together, not an API for other programs.
package tools

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// Tool is one thing that an agent can call.
type Tool struct {
	Name, Description string
	Params            []Param
	Hints             Hints
	// Route is set for a tool that is an HTTP route, and not offered over MCP.
	Route bool
	// AsksForAccess is set for the tool that asks for hosts and mounts. No policy can spare it an approval.
	AsksForAccess bool
	// Urgent is set for a tool that frees a place, and so must get one when its caller's are all taken.
	Urgent bool
	// ReportsRefusals is set when the tool's own result says why a connection was refused.
	ReportsRefusals bool
	// Summary words a call for whoever approves it, after the caller's name. Without one it is "calls NAME".
	Summary func(Args) string
	// Server names the MCP server that the tool belongs to, whose arguments are passed on as they are.
	Server string
	// Offered reports whether the tool is of any use in a scope. Nil is always.
	Offered func(*workspace.Scope) bool
	// Check refuses decoded arguments that the scope can't serve, before any rule sees them.
	Check func(Args, *workspace.Scope) error
	Run   func(context.Context, *Call) (*Result, error)

	schema json.RawMessage // in place of Params
	shell  func(Args) (string, bool)
	argv   func(Args) []string
}

// Hints are MCP's annotations.
type Hints struct{ ReadOnly, Destructive, Idempotent, OpenWorld bool }

// Call is an allowed call.
type Call struct {
	ID        string
	Began     time.Time
	Args      Args
	Workspace *workspace.Call
	// Decider judges files that are about to leave.
	Decider   Decider
	Sanitizer *sanitize.Sanitizer
	Progress  func(message string)
	// Upload is the body of an upload, and Download is given the file of a download.
	Upload   io.Reader
	Download func(content io.Reader, size int64) error
}

// Decider is the gate, as a tool sees it.
type Decider interface {
	// Decide returns nil only when the files may leave and that is on record. Its error must be passed on.
	Decide(ctx context.Context, event Event) error
}

// Event is a set of files that leave together, by "change" or "export".
type Event struct {
	On    string
	Files []File
	Diff  string
}

// File is one file of an Event.
type File struct {
	audit.File
	Type string
	Mode string // an approval covers it, as it does the content
}

// WorkspaceName names the workspace that a call runs in. A wrapped server has one that no caller can spell, so that
// none can run code beside it.
func (t *Tool) WorkspaceName(args Args) string {
	if t.Server != "" {
		return workspace.ServerPrefix + t.Server
	}
	return args.Text(sandboxParam.Name)
}

// Input is what rules see of a call to this tool.
func (t *Tool) Input(args Args) policies.Input {
	input := policies.Input{On: "call", Tool: t.Name, Args: args}
	if t.shell != nil {
		if line, isShell := t.shell(args); isShell {
			input.Shell = &line
		}
	}
	if t.argv != nil {
		input.Argv = t.argv(args)
	}
	return input
}

// Schema is the tool's input schema.
func (t *Tool) Schema() json.RawMessage {
	if t.schema != nil {
		return t.schema
	}
	properties, required := map[string]any{}, []string{}
	for _, p := range t.Params {
		properties[p.Name] = p.schema()
		if p.Required {
			required = append(required, p.Name)
		}
	}
	schema, _ := json.Marshal(
		map[string]any{"type": "object", "properties": properties, "required": required, "additionalProperties": false},
	)
	return schema
}
