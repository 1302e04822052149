package tools

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace"
)

var parameterTypes = map[string]policies.Type{
	"string": policies.String, "path": policies.String, "integer": policies.Int, "number": policies.Number,
	"boolean": policies.Bool, "array": policies.StringList,
}

// operatorTool is a tool from the config. A value fills one argument, and never meets a shell.
func operatorTool(own config.Tool) *Tool {
	tool := &Tool{Name: own.Name, Description: own.Description, Hints: runHints}
	if own.ReadOnly {
		tool.Hints = Hints{ReadOnly: true}
	}
	for _, name := range slices.Sorted(maps.Keys(own.Parameters)) {
		p := own.Parameters[name]
		param := Param{
			Name:     name,
			Doc:      p.Description,
			Type:     parameterTypes[p.Type],
			Required: p.Required,
			isPath:   p.Type == "path",
		}
		if len(p.Enum) > 0 {
			param.Enum = p.Enum
		}
		tool.Params = append(tool.Params, param)
	}
	tool.Params = append(tool.Params, timeoutParam)
	tool.argv = func(args Args) []string {
		argv, _ := fill(own, args)
		return argv
	}
	tool.Check = func(args Args, scope *workspace.Scope) error {
		if _, err := fill(own, args); err != nil {
			return err
		}
		return checkTimeout(args, scope)
	}
	tool.Run = func(ctx context.Context, c *Call) (*Result, error) {
		// The operator's parameters may share names with those of run_command, and must not act as them.
		run := *c
		run.Args = Args{"timeout_seconds": c.Args["timeout_seconds"]}
		return run.start(ctx, wire.Run{Argv: tool.argv(c.Args), Dir: wire.Workspace}, nil)
	}
	return tool
}

// fill puts the values in the command. An argument that is only an absent value is left out, and no value may
// turn into an option.
func fill(own config.Tool, args Args) ([]string, error) {
	var argv []string
	for i, word := range own.Command {
		var filled []string
		match := config.Placeholder.FindStringSubmatch(word)
		if match == nil {
			argv = append(argv, word)
			continue
		}
		if list, isList := args[match[1]].([]string); isList {
			filled = list
		} else if word != match[0] || args[match[1]] != "" || own.Parameters[match[1]].Required {
			filled = []string{config.Placeholder.ReplaceAllStringFunc(word, func(placeholder string) string {
				value := args[config.Placeholder.FindStringSubmatch(placeholder)[1]]
				if number, isNumber := value.(float64); isNumber {
					return strconv.FormatFloat(number, 'f', -1, 64)
				}
				return fmt.Sprint(value)
			})}
		}
		p := own.Parameters[match[1]]
		free := (p.Type == "string" || p.Type == "array") && len(p.Enum) == 0
		if free && word[0] != '-' && !slices.Contains(own.Command[:i], "--") &&
			slices.ContainsFunc(filled, func(value string) bool { return strings.HasPrefix(value, "-") }) {
			return nil, &Error{Invalid, match[1] + " can't start with a dash, as the program would take it for an option"}
		}
		argv = append(argv, filled...)
	}
	return argv, nil
}
