package tools

import (
	"context"
	"fmt"
	"strings"

	"github.com/glovebox-mcp/glovebox/workspace"
)

func resetSandbox() *Tool {
	return &Tool{
		Name:  "reset_sandbox",
		Hints: Hints{Destructive: true, Idempotent: true},
		Description: "Start again: drop the sandbox's variables, jobs, files and installed packages, and your changes in review mounts. " +
			"The user's own files and your checkpoints stay.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			dropped, err := c.Workspace.Reset(ctx)
			return withDropped(
				ok("the sandbox is gone, with its home and installed packages, and the next call gets a new one"),
				"this dropped",
				dropped,
			), err
		},
	}
}

// withDropped adds to a result what its call did away with, and the checkpoint that brings that back.
func withDropped(result *Result, verb string, dropped workspace.Dropped) *Result {
	var what []string
	for _, changes := range dropped.Changes {
		what = append(what, changes.String())
	}
	if dropped.Files {
		what = append(what, "the files in /workspace")
	}
	if len(what) == 0 {
		return result
	}
	notice := verb + " " + strings.Join(what, ", and ")
	switch {
	case dropped.Checkpoint == "":
		notice += "; no checkpoint could be made first"
	case dropped.Files && !dropped.FilesSaved:
		notice += fmt.Sprintf(
			"; restore with the name %q brings back the changes, but the files could not be saved",
			dropped.Checkpoint,
		)
	default:
		notice += fmt.Sprintf("; restore with the name %q brings that back, except for packages and caches", dropped.Checkpoint)
	}
	if dropped.Checkpoint != "" {
		result.Fields = append(result.Fields, quiet("checkpoint", dropped.Checkpoint))
	}
	result.Notices = append(result.Notices, notice)
	return result
}
