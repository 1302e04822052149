package tools

import (
	"context"

	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func restore() *Tool {
	return &Tool{
		Name:  "restore",
		Hints: Hints{Destructive: true, Idempotent: true},
		Description: "Replace the files in /workspace and in review mounts with a checkpoint's, or copy another workspace's on top of them. " +
			"Variables, installed packages and rw mounts stay as they are.",
		Params: []Param{
			{Name: "name", Type: policies.String, pattern: handleName, Doc: "The checkpoint's name."},
			{
				Name:    "workspace",
				Type:    policies.String,
				pattern: handleName,
				Doc:     "In place of name: the id of a workspace that sandbox_info lists.",
			},
		},
		Check: func(args Args, _ *workspace.Scope) error {
			if (args.Text("name") == "") == (args.Text("workspace") == "") {
				return &Error{Invalid, "give either name, for a checkpoint, or workspace; sandbox_info lists both"}
			}
			return nil
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			from := workspace.Source{Checkpoint: c.Args.Text("name"), Workspace: c.Args.Text("workspace")}
			dropped, err := c.Workspace.Restore(ctx, from)
			if from.Workspace != "" {
				return withDropped(
					ok(
						"copied in the files and changes of the workspace "+from.Workspace+", without its home, packages or caches",
					),
					"they went on top of",
					dropped,
				), err
			}
			return withDropped(ok("restored "+from.Checkpoint), "this replaced", dropped), err
		},
	}
}
