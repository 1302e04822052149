package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

// newHome gives a folder that is both the user's home and Glovebox's.
func newHome(t *testing.T) string {
	home := t.TempDir()
	for _, name := range []string{"HOME", "USERPROFILE", "GLOVEBOX_HOME"} {
		t.Setenv(name, home)
	}
	return home
}

func load(t *testing.T, text string, flags Flags) (*Config, error) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(os.Getenv("GLOVEBOX_HOME"), "config.yaml"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(flags)
}

func mustLoad(t *testing.T, text string, flags Flags) *Config {
	t.Helper()
	c, err := load(t, text, flags)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	c.Text = ""
	return c
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	newHome(t)
	const clean = "sandbox:\n  backend: native\n  limits: {memory: 512MiB, timeout: 30s}\nnetwork:\n  allow: [api.example.com]\nmounts:\n  data: {path: data, mode: ro}\npolicy: strict\n"
	want := mustLoad(t, clean, Flags{})
	for _, change := range [][2]string{
		{"sandbox:", "\ufeffsandbox:"}, {"\n", "\r\n"}, {"512MiB", "512m"}, {"512MiB", "512 MB"}, {"30s", "30"}, {"native", "Native"},
		{"api.example.com", "API.Example.COM"}, {"api.example.com", `"https://api.example.com/"`}, {"[api.example.com]", "api.example.com"},
		{"path: data", "path: ~/data/"}, {", mode: ro", ""}, {"mode: ro", "mode: RO"}, {"strict", "Strict"},
	} {
		if got := mustLoad(t, strings.ReplaceAll(clean, change[0], change[1]), Flags{}); !reflect.DeepEqual(got, want) {
			t.Errorf("with %q:\n got %+v\nwant %+v", change[1], got, want)
		}
	}
}

func TestFaultsNameLineAndCause(t *testing.T) {
	newHome(t)
	for text, cause := range map[string]string{
		"sandbox: {backnd: native}":                              "backend",
		"sandbox: {backend: podman}":                             "not one of auto",
		"sandbox: {limits: {memory: 512}}":                       "unit",
		"sandbox: {limits: {timeout: 2h, max_timeout: 1h}}":      "more than max_timeout",
		"sandbox: {require: [magic]}":                            "not one of files",
		"mounts: {a: {mode: ro}}":                                "give a path",
		"mounts: {a: {path: a, private: [../b]}}":                "inside the mount",
		"mounts: {../a: {path: a}}":                              "a name has",
		"secrets: {KEY: {from_env: KEY}}":                        "name the hosts",
		"network: {addresses: {a.test: [nowhere]}}":              "not an IP address",
		"servers: {git: {command: [x], mounts: [app]}}":          "not under mounts",
		"tools: [{name: t, command: [cat, '{{missing}}']}]":      "not one of the tool's parameters",
		"tools: [{name: t, command: ['{{p}}'], parameters: {}}]": "fixed program",
		"sanitizer: {patterns: {id: '('}}":                       "missing closing",
		"tokens: {audience: ''}":                                 "can't be empty",
		"policy: ''":                                             "can't be empty",
		"guardian: {tripwires: [/tmp/../etc/x]}":                 "under /tmp",
		"version: 2":                                             "reads version 1",
	} {
		if _, err := load(
			t,
			"# a comment\n"+text,
			Flags{},
		); err == nil || !strings.Contains(err.Error(), "config.yaml:2: ") ||
			!strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want line 2 and %q", text, err, cause)
		}
	}
}

func TestAValueNeverBecomesAShellLine(t *testing.T) {
	for before, want := range map[string]bool{
		"sh -c": true, "/bin/bash -lc": true, "bash -ce": true, "sh -c --": true, "bash -c -o pipefail": true, "bash -euo pipefail -c": true,
		"env A=b sh -c": true, "sh wrapper bash -c": true, "sh -c line": false, "sh -c line sh": false, "sh script -c": false, "wc -c": false,
	} {
		if isShellLine(strings.Fields(before)) != want {
			t.Errorf("after %q, want %v", before, want)
		}
	}
}

func TestADefaultTimeoutGivesWay(t *testing.T) {
	newHome(t)
	for text, want := range map[string]time.Duration{"timeout: 2h": 2 * time.Hour, "max_timeout: 1m": time.Minute} {
		if l := mustLoad(
			t,
			"sandbox: {limits: {"+text+"}}",
			Flags{},
		).Sandbox.Limits; l.Timeout.D() != want ||
			l.MaxTimeout.D() != want {
			t.Errorf("%s: got %+v", text, l)
		}
	}
}

func TestMountFlags(t *testing.T) {
	home := newHome(t)
	const file = "mounts: {records: {path: ~/hr, labels: [Sensitive], askable: true}, more: {path: ~/more, askable: true}}"
	c := mustLoad(t, file, Flags{Mounts: []string{"~/a/data", "~/b/data:rw", "~/a/data:review", "~/My Files", "~/資料", "~/hr"}})
	want := map[string]capabilities.Mode{"data": "review", "data-2": "rw", "My-Files": "ro", "folder": "ro", "records": "ro"}
	if offer := c.Offer(); !reflect.DeepEqual(offer.Mounts, want) || !slices.Contains(offer.Askable, "mount:more:ro") {
		t.Errorf("got %+v", offer)
	}
	if c.Mounts["data-2"].Path != filepath.Join(home, "b", "data") ||
		!slices.Equal(c.Mounts["records"].Labels, []string{"sensitive"}) {
		t.Errorf("got %+v", c.Mounts)
	}
	for want, flags := range map[string]Flags{
		"--mount ~/x/records": {Mounts: []string{"~/x/records"}}, "--mount: ": {Mounts: []string{""}},
		"--backend: ": {Backend: "podman"}, "--allow-host: ": {AllowHosts: []string{"a b"}},
	} {
		if _, err := load(t, file, flags); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheWorkingDirectoryIsNeverRead(t *testing.T) {
	t.Chdir(newHome(t))
	mustLoad(t, "policy: strict", Flags{})
	t.Setenv("GLOVEBOX_HOME", t.TempDir())
	if c, err := Load(Flags{}); err != nil || c.Policy != "default" || c.File != "" {
		t.Errorf("got %+v, %v", c, err)
	}
	if c, err := Load(Flags{File: "config.yaml"}); err != nil || c.Policy != "strict" {
		t.Errorf("got %+v, %v", c, err)
	}
	if _, err := Load(Flags{File: "absent.yaml"}); err == nil {
		t.Error("a file that was named may not be absent")
	}
}

func TestSecretsAreReadAndTheirFilesForbidden(t *testing.T) {
	home := newHome(t)
	c := mustLoad(t, "policy: rules.yaml\nsecrets: {KEY: {from_file: key.txt, hosts: [a.test]}}", Flags{})
	for _, name := range []string{"", "config.yaml", "rules.yaml", "key.txt"} {
		if !slices.Contains(c.Forbidden(), filepath.Join(home, name)) {
			t.Errorf("%q is not in %v", name, c.Forbidden())
		}
	}
	for content, want := range map[string]string{"\ufeffmade-up\r\n": "made-up", "\n": ""} {
		if err := os.WriteFile(filepath.Join(home, "key.txt"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if values, err := c.SecretValues(); values["KEY"] != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %v, %v", content, values, err)
		}
	}
}
