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

// A scope gives the expressions of one decision their variables, converting each at most once.
type scope struct {
	*Input
	external bool
	meter    meter
	frame    interpreter.ExecutionFrame
	known    []namedValue // a decision reads few variables, so a search beats a map
	room     [8]namedValue
}

type namedValue struct {
	name  string
	value ref.Val
}

func newScope(in *Input, external bool) *scope {
	s := &scope{Input: in, external: external}
	s.frame.Activation, s.known = s, s.room[:0]
	return s
}

func (s *scope) Parent() interpreter.Activation { return nil }

func (s *scope) ResolveName(name string) (any, bool) {
	if name == meterName {
		return &s.meter, true
	}
	for i := range s.known {
		if s.known[i].name == name {
			return s.known[i].value, true
		}
	}
	value := toValue(s.lookUp(name))
	// cel-go writes into the errors that it passes on, so they are not shared.
	if !types.IsError(value) {
		s.known = append(s.known, namedValue{name, value})
	}
	return value, true
}

func (s *scope) lookUp(name string) any {
	root, field, _ := strings.Cut(name, ".")
	switch {
	case name == "args":
		return s.Args
	case root == "args":
		if value, ok := s.Args[field]; ok {
			return value
		}
	case root == "egress" && s.Egress == nil, root == "file" && s.File == nil, root == "result" && s.Result == nil:
	default:
		if i := slices.IndexFunc(variables, func(v variable) bool { return v.name == name }); i >= 0 {
			return variables[i].get(s)
		}
	}
	return types.NewErr("%s has no value here", name)
}

func toValue(native any) ref.Val {
	list, ok := native.([]string)
	if !ok {
		return types.DefaultTypeAdapter.NativeToValue(native)
	}
	items := make([]ref.Val, len(list))
	for i, item := range list {
		items[i] = types.String(item)
	}
	return types.NewRefValList(types.DefaultTypeAdapter, items)
}

// describe shows the values of some variables, for Explain.
func (s *scope) describe(names []string) string {
	var parts []string
	for _, name := range names {
		value := toValue(s.lookUp(name))
		if types.IsError(value) {
			continue
		}
		text := types.Format(value)
		if name == "commands" {
			var programs []string
			for _, c := range commandsOf(s.Input) {
				programs = append(programs, c.String())
			}
			text = "[" + strings.Join(programs, ", ") + "]"
		}
		parts = append(parts, fmt.Sprintf("%s = %.300s", name, text))
	}
	if len(parts) == 0 {
		return ""
	}
	return " with " + strings.Join(parts, ", ")
}
