package tools

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func writeFile() *Tool {
	return &Tool{
		Name:        "write_file",
		Description: "Write a file in the sandbox, making its folders. To change part of a file, use edit_file.",
		Hints:       Hints{Destructive: true},
		Params: []Param{
			pathParam("The file. A relative path starts at /workspace."),
			{Name: "content", Type: policies.String, Required: true, isBinary: true, Doc: "What to write."},
			{
				Name:    "encoding",
				Type:    policies.String,
				Default: "text",
				Enum:    []string{"text", "base64"},
				Doc:     "How content is given.",
				aliases: map[string]string{"utf-8": "text", "utf8": "text"},
			},
			{Name: "append", Type: policies.Bool, Doc: "Add to the end."},
		},
		Check: func(args Args, _ *workspace.Scope) error {
			_, err := contentOf(args)
			return err
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			data, _ := contentOf(c.Args)
			request := wire.File{
				Path:      c.Args.Text("path"),
				Data:      data,
				Append:    c.Args.flag("append"),
				HoldsMask: sanitize.HasMask(string(data)),
			}
			reply, err := c.Workspace.Do(ctx, wire.OpWrite, request, nil, nil)
			return written(request.Path, reply), err
		},
	}
}

func contentOf(args Args) ([]byte, error) {
	if args.Text("encoding") == "text" {
		return []byte(args.Text("content")), nil
	}
	data, err := base64.RawStdEncoding.DecodeString(
		strings.TrimRight(strings.Join(strings.Fields(args.Text("content")), ""), "="),
	)
	if err != nil {
		return nil, &Error{Invalid, "content is not base64: " + err.Error()}
	}
	return data, nil
}

func written(path string, reply wire.Reply) *Result {
	result := ok(fmt.Sprintf("wrote %d bytes to %s", reply.Count, path), quiet("path", path), quiet("bytes", reply.Count))
	result.Reported = &audit.Reported{Effects: &audit.Effects{Changed: []string{path}}}
	if reply.Created {
		result.Reported.Effects = &audit.Effects{Created: []string{path}}
	}
	return result
}
