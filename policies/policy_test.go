package policies

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

var catalog = func() Catalog {
	c := Catalog{
		"run_code": {"code": String, "language": String, "stdin": String, "timeout_seconds": Number, "fresh": Bool},
		"run_command": {
			"command":         String,
			"cwd":             String,
			"stdin":           String,
			"timeout_seconds": Number,
			"background":      Bool,
			"fresh":           Bool,
		},
		"read_job":       {"job": String, "offset": Int, "wait_seconds": Number},
		"stop_job":       {"job": String},
		"read_file":      {"path": String, "offset": Int, "limit": Int},
		"write_file":     {"path": String, "content": String, "encoding": String, "append": Bool},
		"edit_file":      {"path": String, "old_text": String, "new_text": String, "replace_all": Bool},
		"list_files":     {"path": String, "glob": String, "depth": Int},
		"search_files":   {"path": String, "glob": String, "pattern": String, "ignore_case": Bool},
		"export_files":   {"paths": StringList},
		"checkpoint":     {"name": String},
		"restore":        {"name": String},
		"review_changes": {"mount": String},
		"apply_changes":  {"mount": String, "paths": StringList},
		"fetch_url":      {"url": String, "method": String, "headers": StringMap, "body": String},
		"request_access": {"hosts": StringList, "mount": String, "reason": String, "minutes": Int},
		"sandbox_info":   {},
		"reset_sandbox":  {},
		"upload_file":    {"path": String},
		"download_file":  {"path": String},
		"lint":           {"path": String, "limit": String},
	}
	for _, args := range c {
		args["sandbox"] = String
	}
	c["tracker_*"] = nil
	return c
}()

func mustParse(t testing.TB, text string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(text), catalog)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// prepared does to an input what the gate does: it defaults the arguments and sets the shell line.
func prepared(in Input) *Input {
	zero := map[Type]any{
		String:     "",
		Int:        int64(0),
		Number:     0.0,
		Bool:       false,
		StringList: []string{},
		StringMap:  map[string]string{},
	}
	args := map[string]any{}
	maps.Copy(args, in.Args)
	for name, t := range catalog[in.Tool] {
		if n, ok := args[name].(int64); ok && t == Number {
			args[name] = float64(n)
		} else if args[name] == nil {
			args[name] = zero[t]
		}
	}
	in.Args = args
	if in.Tool == "run_command" {
		in.Shell = new(args["command"].(string))
	}
	return &in
}

func call(tool string, pairs ...any) *Input {
	args := map[string]any{}
	for pair := range slices.Chunk(pairs, 2) {
		args[pair[0].(string)] = pair[1]
	}
	return prepared(Input{Tool: tool, Args: args})
}

// runTests runs a file's own tests, none of which may rest on an evaluation error.
func runTests(t *testing.T, p *Policy) {
	t.Helper()
	if len(p.Tests()) == 0 {
		t.Errorf("%s has no tests", p.Name())
	}
	for _, test := range p.Tests() {
		d := p.Decide(prepared(test.Input))
		if d.Effect != test.Expect || strings.Contains(d.Message, "evaluated") != strings.Contains(test.Name, "error") {
			t.Errorf("%s:%d: %s: got %+v, want %s", p.Name(), test.Line, test.Name, d, test.Expect)
		}
	}
}

func TestPresets(t *testing.T) {
	files, _ := presets.ReadDir("presets")
	if len(files) != len(Presets()) {
		t.Errorf("%d files for the presets %v", len(files), Presets())
	}
	for _, name := range Presets() {
		p, err := Load(name, catalog)
		if err != nil {
			t.Fatal(err)
		}
		runTests(t, p)
		sensitive := Sandbox{Mounts: []Mount{{Labels: []string{"sensitive"}}}}
		if p.Withholds(sensitive) != (name == "clean-room") || p.Withholds(Sandbox{}) || p.ReadsUsage() {
			t.Errorf("%s withholds the wrong sandboxes, or reads usage", name)
		}
		if d := p.Decide(&Input{Tool: "tracker_post", Sandbox: sensitive}); (d.Effect == Allow) != (name == "default") {
			t.Errorf("%s, another server's tool: %+v", name, d)
		}
	}
}

