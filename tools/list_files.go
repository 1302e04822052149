package tools

import (
	"context"
	"fmt"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace"
)

var (
	folderParam = Param{Name: "path", Type: policies.String, Default: wire.Workspace, isPath: true, Doc: "The folder."}
	globParam   = Param{Name: "glob", Type: policies.String, Doc: "Only files that match, such as *.py or src/**/*.ts."}
)

func listFiles() *Tool {
	return &Tool{
		Name:        "list_files",
		Description: "List files in the sandbox. Folders such as .git and node_modules are entered only when named.",
		Hints:       readHints,
		Params: []Param{
			folderParam,
			globParam,
			{Name: "depth", Type: policies.Int, max: 100, Doc: "How many levels. 2 by default, or all with a glob."},
		},
		Check: func(args Args, _ *workspace.Scope) error {
			if args.integer("depth") == 0 && args.Text("glob") == "" {
				args["depth"] = int64(2)
			}
			return nil
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			listing, result, err := c.walk(ctx, wire.OpList, wire.File{Depth: int(c.Args.integer("depth"))})
			if err != nil {
				return nil, err
			}
			var lines strings.Builder
			for _, entry := range listing.Entries {
				switch name := relativeTo(c.Args.Text("path"), entry.Path); entry.Kind {
				case "folder":
					fmt.Fprintf(&lines, "%s/\n", name)
				case "file":
					fmt.Fprintf(&lines, "%s  %s\n", name, units.Size(entry.Size))
				default:
					fmt.Fprintf(&lines, "%s  (%s)\n", name, entry.Kind)
				}
			}
			result.Message = fmt.Sprintf("%d entries in %s", len(listing.Entries), c.Args.Text("path"))
			result.Fields = append(result.Fields, Field{Name: "content", Value: plain(lines.String())})
			return result, nil
		},
	}
}

// relativeTo shortens a name for a listing, and keeps it on one line.
func relativeTo(dir, name string) string {
	if rest, inside := beneath(name, dir, false); inside && rest != "" {
		name = rest
	}
	return strings.ReplaceAll(name, "\n", `\n`)
}

// walk lists or searches, and says what was left out.
func (c *Call) walk(ctx context.Context, op wire.Op, request wire.File) (*wire.Listing, *Result, error) {
	request.Path, request.Glob, request.Max = c.Args.Text("path"), c.Args.Text("glob"), int64(c.Workspace.Scope.Limits.Output)
	reply, err := c.Workspace.Do(ctx, op, request, nil, nil)
	if err != nil {
		return nil, nil, err
	}
	listing := reply.Listing
	if listing == nil {
		return nil, nil, wire.ErrProtocol
	}
	result := ok("", quiet("count", len(listing.Entries)))
	if len(listing.Skipped) > 0 {
		result.Notices = append(result.Notices, "skipped, unless you name them as the path: "+workspace.Few(listing.Skipped))
	}
	if listing.Capped != "" {
		result.Notices = append(result.Notices, listing.Capped)
	}
	return listing, result, nil
}
