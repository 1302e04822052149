package advisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/tools"
)

const (
	longestCondition = 2000 // two of them fit in one expression
	longestExample   = 200
	examplesPerRule  = 2
)

// Suggestion is the least that the recorded calls needed. Policy is a whole file, with Mint in a comment.
type Suggestion struct {
	Calls  int                `json:"calls"`
	Grant  capabilities.Grant `json:"grant"`
	Mint   string             `json:"mint"`
	Policy string             `json:"policy"`
}

// need is what the calls of one tool that had one effect have in common.
type need struct {
	commands set              // names, for the lines whose commands are all known
	terms    set              // conditions, one of which holds for each other call
	open     string           // why there can be no condition, or ""
	examples []map[string]any // arguments
}

type suggester struct {
	*Advisor
	used      *used
	finder    commandFinder
	needs     map[policies.Effect]map[string]*need
	calls     int
	sensitive bool
}

// Suggest drafts a grant and a policy from the calls that went ahead. What needed approval still asks,
// unless the rule for the allowed calls covers it.
func (a *Advisor) Suggest(records Records) (*Suggestion, error) {
	s := &suggester{
		Advisor: a,
		used:    newUsed(),
		finder:  newCommandFinder(),
		needs:   map[policies.Effect]map[string]*need{policies.Allow: {}, policies.Ask: {}},
	}
	if err := walk(records, s.note); err != nil {
		return nil, err
	}
	if s.calls == 0 {
		return nil, errors.New(
			"no recorded call went ahead, so there is nothing to learn from; run the agent first, or choose a longer period",
		)
	}
	text := s.write()
	if _, err := policies.Parse("the suggestion", []byte(text), a.tools.Catalog()); err != nil {
		return nil, fmt.Errorf("%w; choose one subject or a shorter period", err)
	}
	return &Suggestion{s.calls, s.used.grant(), s.used.mintLine(), text}, nil
}

func (s *suggester) note(r, decision *audit.Record) {
	if r.Type != "decision" {
		var in policies.Input
		s.withSandbox(&in, r, decision)
		s.used.event(r, in.Sandbox.Mounts)
		return
	}
	tool := s.tools.Find(r.Tool)
	if tool == nil || r.Effect != "allow" {
		return
	}
	in, err := s.recordedCall(r)
	s.withSandbox(&in, r, r)
	s.calls++
	s.used.call(in)
	s.sensitive = s.sensitive || slices.Contains(in.Sandbox.Labels, "sensitive")

	effect := policies.Allow
	if len(r.Approvals) > 0 || tool.AsksForAccess {
		effect = policies.Ask
	}
	n := cmp.Or(s.needs[effect][r.Tool], &need{commands: set{}, terms: set{}})
	s.needs[effect][r.Tool] = n
	if err != nil {
		n.open = "Some arguments are not in the log"
		return
	}
	if n.open == "" {
		s.cover(n, in)
	}
	if example, ok := s.example(tool, in, n); ok {
		n.examples = append(n.examples, example)
	}
}

// cover widens a need just enough to hold one more call.
func (s *suggester) cover(n *need, in policies.Input) {
	args, before := tools.Args(in.Args), len(n.commands)+len(n.terms)
	_, isPathOnly := pathOnly[in.Tool]
	switch {
	case in.Shell != nil:
		names, known := s.finder.names(*in.Shell)
		for _, name := range names {
			n.commands[name] = true
		}
		if !known {
			argument := map[string]string{"run_command": "command", "run_code": "code"}[in.Tool]
			n.terms["args."+argument+" == "+literal(*in.Shell)] = true
		}
	case in.Tool == "run_code":
		n.terms["args.language == "+literal(args.Text("language"))] = true
	case in.Tool == "fetch_url":
		address, err := url.Parse(args.Text("url"))
		host := ""
		if err == nil {
			host, _ = hostname.Parse(address.Hostname())
		}
		n.terms["args.method == "+literal(args.Text("method"))+" && args.url.host() == "+literal(host)] = true
	case isPathOnly && args.Text("path") != "":
		n.terms["args.path.within("+literal(topFolder(args.Text("path"), in.Sandbox.Mounts))+")"] = true
	}
	if len(n.commands)+len(n.terms) > before && len(n.condition()) > longestCondition {
		n.open = "The calls were too varied to list"
	}
}

// literal is a CEL string, in printable ASCII so that it is also safe in YAML and on a terminal.
func literal(text string) string { return strconv.QuoteToASCII(text) }

// topFolder is the mount that holds a path, or else its first element.
func topFolder(path string, mounts []policies.Mount) string {
	for _, m := range mounts {
		if top := wire.Workspace + "/" + m.Name; paths.Within(path, top) {
			return top
		}
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return "/" + first
}

// condition is "" when any call fits.
func (n *need) condition() string {
	if n.open != "" {
		return ""
	}
	terms := n.terms.sorted()
	if names := n.commands.sorted(); len(names) > 0 {
		for i, name := range names {
			names[i] = literal(name)
		}
		terms = slices.Insert(terms, 0, "commands.all(c, c.name in ["+strings.Join(names, ", ")+"])")
	}
	return strings.Join(terms, " || ")
}

// example gives a call's arguments as a person would write them, if they make a short test that is new.
func (s *suggester) example(tool *tools.Tool, in policies.Input, n *need) (map[string]any, bool) {
	if len(n.examples) == examplesPerRule {
		return nil, false
	}
	args := maps.Clone(in.Args)
	for _, p := range tool.Params {
		value := reflect.ValueOf(args[p.Name])
		empty := value.IsZero() || (value.Kind() == reflect.Slice || value.Kind() == reflect.Map) && value.Len() == 0
		if !p.Required &&
			(empty || p.Name == "sandbox" || p.Name == "timeout_seconds" || reflect.DeepEqual(args[p.Name], p.Default)) {
			delete(args, p.Name)
		}
	}
	text := flow(args)
	if len(text) > longestExample || strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) ||
		strings.Contains(text, `\u`) ||
		slices.ContainsFunc(n.examples, func(other map[string]any) bool { return flow(other) == text }) {
		return nil, false
	}
	again, _, err := s.decode(tool.Name, args, s.scope())
	return args, err == nil && tools.Args(again.Args).Text("path") == tools.Args(in.Args).Text("path")
}

// flow writes arguments as JSON, which YAML reads too.
func flow(args map[string]any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(args) // they came from JSON
	return strings.TrimSpace(text.String())
}
