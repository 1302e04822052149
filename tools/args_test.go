package tools

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func decode(t *testing.T, tool, raw string) (Args, error) {
	t.Helper()
	c := config.Default()
	c.Mounts = map[string]config.Mount{"app": {Path: "/srv/app", Mode: "review"}, "win": {Path: `C:\Users\Ana\data`, Mode: "ro"}}
	set, err := NewSet(c)
	if err != nil {
		t.Fatal(err)
	}
	grant := capabilities.Grant{Mounts: map[string]capabilities.Mode{"app": capabilities.Review, "win": capabilities.ReadOnly}}
	return set.Find(tool).Decode([]byte(raw), workspace.NewScope(c, grant, nil))
}

func TestArgumentsAreUnderstoodBeforeRulesSeeThem(t *testing.T) {
	for _, c := range []struct {
		tool, raw, name string
		want            any
	}{
		{"run_code", `{"code":"1","timeout_seconds":"20"}`, "timeout_seconds", 20.0},
		{"run_code", `{"code":"1","timeout_seconds":null}`, "timeout_seconds", 300.0},
		{"run_code", `{"code":"1","language":null}`, "language", "python"},
		{"run_code", `{"code":"1","language":"Python"}`, "language", "python"},
		{"run_code", `{"code":"1","language":"py"}`, "language", "python"},
		{"run_code", `{"code":"1","language":"JS"}`, "language", "javascript"},
		{"run_code", `{"code":"1","language":"sh"}`, "language", "bash"},
		{"run_code", `{"code":"1","fresh":"True"}`, "fresh", true},
		{"run_code", `{"code":"1","sandbox":""}`, "sandbox", "default"},
		{"run_code", `"{\"code\":42}"`, "code", "42"},
		{"run_command", `{"command":"x","background":true}`, "timeout_seconds", 3600.0},
		{"read_file", `{"path":"a","limit":5.0}`, "limit", int64(5)},
		{"read_file", `{"path":"/srv/app/x/../a"}`, "path", "/workspace/app/a"},
		{"read_file", `{"path":"/srv/app-old/a"}`, "path", "/srv/app-old/a"},
		{"read_file", `{"path":"c:\\users\\ana\\data\\Q1.csv"}`, "path", "/workspace/win/Q1.csv"},
		{"export_files", `{"paths":"[\"a\", \"b\"]"}`, "paths", []string{"/workspace/a", "/workspace/b"}},
		{"export_files", `{"paths":"[draft].txt"}`, "paths", []string{"/workspace/[draft].txt"}},
		{"apply_changes", `{"paths":["a","app/b"]}`, "paths", []string{"/workspace/app/a", "/workspace/app/b"}},
		{"apply_changes", `null`, "mount", "app"},
		{"fetch_url", `{"url":"https://example.test/","headers":"{\"Accept\":\"text/csv\"}"}`, "headers", map[string]string{"Accept": "text/csv"}},
	} {
		args, err := decode(t, c.tool, c.raw)
		if err != nil || !reflect.DeepEqual(args[c.name], c.want) {
			t.Errorf("%s %s: %s is %#v (%v), want %#v", c.tool, c.raw, c.name, args[c.name], err, c.want)
		}
	}
}

func TestDecodeJSON(t *testing.T) {
	value, err := decodeJSON([]byte(`{"a":[9007199254740993,{"b":0.5}],"c":[],"d":"\ud800"}`))
	want := map[string]any{"a": []any{int64(9007199254740993), map[string]any{"b": 0.5}}, "c": []any{}, "d": "\ufffd"}
	if err != nil || !reflect.DeepEqual(value, want) {
		t.Errorf("got %#v, %v", value, err)
	}
	for _, c := range [][2]string{
		{`{"a":`, "are not valid JSON"},
		{`{} {}`, "are not one JSON value"},
		{`[{"a":1,"\u0061":2}]`, `have the key "a" twice`},
		{strings.Repeat("[", 33) + strings.Repeat("]", 33), "are nested more than 32 deep"},
		{"[" + strings.Repeat("0,", 100_000) + "0]", "hold more than 100000 items"},
		{`[1e999]`, "out of range"},
	} {
		if _, err := decodeJSON([]byte(c[0])); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%.40s: got %v, want %q", c[0], err, c[1])
		}
	}
}

func TestBadArgumentsNameTheirFault(t *testing.T) {
	for _, c := range [][3]string{
		{"run_code", `{}`, "code is required"},
		{"run_code", `[]`, "must be an object"},
		{"run_code", `{"code":"1","code":"2"}`, "twice"},
		{"run_code", `{"code":"1","Code":"2"}`, `no argument "Code"`},
		{"run_code", `{"code":"1","languagee":"js"}`, "did you mean language?"},
		{"run_code", `{"code":"1","language":"cobol"}`, "python, javascript, bash"},
		{"run_code", `{"code":"a\u0000"}`, "NUL"},
		{"run_code", `{"code":"1","timeout_seconds":"NaN"}`, "must be a number"},
		{"run_code", `{"code":"1","timeout_seconds":-1}`, "must be from 0"},
		{"run_code", `{"code":"1","sandbox":"../x"}`, "letters"},
		{"run_code", `{"code":` + strings.Repeat("[", 40), "nested"},
		{"read_file", `{"path":"a","limit":1.5}`, "whole number"},
		{"read_file", `{"path":"D:\\out\\b.txt"}`, "Windows path"},
		{"write_file", `{"path":"a","content":"!","encoding":"base64"}`, "not base64"},
		{"export_files", `{"paths":[]}`, "1 to 1000"},
		{"apply_changes", `{"paths":["../../etc"]}`, "not in /workspace/app"},
	} {
		_, err := decode(t, c[0], c[1])
		if refusal, is := errors.AsType[*Error](
			err,
		); !is || refusal.Status != Invalid ||
			!strings.Contains(refusal.Message, c[2]) {
			t.Errorf("%s %s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}
