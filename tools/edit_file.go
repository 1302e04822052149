package tools

import (
	"context"
	"fmt"

	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func editFile() *Tool {
	return &Tool{
		Name: "edit_file", Hints: Hints{Destructive: true},
		Description: "Replace exact text in a file. The file's encoding, line ends and mode stay as they are.",
		Params: []Param{
			pathParam("The file. A relative path starts at /workspace."),
			{
				Name:     "old_text",
				Type:     policies.String,
				Required: true,
				Doc:      "The text to replace, with enough around it to be found once.",
			},
			{Name: "new_text", Type: policies.String, Required: true, Doc: "What to put there."},
			{Name: "replace_all", Type: policies.Bool, Doc: "Replace it wherever it is found."},
		},
		Check: func(args Args, _ *workspace.Scope) error {
			if args.Text("old_text") == "" {
				return &Error{Invalid, "old_text is empty, and the file is unchanged; use write_file to make or append to a file"}
			}
			return nil
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			path, old := c.Args.Text("path"), c.Args.Text("old_text")
			request := wire.File{
				Path:      path,
				Old:       old,
				New:       c.Args.Text("new_text"),
				All:       c.Args.flag("replace_all"),
				HoldsMask: sanitize.HasMask(old),
			}
			reply, err := c.Workspace.Do(ctx, wire.OpEdit, request, nil, nil)
			result := written(path, reply)
			result.Message, result.Fields = fmt.Sprintf(
				"made %d replacement(s) in %s",
				reply.Count,
				path,
			), []Field{
				quiet("path", path),
				quiet("replacements", reply.Count),
			}
			return result, err
		},
	}
}
