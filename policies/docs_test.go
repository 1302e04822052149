package policies

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func manual(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestManualsPoliciesPassTheirTests(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual(t), -1)
	if len(blocks) == 0 {
		t.Fatal("no examples")
	}
	for _, block := range blocks {
		runTests(t, mustParse(t, block[1]))
	}
}

func TestManualHasATrueExampleOfEverything(t *testing.T) {
	in := call("run_command", "command", "CI=1 pytest -q <in.txt 2>/dev/null | tail", "timeout_seconds", 30.0)
	in.Now = time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)
	in.Caller = Caller{Issuer: "https://id.example.com", Subject: "ada"}
	in.Sandbox = Sandbox{Name: "default", Backend: "docker", Mounts: []Mount{{"app", "review", []string{"sensitive"}}}}
	in.Egress = &Egress{"api.example.com", 443, "GET", "/v1/items", true}
	in.File = &File{Path: "/workspace/app/src/a.sh", Mount: "app", Type: "text/plain", Flags: []string{"script"}}
	in.Result = &Result{"ok", []string{"instructions"}}

	examples := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([\\w.]+)[^`]*` \\|.*\\| `([^`]+)` \\|$").FindAllStringSubmatch(manual(t), -1) {
		examples[row[1]] = row[2]
	}
	names := []string{"args.NAME", "within", "glob", "matches", "base", "lower", "split", "host", "inDomain"}
	for _, v := range variables {
		names = append(names, v.name)
	}
	for _, field := range commandType.names {
		names = append(names, "c."+field)
	}
	for _, name := range names {
		root, _, _ := strings.Cut(name, ".")
		in.On = onCall
		if root == "file" {
			in.On = onChange
		} else if slices.Contains(events, root) {
			in.On = root
		}
		if !strings.Contains(examples[name], strings.TrimSuffix(name, "NAME")) {
			t.Errorf("%s has no example", name)
			continue
		}
		p := mustParse(t, "rules:\n  - on: "+in.On+"\n    name: example\n    effect: allow\n    when: |\n      "+examples[name])
		if d := p.Decide(in); d.Rule != "example" || d.Effect != Allow {
			t.Errorf("%s: %+v", examples[name], d)
		}
	}
}