func TestLoadErrorsNameLineAndCause(t *testing.T) {
	for rule, want := range map[string]string{
		"tools: read_file\n    when: args.pth == 'a'":                 "5: rule r: read_file has no args.pth; did you mean args.path?",
		"when: args.pth == 'a'":                                       "4: rule r: no tool has args.pth; did you mean args.path?",
		"tools: [read_file, run_code]\n    when: args.path == 'a'":    "5: rule r: run_code has no args.path",
		"tools: [read_file, lint]\n    when: args.limit > 1":          "5: rule r: for lint: found no matching overload",
		"when: args.path == args.code":                                "4: rule r: no one tool has all the arguments path, code",
		"when: args.path > 3":                                         "found no matching overload",
		"tools: read_file\n    when: has(args.path)":                  "has() is not needed",
		"when: caller.subjet == 'a'":                                  "there is no variable caller.subjet; did you mean caller.subject?",
		"when: commands.all(c, c.nmae == 'a')":                        "undefined field 'nmae'",
		"when: commands.all(args, true)":                              "cannot be named args",
		"when: file.protected":                                        "file.protected is not available here",
		"on: egress\n    when: args.url == ''":                        "args.url is not available here",
		"when: tool":                                                  "must give true or false",
		"when: tool ==":                                               "4: rule r: Syntax error",
		"when: tool.matches('(')":                                     "missing closing )",
		"when: tool.matches(sandbox.name)":                            "must be a string in quotes",
		"when: tool.matches('a{1000}b{1000}c{1000}')":                 "more than 2000 instructions",
		"when: tool.glob('{a')":                                       "unclosed {",
		"when: now > timestamp('soon')":                               "invalid timestamp",
		"when: tool == '" + strings.Repeat("a", maxExpression) + "'":  "exceeds limit",
		"when: " + strings.Repeat("(", 99) + strings.Repeat(")", 99):  "4: rule r: ",
		"when: !external":                                             "4: YAML reads a leading !",
		"when:":                                                       "4: `when` is empty",
		"tools: []":                                                   "4: `tools` is empty",
		"tools: [read_fil]":                                           `4: there is no tool "read_fil"; did you mean read_file?`,
		"tools: [nothing_*]":                                          "4: there is no tool",
		"on: exprot":                                                  "did you mean export?",
		"approver: operator":                                          "4: `approver` goes only with",
		"\n  - {name: r, effect: deny}":                               `5: the name "r" is taken`,
		"\n  - {name: s}":                                             "5: effect must be one of allow, ask, deny",
		"\n  - {on: result, effect: ask}":                             "5: a result cannot wait",
		"\nwithhold: tool == 'a'":                                     "5: withhold: tool is not available",
		"\ndefault: permit":                                           "5: default must be one of",
		"\ntests: [{tool: read_file, args: {pth: a}, expect: deny}]":  `5: read_file has no argument "pth"`,
		"\ntests: [{on: change, expect: deny}]":                       "needs `file`",
		"\ntests: [{tool: restore, egress: {port: 1}, expect: deny}]": "does not go with",
	} {
		_, err := Parse("p.yaml", []byte("rules:\n  - name: r\n    effect: allow\n    "+rule+"\n"), catalog)
		if err == nil || !strings.HasPrefix(err.Error(), "p.yaml:") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.70q: got %v, want %s", rule, err, want)
		}
	}
	for name, want := range map[string]string{"stritc": "presets default, read-only", t.TempDir(): "not a regular file"} {
		if _, err := Load(name, catalog); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Load(%s) = %v", name, err)
		}
	}
}

