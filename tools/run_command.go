package tools

import (
	"context"
	"strings"

	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func runCommand() *Tool {
	return &Tool{
		Name:  "run_command",
		Hints: runHints,
		Description: "Run a shell line in an isolated Linux sandbox, with no terminal. Files last between calls; the shell's own state does not. " +
			"Use a sandbox name of your own for each separate task.",
		Params: []Param{
			{Name: "command", Type: policies.String, Required: true, Doc: "The shell line."},
			{Name: "cwd", Type: policies.String, Default: wire.Workspace, isPath: true, Doc: "The working folder."},
			stdinParam, timeoutParam,
			{Name: "background", Type: policies.Bool, Doc: "Return at once with a job, as for a server."},
			freshParam,
		},
		Check: func(args Args, scope *workspace.Scope) error {
			if strings.TrimSpace(args.Text("command")) == "" {
				return &Error{Invalid, "command is empty"}
			}
			return checkTimeout(args, scope)
		},
		shell: func(args Args) (string, bool) { return args.Text("command"), true },
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			return c.start(ctx, wire.Run{Shell: c.Args.Text("command"), Dir: c.Args.Text("cwd")}, nil)
		},
	}
}
