package tools

import (
	"context"
	"fmt"

	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

var readHints = Hints{ReadOnly: true, Idempotent: true}

func readFile() *Tool {
	return &Tool{
		Name:        "read_file",
		Description: "Read a text file in the sandbox a page at a time, or look at an image.",
		Hints:       readHints,
		Params: []Param{
			pathParam("The file. A relative path starts at /workspace."),
			{Name: "offset", Type: policies.Int, Default: int64(1), max: 1 << 31, Doc: "The first line, from 1."},
			{Name: "limit", Type: policies.Int, Default: int64(2000), min: 1, max: 1 << 31, Doc: "The most lines."},
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			path, first := c.Args.Text("path"), max(1, int(c.Args.integer("offset")))
			request := wire.File{
				Path:   path,
				Offset: first,
				Lines:  int(c.Args.integer("limit")),
				Max:    int64(c.Workspace.Scope.Limits.Output),
			}
			reply, err := c.Workspace.Do(ctx, wire.OpRead, request, nil, nil)
			if err != nil {
				return nil, err
			}
			content := reply.Content
			switch {
			case content == nil:
				return nil, wire.ErrProtocol
			case content.Image != nil:
				return &Result{Status: OK, Message: path, Images: [][]byte{content.Image}}, nil
			case content.Binary:
				return nil, &Error{
					Failed,
					fmt.Sprintf(
						"%s is a binary file of %s; open it with run_code, or hand it over with export_files",
						path,
						units.Size(content.Size),
					),
				}
			}
			result := ok(
				"",
				Field{Name: "content", Value: Text{Pieces: []Piece{{Excerpt: content.Text}}}},
				quiet("path", path),
				quiet("size", content.Size),
				quiet(
					"lines",
					content.Lines,
				),
				Field{Name: "encoding", Value: content.Encoding, Quiet: content.Encoding == "utf-8"},
			)
			if content.Size == 0 {
				result.Message = "the file is empty, or hidden"
			}
			if content.LineWasCut {
				result.Notices = append(
					result.Notices,
					fmt.Sprintf(
						"line %d is longer than %s and was cut; use run_code to see the rest",
						first,
						c.Workspace.Scope.Limits.Output,
					),
				)
			}
			if next := first + content.Lines; content.More {
				result.Fields = append(result.Fields, quiet("next_offset", next))
				result.Notices = append(
					result.Notices,
					fmt.Sprintf(
						"lines %d to %d of a file of %s; go on with offset %d",
						first,
						next-1,
						units.Size(content.Size),
						next,
					),
				)
			}
			return result, nil
		},
	}
}
