package starter

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/config"
)

func TestTemplateChangesNoDefault(t *testing.T) {
	home := t.TempDir()
	t.Setenv("GLOVEBOX_HOME", home)
	want, _ := config.Load(config.Flags{})
	if created, err := Write(filepath.Join(home, "config.yaml")); !created || err != nil {
		t.Fatal(created, err)
	}
	got, err := config.Load(config.Flags{})
	if err != nil {
		t.Fatal(err)
	}
	if len(got.Mounts)+len(got.Secrets)+len(got.Network.Allow) > 0 || !reflect.DeepEqual(got.Sandbox, want.Sandbox) ||
		!reflect.DeepEqual(got.Network.Askable, want.Network.Askable) || got.Output != want.Output || got.Policy != want.Policy {
		t.Errorf("got %+v, want %+v", got, want)
	}

	examples := regexp.MustCompile(`(?m)^  # (\w+: \{)`).ReplaceAllString(template, "  $1")
	if err := os.WriteFile(got.File, []byte(examples), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := config.Load(config.Flags{}); err != nil || len(got.Mounts) != 2 || len(got.Secrets) != 1 {
		t.Errorf("with its examples switched on: %+v, %v", got, err)
	}
}

func TestAllowKeepsTheLayout(t *testing.T) {
	for _, c := range []struct{ before, after string }{
		{"", "network:\n  allow: [H]\n"},
		{"policy: strict # mine", "policy: strict # mine\nnetwork:\n  allow: [H]\n"},
		{"\ufeffnetwork:\r\n  allow:\r\n  - a.test\r\n", "\ufeffnetwork:\r\n  allow:\r\n  - H\r\n  - a.test\r\n"},
		{"network: # n\npolicy: strict\n", "network: # n\n  allow: [H]\npolicy: strict\n"},
		{"network:\n    # why\n    askable: []\n", "network:\n    allow: [H]\n    # why\n    askable: []\n"},
		{"network: {}\n", "network: {allow: [H]}\n"},
		{"network: {askable: []}\n", "network: {allow: [H], askable: []}\n"},
		{"network: {allow: [a.test]}\n", "network: {allow: [H, a.test]}\n"},
		{"network:\n  # allow: []\n  allow: [] # none\n", "network:\n  # allow: []\n  allow: [H] # none\n"},
		{"network:\n  allow:\n    [a.test]\n", "network:\n  allow:\n    [H, a.test]\n"},
		{"network:\n  allow: # later\n  block: [b.test]\n", "network:\n  allow: [H] # later\n  block: [b.test]\n"},
		{"network:\n  allow: a.test # one\n", "network:\n  allow: [a.test, H] # one\n"},
		{"network:\n  allow: ['*.EXAMPLE.com']\n", "network:\n  allow: ['*.EXAMPLE.com']\n"},
		{template, strings.Replace(template, "allow: []", "allow: [H]", 1)},
		// These are refused: the edit would change another list, or the file is broken.
		{"network:\n  allow: &hosts [a.test]\n  allow_private: *hosts\n", ""},
		{"networks: {}\n", ""},
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(c.before), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Allow(path, []string{"new.example.com"})
		want := regexp.MustCompile(`\bH\b`).ReplaceAllString(c.after, `"new.example.com"`)
		if c.after == "" {
			want = c.before
		}
		if got, _ := os.ReadFile(path); string(got) != want || (err != nil) != (c.after == "") {
			t.Errorf("%q became %q, %v", c.before, got, err)
		}
	}
}
