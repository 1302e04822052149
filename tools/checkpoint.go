package tools

import (
	"context"
	"fmt"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
)

var checkpointName = Param{Name: "name", Type: policies.String, Required: true, pattern: handleName, Doc: "The checkpoint's name."}

func checkpoint() *Tool {
	return &Tool{
		Name: "checkpoint", Params: []Param{checkpointName}, Hints: Hints{Destructive: true, Idempotent: true},
		Description: "Save the files in /workspace, with unapplied changes in review mounts, in place of any checkpoint of that name. " +
			"It outlasts the sandbox. Variables and other mounts are not saved.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			saved, err := c.Visit.Checkpoint(ctx, c.Args.Text("name"))
			until := saved.Expires.UTC().Format(time.RFC3339)
			return ok(fmt.Sprintf("saved %s as %s, until %s", units.Size(saved.Size), saved.Name, until), quiet("bytes", saved.Size), quiet("expires", until)), err
		},
	}
}

func restore() *Tool {
	return &Tool{
		Name: "restore", Params: []Param{checkpointName}, Hints: Hints{Destructive: true, Idempotent: true},
		Description: "Replace the files in /workspace and in review mounts with a checkpoint's. Variables and rw mounts stay as they are.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			return ok("restored " + c.Args.Text("name")), c.Visit.Restore(ctx, c.Args.Text("name"))
		},
	}
}
