package advisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newAdvisor() *Advisor {
	c := config.Default()
	c.Network.Askable = nil
	return must(New(c))
}

func (a *Advisor) parse(text string) *policies.Policy {
	return must(policies.Parse("test", []byte(text), a.tools.Catalog()))
}

// history reads records, one a line. A decision that says nothing else is ci's, and allowed.
func history(lines ...string) Records {
	return func(yield func(*audit.Record, error) bool) {
		for _, line := range lines {
			r := &audit.Record{Type: "decision", Effect: "allow", Rule: "default", Caller: &audit.Caller{Subject: "ci"}}
			if err := json.Unmarshal([]byte(line), r); !yield(r, err) {
				return
			}
		}
	}
}

func command(line string) string {
	return fmt.Sprintf(`{"tool":"run_command","args":{"command":%s}}`, must(json.Marshal(line)))
}

func requirePassing(t *testing.T, a *Advisor, p *policies.Policy) {
	t.Helper()
	results := a.Test(p)
	if len(results) == 0 || slices.ContainsFunc(results, func(r TestResult) bool { return !r.Passed }) {
		t.Errorf("%+v\n%s", results, p.Text())
	}
}

func TestPresetsPassWithTheRealTools(t *testing.T) {
	a := newAdvisor()
	for _, name := range policies.Presets() {
		requirePassing(t, a, must(a.Load(name)))
	}
}

func TestExplainSeesLabelsAndTheApprovalThatNoPolicyWaives(t *testing.T) {
	c := config.Default()
	c.Mounts = map[string]config.Mount{"records": {Path: "/srv/records", Mode: "ro", Labels: []string{"sensitive"}}}
	a := must(New(c))
	request := map[string]any{"hosts": "a.test", "reason": "docs"}
	if e := must(a.Explain(must(a.Load("clean-room")), "request_access", request, policies.Caller{})); e.Effect != policies.Deny {
		t.Errorf("with a sensitive mount: %+v", e.Decision)
	}
	if e := must(a.Explain(a.parse("default: allow"), "request_access", request, policies.Caller{})); e.Effect != policies.Ask {
		t.Errorf("when all is allowed: %+v", e.Decision)
	}
}

func TestReplay(t *testing.T) {
	a := newAdvisor()
	p := a.parse(`
default: allow
rules:
  - {name: long, tools: [read_file], when: args.limit > 10, effect: ask}
  - {name: old, tools: [sandbox_info], when: now.getFullYear() == 2020, effect: deny}
  - {name: sealed, on: egress, when: '"sensitive" in sandbox.labels && "helper" in caller.holders', effect: deny}
  - {name: deletions, on: change, when: file.kind == "deleted", effect: ask}
  - {name: orders, on: result, when: '"instructions" in result.flags', effect: deny}
`)
	got := must(a.Replay(p, history(
		`{"tool":"read_file","args":{"path":"/workspace/a","limit":50}}`,
		`{"tool":"read_file","args":{"path":"/workspace/a","limit":50},"approvals":[{"id":"x"}]}`,
		`{"tool":"sandbox_info","args":{},"time":"2020-06-01T00:00:00Z"}`,
		`{"tool":"run_command","args":{"command":"rm x"},"effect":"deny","status":"denied","rule":"no-rm"}`,
		`{"call":"c","tool":"run_command","args":{"command":"curl a.test"},"caller":{"holders":["helper"]},"sandbox":{"labels":["sensitive"]}}`,
		`{"call":"c","type":"outcome","status":"running","flags":["instructions"]}`,
		`{"call":"c","type":"egress","egress":{"host":"a.test","port":443}}`,
		`{"type":"change","files":[{"path":"/workspace/app/a","kind":"created"},{"path":"/workspace/app/b","kind":"deleted"}]}`,
		`{"tool":"run_code","args":{"code":"[masked:key]"},"args_masked":true}`,
		`{"tool":"retired","args":{}}`,
		`{"type":"export","files":[{"path":"sha256:ab"}]}`,
		`{"type":"change","files":[{"path":"/workspace/app/.git/config","protected":true}],"approvals":[{"id":"y"}]}`,
		`{"call":"c","type":"egress","effect":"","status":"closed","egress":{"host":"a.test","port":443}}`,
		`{"tool":"run_code","effect":"deny","status":"denied","rule":"budget"}`,
		`{"tool":"run_code","effect":"deny","status":"invalid"}`,
	)))
	var changes []string
	for _, e := range got.Changes {
		changes = append(changes, fmt.Sprint(e.On, " ", e.Was, ">", e.Now, " ", e.Rule, " ", e.What))
	}
	want := []string{
		"call allow>ask long /workspace/a",
		"call allow>deny old ",
		"call deny>allow default rm x",
		"result allow>deny orders curl a.test",
		"egress allow>deny sealed a.test:443",
		"change allow>ask deletions /workspace/app/b",
	}
	if !slices.Equal(changes, want) || got.Same != 3 || got.Unjudged != 3 || got.Skipped != 2 {
		t.Errorf("%q\n%+v", changes, got)
	}
}

