package tools

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/tools/upstream"
)

var foreignName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// objectSchema is the part of a schema that clients check. One tool that breaks it would cost them the whole list.
type objectSchema struct {
	Properties map[string]map[string]any `json:"properties"`
	Required   []string                  `json:"required"`
}

// describe gives a sanitized tool, and the text that it is pinned by. One that is unfit to offer gives nil.
func (s *server) describe(definition upstream.Tool, sanitizer *sanitize.Sanitizer) (*Tool, string) {
	const longestDescription, largestDefinition = 2000, 64 << 10
	schema, isObject := definition.InputSchema.(map[string]any)
	compact, _ := json.Marshal(definition)
	if !foreignName.MatchString(definition.Name) || !isObject || len(compact) > largestDefinition {
		return nil, ""
	}
	pinned, _ := json.MarshalIndent(definition, "", "  ")
	tool := s.tool(definition.Name)
	tool.Description = sanitizer.Excerpt(
		definition.Description,
		0,
		min(len(definition.Description), longestDescription),
		false,
		nil,
	)
	// The server's own hints are its word, and a client may skip its confirmation on them.
	tool.Hints = runHints
	schema = Clean(schema, func(text string) string { return sanitizer.Text(text, nil) }).(map[string]any)
	schema["type"] = "object"
	for _, key := range []string{"properties", "required"} {
		if schema[key] == nil {
			delete(schema, key)
		}
	}
	tool.schema, _ = json.Marshal(schema)
	var shape objectSchema
	if json.Unmarshal(tool.schema, &shape) != nil || len(pinned) > 4*largestDefinition {
		return nil, ""
	}
	for _, property := range shape.Properties {
		if property == nil {
			return nil, ""
		}
	}
	return tool, string(pinned)
}

// checkSpelling refuses an argument that differs from a declared one only in case. Rules would not see it, and
// a server that ignores case, as Go's decoder does, would use it.
func checkSpelling(tool *Tool, args Args) error {
	var shape objectSchema
	_ = json.Unmarshal(tool.schema, &shape)
	for given := range args {
		for declared := range shape.Properties {
			if shape.Properties[given] == nil && strings.EqualFold(given, declared) {
				return &Error{Invalid, fmt.Sprintf("%s has no argument %.40q; did you mean %.40s?", tool.Name, given, declared)}
			}
		}
	}
	return nil
}

// offer is a server's tools, sorted by their pins.
type offer struct {
	accepted []*Tool
	withheld []string
}

func (o offer) find(name string) (*Tool, error) {
	if i := slices.IndexFunc(o.accepted, func(t *Tool) bool { return t.Name == name }); i >= 0 {
		return o.accepted[i], nil
	}
	if slices.Contains(o.withheld, name) {
		return nil, &Error{
			Denied,
			name + " is new or has changed since its server was first seen, and is withheld until the operator accepts that; see `glovebox servers diff`",
		}
	}
	return nil, &Error{Invalid, "there is no tool named " + name + "; tools/list shows yours"}
}
