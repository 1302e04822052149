package tools

import (
	"context"
	"maps"
	"path"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func runCode(cfg *config.Config) *Tool {
	languages := []string{"python", "javascript", "bash"}
	for _, name := range slices.Sorted(maps.Keys(cfg.Languages)) {
		if !slices.Contains(languages, name) {
			languages = append(languages, name)
		}
	}
	return &Tool{
		Name:  "run_code",
		Hints: runHints,
		Description: "Run code in an isolated Linux sandbox. In Python, JavaScript and bash, variables last between calls, and the last expression's " +
			"value is shown. Charts and images come back as images. The working folder is /workspace, where the user's folders appear too. " +
			"Use a sandbox name of your own for each separate task.",
		Params: []Param{
			{Name: "code", Type: policies.String, Required: true, Doc: "The code."},
			{
				Name:    "language",
				Type:    policies.String,
				Default: "python",
				Enum:    languages,
				Doc:     "Its language.",
				aliases: map[string]string{
					"py":      "python",
					"python3": "python",
					"js":      "javascript",
					"node":    "javascript",
					"nodejs":  "javascript",
					"sh":      "bash",
					"shell":   "bash",
					"golang":  "go",
				},
			},
			stdinParam,
			timeoutParam,
			freshParam,
		},
		Check: checkTimeout,
		shell: func(args Args) (string, bool) { return args.Text("code"), args.Text("language") == "bash" },
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			language, fromFile := cfg.Languages[c.Args.Text("language")]
			if !fromFile {
				return c.start(ctx, wire.Run{Interpreter: c.Args.Text("language"), Code: c.Args.Text("code")}, nil)
			}
			source := &wire.File{Path: path.Join("/tmp", "call-"+c.ID, language.File), Data: []byte(c.Args.Text("code"))}
			run := wire.Run{Dir: wire.Workspace}
			for _, word := range language.Command {
				run.Argv = append(run.Argv, config.Placeholder.ReplaceAllLiteralString(word, source.Path))
			}
			return c.start(ctx, run, source)
		},
	}
}