func TestReplaySaysWhatTheLogLacks(t *testing.T) {
	a := newAdvisor()
	p := a.parse(`rules: [{when: usage.calls < 5, effect: allow}, {on: export, when: file.type == "text/csv", effect: deny}]`)
	if got := must(
		a.Replay(p, history(`{"type":"export","files":[{"path":"/workspace/a.csv"}]}`)),
	); got.Unjudged != 1 ||
		len(got.Notes) != 1 {
		t.Errorf("%+v", got)
	}
	damage := errors.New("damaged")
	if _, err := a.Replay(p, func(yield func(*audit.Record, error) bool) { yield(nil, damage) }); !errors.Is(err, damage) {
		t.Errorf("a damaged log gave %v", err)
	}
}

func TestSuggestAllowsWhatWasUsedAndNoMore(t *testing.T) {
	a := newAdvisor()
	const held = `"sandbox":{"mounts":{"app":"review","data":"rw","unused":"rw"}}`
	records := history(
		`{"tool":"read_file","args":{"path":"/workspace/data/it's \"a\".csv"},`+held+`}`,
		`{"tool":"write_file","args":{"path":"/workspace/app/a.py","content":"x: 1\n# é"},`+held+`}`,
		`{"tool":"run_code","args":{"code":"print('a: #b')\n"}}`,
		command("cd app && timeout 5 pytest -q | tail"),
		command("$CMD 'x'\n\u202e"),
		`{"tool":"run_command","args":{"command":"git push"},"approvals":[{"id":"x"}]}`,
		`{"tool":"run_command","args":{"command":"rm -r x"},"effect":"deny","status":"denied","rule":"no-rm"}`,
		`{"tool":"fetch_url","args":{"url":"https://a.test:8443/v1"}}`,
		`{"type":"egress","egress":{"host":"a.test","port":8443}}`,
		`{"type":"egress","effect":"","status":"closed","egress":{"host":"a.test","port":8443,"secrets":["KEY"]}}`,
		`{"type":"egress","effect":"deny","rule":"token","egress":{"host":"b.test","port":443}}`,
		`{"tool":"request_access","args":{"hosts":["c.test"],"reason":"docs"},"approvals":[{"id":"y"}]}`,
	)
	s := must(a.Suggest(records))
	const mint = "glovebox token mint --subject ci --tool fetch_url --tool read_file --tool request_access --tool run_code --tool run_command --tool write_file " +
		"--mount app:review --mount data:ro --host a.test:8443 --secret KEY --askable c.test"
	if s.Mint != mint {
		t.Error(s.Mint)
	}
	p := a.parse(s.Policy)
	requirePassing(t, a, p)
	if replay := must(a.Replay(p, records)); replay.Changed+replay.Unjudged > 0 {
		t.Errorf("%+v\n%s", replay, s.Policy)
	}
	others := must(a.Replay(p, history(
		command("app"), command("$OTHER"), command("pytest; curl a.test"),
		`{"tool":"run_code","args":{"code":"1","language":"javascript"}}`,
		`{"tool":"write_file","args":{"path":"/workspace/data/a","content":""}}`,
		`{"tool":"fetch_url","args":{"url":"https://a.test/","method":"POST"}}`,
		`{"tool":"checkpoint","args":{"name":"a"}}`,
	)))
	if others.Changed != 7 || slices.ContainsFunc(others.Changes, func(e Entry) bool { return e.Now != policies.Deny }) {
		t.Errorf("%+v\n%s", others, s.Policy)
	}
}

func TestSuggestSaysWhenAnApprovalIsLost(t *testing.T) {
	s := must(
		newAdvisor().Suggest(history(command("git status"), `{"tool":"run_command","args":{"command":"git push"},"approvals":[{"id":"x"}]}`)),
	)
	if strings.Contains(s.Policy, "ask-run_command") || !strings.Contains(s.Policy, "no longer asks") {
		t.Error(s.Policy)
	}
}

func TestSuggestWithLittleToGoOn(t *testing.T) {
	a := newAdvisor()
	lines := []string{
		`{"call":"c","tool":"run_code","args_masked":true,"caller":{"subject":"a'b\ndefault: allow"},"sandbox":{"labels":["sensitive"],"mounts":{"in":"rw","out":"rw"}}}`,
		`{"call":"c","type":"outcome","reported":{"effects":{"created":["/workspace/out/a"]}}}`,
	}
	s := must(a.Suggest(history(lines...)))
	if want := `glovebox token mint --subject 'a'\''b?default: allow' --tool run_code --mount in:ro --mount out:rw`; s.Mint != want {
		t.Error(s.Mint)
	}
	if !a.parse(s.Policy).Withholds(policies.Sandbox{Labels: []string{"sensitive"}}) ||
		!strings.Contains(s.Policy, "not in the log") {
		t.Error(s.Policy)
	}
	for i := range 300 {
		lines = append(lines, command(fmt.Sprint("program", i)))
	}
	s = must(a.Suggest(history(lines...)))
	requirePassing(t, a, a.parse(s.Policy))
	if !strings.Contains(s.Policy, "too varied") {
		t.Error(s.Policy)
	}
}