func TestStrongestRuleWinsInAnyOrder(t *testing.T) {
	byStrength := []struct {
		rule     string
		effect   Effect
		operator bool
	}{
		{"{effect: deny, when: 'false'}", Ask, false}, // matches nothing, so the default decides
		{"{effect: allow}", Allow, false},
		{"{effect: ask}", Ask, false},
		{"{effect: ask, approver: operator}", Ask, true},
		{"{effect: deny}", Deny, false},
		{"{effect: allow, when: 1 / usage.calls == 1}", Deny, false},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		text, top := "default: ask\nrules:\n", 0
		for range 1 + random.IntN(4) {
			i := random.IntN(len(byStrength))
			text, top = text+"  - "+byStrength[i].rule+"\n", max(top, i)
		}
		if d := mustParse(
			t,
			text,
		).Decide(call("restore")); d.Effect != byStrength[top].effect ||
			d.Operator != byStrength[top].operator {
			t.Fatalf("%s gave %+v", text, d)
		}
	}
}

func TestCommandAllowlist(t *testing.T) {
	p := mustParse(t, `rules: [{when: 'commands.all(c, c.name in ["ls", "wc"])', effect: allow}]`)
	for line, want := range map[string]Effect{
		"ls | wc -l": Allow, "ls && touch z": Deny, `ls "a;b"`: Allow, "ls $(touch z)": Deny, "$CMD": Deny, "": Deny, "ls 'a": Deny,
	} {
		if d := p.Decide(call("run_command", "command", line)); d.Effect != want {
			t.Errorf("%q: %+v", line, d)
		}
	}
	if d := p.Decide(call("run_code", "code", "ls")); d.Effect != Deny {
		t.Errorf("a tool with no shell line: %+v", d)
	}
	if d := p.Decide(&Input{Tool: "lint", Argv: []string{"wc", "$(a); b"}}); d.Effect != Allow {
		t.Errorf("an operator's tool: %+v", d)
	}
}

func TestWhichToolsARuleAppliesTo(t *testing.T) {
	runTests(t, mustParse(t, `
default: allow
rules:
  - {when: 'args.path.within("/workspace/keep")', effect: deny}
  - {when: args.limit > 10, effect: ask}
  - {tools: [tracker_close, "tracker_delete_*"], when: args.id == 1, effect: deny}
  - {tools: ["run_*"], when: args.fresh, effect: ask}
  - {on: egress, tools: fetch_url, effect: deny}
tests:
  - {tool: edit_file, args: {path: /workspace/keep/a}, expect: deny}
  - {tool: edit_file, args: {path: /workspace/keep-old}, expect: allow}
  - {tool: read_file, args: {limit: 11}, expect: ask}
  - {tool: lint, args: {limit: "11"}, expect: allow}
  - {tool: run_code, args: {fresh: true}, expect: ask}
  - {tool: tracker_attach, args: {path: /workspace/keep/a}, expect: deny}
  - {tool: tracker_open, args: {id: 1}, expect: allow}
  - {tool: tracker_close, args: {id: 1.0}, expect: deny}
  - {tool: tracker_delete_all, args: {id: 2}, expect: allow}
  - {name: a missing argument is an error, tool: tracker_delete_all, expect: deny}
  - {on: egress, tool: fetch_url, egress: {host: a.test}, expect: deny}
  - {on: egress, egress: {host: a.test}, expect: allow}
`))
}

func TestIncompleteInputDenies(t *testing.T) {
	p := mustParse(
		t,
		"default: allow\nrules: [{on: change, when: file.protected, effect: ask}, {when: args.path == 'a', effect: ask}]",
	)
	for _, in := range []*Input{{Tool: "nothing"}, {On: "other", Tool: "restore"}, {On: "change"}, {Tool: "read_file"}} {
		if d := p.Decide(in); d.Effect != Deny || d.Message == "" {
			t.Errorf("%+v: %+v", in, d)
		}
	}
}

func TestWithheldArgumentsStayOutOfMessages(t *testing.T) {
	p := mustParse(t, "withhold: 1 / size(sandbox.name) == 5\nrules: [{when: \"{'a': true}[args.code]\", effect: allow}]")
	in := call("run_code", "code", "MARKER")
	if d := p.Decide(in); d.Effect != Deny || strings.Contains(d.Message, "MARKER") || !p.Withholds(in.Sandbox) {
		t.Errorf("withheld, by an error: %+v", d)
	}
	in.Sandbox.Name = "open"
	if d := p.Decide(in); !strings.Contains(d.Message, "MARKER") {
		t.Errorf("not withheld: %+v", d)
	}
}

