package tools

import (
	"context"
	"fmt"

	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func searchFiles() *Tool {
	return &Tool{
		Name:        "search_files",
		Hints:       readHints,
		Description: "Find lines in the sandbox's text files, as grep -rn does. Folders such as .git and node_modules are entered only when named.",
		Params: []Param{
			{Name: "pattern", Type: policies.String, Required: true, Doc: "A regular expression (RE2)."},
			folderParam, globParam,
			{Name: "ignore_case", Type: policies.Bool, Doc: "Match either case."},
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			listing, result, err := c.walk(
				ctx,
				wire.OpSearch,
				wire.File{Pattern: c.Args.Text("pattern"), IgnoreCase: c.Args.flag("ignore_case")},
			)
			if err != nil {
				return nil, err
			}
			var matches Text
			for _, entry := range listing.Entries {
				if entry.Text != nil {
					matches.Pieces = append(
						matches.Pieces,
						Piece{fmt.Sprintf("%s:%d:", relativeTo(wire.Workspace, entry.Path), entry.Line), *entry.Text},
						Piece{Label: "\n"},
					)
				}
			}
			result.Message = fmt.Sprintf("%d matching lines", len(listing.Entries))
			result.Fields = append(result.Fields, Field{Name: "content", Value: matches})
			return result, nil
		},
	}
}
