package policies

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestExpressions(t *testing.T) {
	c := NewConditions(catalog)
	in := call("fetch_url", "url", "https://user@API.Example.com.:8443/a", "headers", map[string]string{"A": "b"})
	in.Caller.Holders = []string{"a", "b"}
	in.Sandbox.Mounts = []Mount{{Name: "m", Labels: []string{"x"}}}
	for _, expr := range []string{
		`"/data/a".within("/data/") && "/data".within("/data") && "/a".within("/") && "/workspace/app/a".within("app")`,
		`!"/data-old".within("/data") && !"/data/../etc".within("/data") && !"data/a".within("data") && !"?".within("/")`,
		`"/a/b/c.py".glob("*.{py,go}") && !"/a/b.py/c".glob("*.py") && !"/a/b/c.py".glob("/a/*.py") && "/a/c.py".glob("/a/**/?.py")`,
		`"/a/b\n/é1".glob("/a/**/é[0-9]") && "/a".glob("/a/**") && !"/ab".glob("/a/**") && !"/a/b".glob("/a[!x]b") && !"/axb".glob("a.b")`,
		`args.url.host() == "api.example.com" && args.url.host().inDomain("Example.com") && !"badexample.com".inDomain("example.com")`,
		`"/a/B.TXT".base().lower().split(".") == ["b", "txt"]`,
		`args.headers.A == "b" && args.headers["A"].matches("b") && args.headers.all(k, args.headers[k] + k == "bA")`,
		`caller.holders.map(h, h + h).filter(h, h != "aa") == ["bb"] && caller.holders.exists_one(h, h == "a")`,
		`caller.holders.all(tool, size(tool) == 1) && tool == "fetch_url"`,
		`sandbox.mounts.all(sandbox, sandbox.name == "m") && sandbox.labels == ["x"] && sandbox.mounts[0].labels[0] == "x"`,
		`(external ? tool : args.url).startsWith("https") && (external ? tool : args.url).matches("^h")`,
		`commands.size() == 1 && commands[0].name == "?" && !commands[0].literal`,
		`tool != "read_file" || args.path == "a"`,
		`args.path == "a" || now > timestamp("2020-01-01T00:00:00Z")`,
	} {
		if err := c.Check(expr, in); err != nil {
			t.Errorf("%s: %v", expr, err)
		}
	}
	for expr, want := range map[string]string{
		`tool == "a"`: "is false", `args.path != "a"`: "could not be evaluated", `args.pth == ""`: "did you mean args.path?",
		`"a b".host() != ""`: "could not be evaluated", `dyn(1).within("/")`: "could not be evaluated", `dyn(1).base() == ""`: "could not be evaluated",
		`dyn(1)`: "could not be evaluated", ``: "is empty", `egress.port == 1`: "not available",
	} {
		if err := c.Check(expr, in); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", expr, err, want)
		}
	}
}

func TestConditions(t *testing.T) {
	c := NewConditions(Catalog{"read_file": catalog["read_file"]})
	if c.Validate(`args.path == "a"`) != nil || c.Validate(`args.pth == "a"`) == nil || c.Validate(`args.path > 1`) == nil {
		t.Error("Validate misjudges names or types")
	}
	if !c.ReadsUsage("usage.calls < 3") || c.ReadsUsage("true") || c.Check("true", call("restore")) == nil {
		t.Error("usage or an unknown tool is misjudged")
	}
	for i := range maxCachedConditions + 10 {
		if err := c.Check(fmt.Sprint(i, " >= 0"), call("read_file")); err != nil || len(c.cache) > maxCachedConditions {
			t.Fatal(err, len(c.cache))
		}
	}
	c = NewConditions(catalog)
	const untyped = "has(args.id) && args.id == 7"
	if err := errors.Join(c.Validate(untyped), c.Check(untyped, call("tracker_open", "id", 7.0))); err != nil {
		t.Error(err)
	}
}

func TestCostIsBounded(t *testing.T) {
	const ten = "[0,1,2,3,4,5,6,7,8,9]"
	in := call("write_file", "content", strings.Repeat("a", 4<<20))
	for name, expr := range map[string]string{
		"nested loops":   strings.Repeat(ten+".all(x, ", 9) + "true" + strings.Repeat(")", 9),
		"doubled text":   "[args.content]" + strings.Repeat(".map(s, s + s)", 12) + ".size() > 0",
		"shared lists":   "[[1]]" + strings.Repeat(".map(l, [l, l, l, l, l, l, l, l])", 12) + ".all(l, l == l)",
		"joined text":    "size(args.content" + strings.Repeat(" + args.content", 20) + ") > 0",
		"a slow pattern": `args.content.matches("(a?){400}b")`,
	} {
		p := mustParse(t, "rules: [{effect: allow, tools: write_file, when: '"+expr+" || true'}]")
		if d := p.Decide(in); d.Effect != Deny || !strings.Contains(d.Message, " on this input") {
			t.Errorf("%s: %+v", name, d)
		}
	}
	p := mustParse(t, `rules: [{effect: allow, when: '!args.content.lower().contains("b")'}]`)
	if d := p.Decide(in); d.Effect != Allow {
		t.Errorf("an ordinary rule on a large file: %+v", d)
	}
}

func TestALoopOverAMapPaysForEveryKey(t *testing.T) {
	headers := map[string]string{}
	for i := range 2000 {
		headers[fmt.Sprint(i)] = ""
	}
	p := mustParse(t, `rules: [{effect: allow, when: 'args.headers.all(a, args.headers.exists(b, true))'}]`)
	if d := p.Decide(call("fetch_url", "headers", headers)); d.Effect != Deny || !strings.Contains(d.Message, " on this input") {
		t.Errorf("%+v", d)
	}
}

func TestTimeIsBounded(t *testing.T) {
	p, err := compileCondition(`tool.split("").all(c, c == "a")`, eventEnvironment(onCall))
	if err != nil {
		t.Fatal(err)
	}
	s := newScope(&Input{Tool: strings.Repeat("a", 1000)}, false)
	s.meter.started = time.Now().Add(-2 * maxTime)
	if _, err := p.holds(s); err == nil || !strings.Contains(err.Error(), "too long") {
		t.Error(err)
	}
}

func TestClaims(t *testing.T) {
	claims := map[string]any{"sub": "ada", "scope": "a b", "groups": []any{"dev"}, "org": map[string]any{"seats": 2.0}}
	f, err := CompileClaims(
		`{"tools": claims.scope.split(" "), "dev": "dev" in claims.groups, "n": 3, "org": claims.org, "x": null, "home": "h-" + claims.sub}`,
	)
	if err != nil {
		t.Fatal(err)
	}
	want := map[string]any{"tools": []any{"a", "b"}, "dev": true, "n": 3.0, "org": claims["org"], "x": nil, "home": "h-ada"}
	if got, err := f(claims); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, expr := range []string{`claims.missing`, `{1: 2}`, `b"a"`, "[1]" + strings.Repeat(".map(l, [l, l, l, l, l])", 6)} {
		f, err := CompileClaims(expr)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := f(claims); err == nil {
			t.Errorf("%s gave %.50v", expr, got)
		}
	}
	if _, err := CompileClaims(`claim.sub`); err == nil {
		t.Error("a typo compiled")
	}
}