func TestExplain(t *testing.T) {
	p := mustParse(t, `rules:
  - {on: egress, effect: deny}
  - {tools: restore, effect: deny}
  - {when: args.path == "a", effect: deny}
  - {effect: allow}
  - {when: 'commands.all(c, c.name == "ls")', effect: ask}
  - {when: 1 / usage.calls == 1, effect: allow}
`)
	var got strings.Builder
	for _, m := range p.Explain(call("run_command", "command", "ls; $X")) {
		fmt.Fprintln(&got, m)
	}
	const want = `{rule-1 2 deny false it is for another event}
{rule-2 3 deny false it is for other tools}
{rule-3 4 deny false its condition does not fit this tool's arguments}
{rule-4 5 allow true it has no condition}
{rule-5 6 ask false its condition is false with commands = ["ls", ? (a name that is computed)]}
{rule-6 7 deny true its condition could not be evaluated, which denies: division by zero}
`
	if got.String() != want || !p.ReadsUsage() {
		t.Errorf("got\n%s", &got)
	}
}

func TestEncodingDoesNotChangeThePolicy(t *testing.T) {
	clean, windows := mustParse(t, "default: ask\n"), mustParse(t, "\ufeffdefault: ask\r\n")
	if clean.Hash() != windows.Hash() || clean.Text() != windows.Text() ||
		clean.Hash() == mustParse(t, "default: deny\n").Hash() {
		t.Errorf("%q has hash %s, %q has %s", clean.Text(), clean.Hash(), windows.Text(), windows.Hash())
	}
	if !json.Valid(Schema()) || !strings.Contains(string(Schema()), `"approver"`) {
		t.Errorf("schema: %s", Schema())
	}
}

// hundredRules returns rules that all apply to run_command, and of which only the last matches.
func hundredRules() string {
	conditions := []string{
		`caller.subject == "user-%d"`, `args.cwd.within("/workspace/private-%d")`, `args.command.contains("word-%d")`,
		`"label-%d" in sandbox.labels && args.timeout_seconds > 60`, `commands.exists(c, c.name in ["tool-%d", "other"])`,
	}
	text := "rules:\n"
	for i := range 99 {
		text += fmt.Sprintf("  - {tools: run_command, effect: deny, when: '"+conditions[i%len(conditions)]+"'}\n", i)
	}
	return text + `  - {tools: run_command, effect: allow, when: 'commands.all(c, c.name in ["ls", "wc"])'}`
}

func TestConcurrentDecisions(t *testing.T) {
	p := mustParse(t, hundredRules())
	var group sync.WaitGroup
	for line, want := range map[string]Effect{"ls": Allow, "wc": Allow, "other": Deny, "rm": Deny} {
		group.Go(func() {
			for range 200 {
				if d := p.Decide(call("run_command", "command", line)); d.Effect != want {
					t.Errorf("%s: %+v", line, d)
					return
				}
			}
		})
	}
	group.Wait()
}

func BenchmarkDecidePresets(b *testing.B) {
	for _, name := range Presets() {
		p, err := Load(name, catalog)
		if err != nil {
			b.Fatal(err)
		}
		for _, in := range []*Input{call("run_code", "code", "print(1)"), call("run_command", "command", "ls -l | wc -l")} {
			b.Run(name+"/"+in.Tool, func(b *testing.B) {
				for b.Loop() {
					p.Decide(in)
				}
			})
		}
	}
}

func BenchmarkDecide100Rules(b *testing.B) {
	p, in := mustParse(b, hundredRules()), call("run_command", "command", "ls -l | wc -l", "cwd", "/workspace")
	b.ReportAllocs()
	for b.Loop() {
		if d := p.Decide(in); d.Effect != Allow {
			b.Fatal(d)
		}
	}
}

func BenchmarkLoadDefault(b *testing.B) {
	for b.Loop() {
		if _, err := Load("default", catalog); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkLoad100Rules(b *testing.B) {
	text := hundredRules()
	for b.Loop() {
		mustParse(b, text)
	}
}
