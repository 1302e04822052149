package policies

import (
	"fmt"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // so that now.getHours(ZONE) means the same on every host

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
)

type variable struct {
	name string
	typ  *cel.Type
	get  func(*scope) any
}

var variables = []variable{
	{"tool", cel.StringType, func(s *scope) any { return s.Tool }},
	{"external", cel.BoolType, func(s *scope) any { return s.external }},
	{"commands", cel.ListType(commandType.Type), func(s *scope) any { return commandRecords(s.Input) }},
	{"now", cel.TimestampType, func(s *scope) any {
		if s.Now.IsZero() {
			return time.Now()
		}
		return s.Now
	}},
	{"caller.issuer", cel.StringType, func(s *scope) any { return s.Caller.Issuer }},
	{"caller.subject", cel.StringType, func(s *scope) any { return s.Caller.Subject }},
	{"caller.holders", stringList, func(s *scope) any { return s.Caller.Holders }},
	{"sandbox.name", cel.StringType, func(s *scope) any { return s.Sandbox.Name }},
	{"sandbox.backend", cel.StringType, func(s *scope) any { return s.Sandbox.Backend }},
	{"sandbox.labels", stringList, func(s *scope) any { return s.Sandbox.allLabels() }},
	{"sandbox.mounts", cel.ListType(mountType.Type), func(s *scope) any { return mountRecords(s.Sandbox.Mounts) }},
	{"usage.calls", cel.IntType, func(s *scope) any { return s.Usage.Calls }},
	{"usage.cpu_seconds", cel.IntType, func(s *scope) any { return s.Usage.CPUSeconds }},
	{"usage.egress_bytes", cel.IntType, func(s *scope) any { return s.Usage.EgressBytes }},
	{"egress.host", cel.StringType, func(s *scope) any { return s.Egress.Host }},
	{"egress.port", cel.IntType, func(s *scope) any { return s.Egress.Port }},
	{"egress.visible", cel.BoolType, func(s *scope) any { return s.Egress.Visible }},
	{"egress.method", cel.StringType, func(s *scope) any { return s.Egress.ifVisible("method", s.Egress.Method) }},
	{"egress.path", cel.StringType, func(s *scope) any { return s.Egress.ifVisible("path", s.Egress.Path) }},
	{"file.path", cel.StringType, func(s *scope) any { return s.File.Path }},
	{"file.mount", cel.StringType, func(s *scope) any { return s.File.Mount }},
	{"file.kind", cel.StringType, func(s *scope) any { return s.File.Kind }},
	{"file.size", cel.IntType, func(s *scope) any { return s.File.Size }},
	{"file.type", cel.StringType, func(s *scope) any { return s.File.Type }},
	{"file.protected", cel.BoolType, func(s *scope) any { return s.File.Protected }},
	{"file.flags", stringList, func(s *scope) any { return s.File.Flags }},
	{"result.status", cel.StringType, func(s *scope) any { return s.Result.Status }},
	{"result.flags", stringList, func(s *scope) any { return s.Result.Flags }},
}

func (s Sandbox) allLabels() []string {
	labels := slices.Clone(s.Labels)
	for _, m := range s.Mounts {
		labels = append(labels, m.Labels...)
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

func (e *Egress) ifVisible(name, value string) any {
	if !e.Visible {
		return types.NewErr("egress.%s cannot be seen inside an encrypted tunnel; fetch_url makes it visible", name)
	}
	return value
}

// A scope gives the expressions of one decision their variables. It computes each at most once, so that a shell
// line is parsed once and every rule sees the same time.
type scope struct {
	*Input
	external bool
	meter    meter
	values   map[string]ref.Val
}

func newScope(in *Input, external bool) *scope {
	return &scope{Input: in, external: external, values: map[string]ref.Val{}}
}

func variableIndex(name string) int {
	return slices.IndexFunc(variables, func(v variable) bool { return v.name == name })
}

func (s *scope) Parent() interpreter.Activation { return nil }

func (s *scope) ResolveName(name string) (any, bool) {
	if name == meterName {
		return &s.meter, true
	}
	return s.value(name), true
}

func (s *scope) value(name string) ref.Val {
	if value, ok := s.values[name]; ok {
		return value
	}
	value := toValue(s.lookUp(name))
	if !types.IsError(value) { // cel-go writes into the errors that it passes on, so they are not shared
		s.values[name] = value
	}
	return value
}

func (s *scope) lookUp(name string) any {
	index := variableIndex(name)
	root, field, _ := strings.Cut(name, ".")
	switch {
	case name == "args":
		return s.Args
	case root == "args":
		if value, ok := s.Args[field]; ok {
			return value
		}
	case root == "egress" && s.Egress == nil, root == "file" && s.File == nil, root == "result" && s.Result == nil:
	case index >= 0:
		return variables[index].get(s)
	}
	return types.NewErr("%s has no value here", name)
}

// describe shows the values of some variables, for Explain.
func (s *scope) describe(names []string) string {
	var parts []string
	for _, name := range names {
		value := s.value(name)
		if types.IsError(value) {
			continue
		}
		var text string
		if name == "commands" {
			var programs []string
			for _, c := range commandsOf(s.Input) {
				programs = append(programs, c.String())
			}
			text = "[" + strings.Join(programs, ", ") + "]"
		} else {
			text = types.Format(value)
		}
		parts = append(parts, fmt.Sprintf("%s = %.300s", name, text))
	}
	if len(parts) == 0 {
		return ""
	}
	return " with " + strings.Join(parts, ", ")
}
