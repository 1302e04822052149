package gate

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/telemetry"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/tools"
)

// counter is a back end that only counts how often it was asked for a sandbox, which shows what got past the gate.
type counter struct{ starts atomic.Int32 }

func (*counter) Describe() sandbox.Description { return sandbox.Description{Name: "docker"} }

func (c *counter) Start(context.Context, string, sandbox.Spec) (*sandbox.Instance, error) {
	c.starts.Add(1)
	return nil, &sandbox.Unavailable{Reason: "it got to the back end"}
}

const testPolicy = `
default: allow
rules:
  - {name: no-ls, when: 'tool == "run_command" && args.command == "ls"', effect: deny}
  - {name: careful, when: 'tool == "run_command" && args.command == "rm"', effect: ask}
  - {name: not-on-docker, when: 'sandbox.backend == "docker" && sandbox.name == "bare"', effect: deny}
`

type fixture struct {
	*Gate
	t       *testing.T
	backend counter
	down    atomic.Bool
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFixture(t *testing.T) *fixture {
	f, c := &fixture{t: t}, config.Default()
	c.Home, c.Policy, c.Sandbox.Pool = t.TempDir(), filepath.Join(t.TempDir(), "policy.yaml"), 0
	if err := os.WriteFile(c.Policy, []byte(testPolicy), 0o600); err != nil {
		t.Fatal(err)
	}
	home := must(state.Open(t.Context(), c, func(what string, err error) { t.Errorf("%s: %v", what, err) }))
	f.Gate = must(New(Options{State: home, Log: zerolog.Nop(), Telemetry: must(telemetry.New(t.Context(), "")), Server: "test",
		Backend: func(context.Context) (sandbox.Backend, error) {
			if f.down.Load() {
				return nil, errors.New("the daemon is down")
			}
			return &f.backend, nil
		}}))
	t.Cleanup(func() {
		f.Close()
		_ = home.Close()
	})
	return f
}

func (f *fixture) mint(subject string, grant capabilities.Grant) string {
	if grant.Tools == nil {
		grant.Tools = []string{"*"}
	}
	claims := capabilities.Claims{Issuer: "glovebox", Audience: "glovebox", Subject: subject, TTL: time.Hour, Grant: grant}
	return must(capabilities.Mint(must(f.State.TokenKeys.Signer()), claims))
}

func (f *fixture) call(token, tool, arguments string) (*Reply, *audit.Record) {
	reply := f.Call(f.t.Context(), Request{Tool: tool, Arguments: []byte(arguments), Token: token, Transport: "stdio"})
	var last *audit.Record
	for record, err := range audit.Read(f.State.Volume, audit.Filter{Type: "decision"}) {
		last = must(record, err)
	}
	return reply, last
}

func TestEachStageRefusesWhatItIsNamedFor(t *testing.T) {
	f := newFixture(t)
	anything, revoked := f.mint("ann", capabilities.Grant{}), f.mint("bob", capabilities.Grant{})
	reader := f.mint("ann", capabilities.Grant{Tools: []string{"read_file"}})
	conditional := f.mint("ann", capabilities.Grant{When: `tool != "run_command"`})
	once := f.mint("ann", capabilities.Grant{Budget: capabilities.Budget{Calls: 1}})
	if err := f.State.Store.RevokeSubject(t.Context(), "bob"); err != nil {
		t.Fatal(err)
	}
	const pwd, ls = `{"command":"pwd"}`, `{"command":"ls"}`
	for _, c := range []struct {
		name, token, tool, arguments string
		status                       tools.Status
		effect, rule, says           string
	}{
		{"allowed", anything, "", pwd, tools.Unavailable, "allow", "default", "got to the back end"},
		{"no token", "", "", pwd, tools.Denied, "deny", "token", "there is none"},
		{"revoked", revoked, "", pwd, tools.Denied, "deny", "token", "revoked"},
		{"no such tool", anything, "run_cod", pwd, tools.Invalid, "deny", "decode", "no tool named"},
		{"the grant comes before the arguments", reader, "", `{"nonsense":1}`, tools.Denied, "deny", "token", "does not grant run_command"},
		{"the arguments before the conditions", conditional, "", `{"nonsense":1}`, tools.Invalid, "deny", "decode", "nonsense"},
		{"a server's workspace can't be spelt", anything, "", `{"command":"pwd","sandbox":"server:a"}`, tools.Invalid, "deny", "decode", "sandbox"},
		{"the conditions before the policy", conditional, "", ls, tools.Denied, "deny", "token", "holds only when"},
		{"the policy before the budget", once, "", ls, tools.Denied, "deny", "no-ls", "no-ls"},
		{"a rule asks", anything, "", `{"command":"rm"}`, tools.Denied, "ask", "careful", "needs approval"},
		{"a tool always asks", f.mint("ann", capabilities.Grant{Askable: []string{"*"}}), "request_access", `{"hosts":["a.test"],"reason":"x"}`, tools.Denied, "ask", "default", "needs approval"},
		{"a refusal has spent nothing", once, "", pwd, tools.Unavailable, "allow", "default", "got to the back end"},
		{"the budget", once, "", pwd, tools.Denied, "deny", "budget", "used up"},
	} {
		before := f.backend.starts.Load()
		reply, record := f.call(c.token, cmp.Or(c.tool, "run_command"), c.arguments)
		if reply.Status != c.status || !strings.Contains(reply.Text, c.says) || record.Effect != c.effect ||
			record.Rule != c.rule {
			t.Errorf("%s: got %q, recorded as %s by %s", c.name, reply.Text, record.Effect, record.Rule)
		}
		if ran := f.backend.starts.Load() > before; ran != (c.effect == "allow") {
			t.Errorf("%s: a sandbox was asked for: %v", c.name, ran)
		}
	}
}

func TestNoRuleIsJudgedBeforeTheBackEndIsKnown(t *testing.T) {
	f := newFixture(t)
	token := f.mint("ann", capabilities.Grant{})
	for _, want := range []string{"workspace", "not-on-docker"} {
		f.down.Store(want == "workspace")
		if reply, record := f.call(
			token,
			"run_command",
			`{"command":"pwd","sandbox":"bare"}`,
		); record.Effect != "deny" ||
			record.Rule != want {
			t.Errorf("got %q by the rule %s, want a refusal by %s", reply.Text, record.Rule, want)
		}
	}
}

func TestARefusedCallLeavesNoWorkspace(t *testing.T) {
	f := newFixture(t)
	f.call(f.mint("ann", capabilities.Grant{}), "run_command", `{"command":"ls"}`)
	if _, err := os.Stat(filepath.Join(f.Config.Home, "tenants")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the tenants' folder: %v", err)
	}
}

func TestAMintedTokenCannotPassForTheSelfSignedOne(t *testing.T) {
	f := newFixture(t)
	own, twin := must(f.OwnToken()), f.mint("local", f.Config.Offer())
	if !f.own.signed(must(f.verifier.Verify(own))) || f.own.signed(must(f.verifier.Verify(twin))) {
		t.Error("only the server's own token is self-signed")
	}
}

func TestNothingRunsUnrecorded(t *testing.T) {
	f := newFixture(t)
	token := f.mint("ann", capabilities.Grant{})
	if err := f.State.Log.Close(); err != nil {
		t.Fatal(err)
	}
	if reply, _ := f.call(
		token,
		"run_command",
		`{"command":"pwd"}`,
	); !strings.Contains(reply.Text, "nothing was run") ||
		f.backend.starts.Load() > 0 {
		t.Errorf("got %q", reply.Text)
	}
}
