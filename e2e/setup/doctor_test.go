package setup

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/sandbox"
)

func TestDoctorProbesEachBackEnd(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		var findings []finding
		testkit.Check(t, json.Unmarshal([]byte(testkit.NewHost(t, on).Must("doctor", "--json")), &findings))
		if len(findings) != 1 || !findings[0].Works || len(findings[0].Protections) != len(sandbox.ProtectionNames) {
			t.Fatalf("got %+v", findings)
		}
		for _, p := range findings[0].Protections {
			if p.Level != sandbox.Enforced && p.How == "" {
				t.Errorf("%s is %s, with no reason given", p.Name, p.Level)
			}
		}
	})
}

func TestDoctorSaysWhatToFix(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	h.Env = append(h.Env, "DOCKER_HOST=unix://"+h.Path("no-daemon.sock"))
	report := strings.Join(strings.Fields(h.Must("doctor", "--backend", "auto")), " ")
	for _, want := range []string{"native works", "docker unavailable", "no-daemon.sock", "seccomp enforced", "kernel absent", "use runtime runsc"} {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in: %s", want, report)
		}
	}
	for want, flags := range map[string][]string{"start one or set DOCKER_HOST": {"--backend", "docker"}, "the mount absent": {"--mount", "absent"}} {
		if got := h.CLI(
			append([]string{"doctor"}, flags...)...); got.Code != 1 ||
			!strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("%s: %+v", flags, got)
		}
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if !strings.Contains(h.Must("completion", shell), "__complete") {
			t.Errorf("the script for %s never asks the program", shell)
		}
	}
	for typed, want := range map[string]string{"ins": "install", "token na": "narrow", "install cu": "cursor", "serve --backend d": "docker", "run --policy c": "clean-room", "run --mo": "--mount"} {
		if got := h.Must(strings.Fields("__complete " + typed)...); !strings.Contains(got, want) {
			t.Errorf("%q completes to %q", typed, got)
		}
	}
}

// finding is one back end's part of `doctor --json`.
type finding struct {
	Backend, Problem string
	Works            bool
	Languages        []string
	Protections      []sandbox.Protection
}
