package tools

import (
	"context"
	"fmt"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
)

func checkpoint() *Tool {
	return &Tool{
		Name:  "checkpoint",
		Hints: Hints{Destructive: true, Idempotent: true},
		Params: []Param{
			{Name: "name", Type: policies.String, Required: true, pattern: handleName, Doc: "The checkpoint's name."},
		},
		Description: "Save the files in /workspace, with the changes and commits in review mounts, in place of any checkpoint of that name. " +
			"Variables, installed packages and other mounts are not saved.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			saved, err := c.Workspace.Checkpoint(ctx, c.Args.Text("name"))
			until := saved.Expires.UTC().Format(time.RFC3339)
			return ok(
				fmt.Sprintf("saved %s as %s, until %s", units.Size(saved.Size), saved.Name, until),
				quiet("bytes", saved.Size),
				quiet("expires", until),
			), err
		},
	}
}
