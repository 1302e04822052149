// Package advisor tells an operator what a policy will do: to its own tests, to one call, and to the recorded past.
//
// It runs no call and writes nothing. Every decision comes from the engine that the gate uses, and every call is
// decoded by its own tool. What a record can't show is reported as unknown, never guessed. Results hold an agent's
// text as it was recorded, so callers sanitize them.
package advisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// Advisor knows the tools and mounts of one config.
type Advisor struct {
	config *config.Config
	tools  *tools.Set
}

// New returns the Advisor for a config.
func New(c *config.Config) (*Advisor, error) {
	set, err := tools.NewSet(c)
	if err != nil {
		return nil, err
	}
	return &Advisor{c, set}, nil
}

// Load reads a preset or a file, and checks it against the config's tools.
func (a *Advisor) Load(nameOrPath string) (*policies.Policy, error) {
	return policies.Load(nameOrPath, a.tools.Catalog())
}

func (a *Advisor) scope() *workspace.Scope {
	return workspace.NewScope(a.config, a.config.Offer(), nil)
}

// decode reads a call as the gate does. One that is well formed but beyond the scope still has an input,
// and refusal says why the gate would not get as far as the policy.
func (a *Advisor) decode(
	name string,
	given map[string]any,
	scope *workspace.Scope,
) (in policies.Input, refusal string, err error) {
	tool := a.tools.Find(name)
	if tool == nil {
		if nearest := yamlfile.Nearest(name, slices.Sorted(maps.Keys(a.tools.Catalog()))); nearest != "" {
			return in, "", fmt.Errorf("there is no tool %q; did you mean %s?", name, nearest)
		}
		return in, "", fmt.Errorf("there is no tool %q; for one of your own, give its --config", name)
	}
	raw, err := json.Marshal(given)
	if err != nil {
		return in, "", err
	}
	args, err := tool.Decode(raw, scope)
	if refused, ok := errors.AsType[*tools.Error](err); ok && refused.Status == tools.Denied && args != nil {
		refusal, err = err.Error(), nil
	}
	if err != nil {
		return in, "", err
	}
	return tool.Input(args), refusal, nil
}

// decide is the policy's answer, with the approvals that no policy can waive.
func (a *Advisor) decide(p *policies.Policy, in *policies.Input) policies.Decision {
	d := p.Decide(in)
	switch tool := a.tools.Find(in.Tool); {
	case d.Effect != policies.Allow:
	case in.On == "call" && tool != nil && tool.AsksForAccess:
		d.Effect, d.Message = policies.Ask, in.Tool+" always needs approval"
	case in.File != nil && in.File.Protected:
		d.Effect, d.Rule = policies.Ask, "protected"
	}
	return d
}

func (a *Advisor) mounts(modes map[string]string) []policies.Mount {
	var mounts []policies.Mount
	for _, name := range slices.Sorted(maps.Keys(modes)) {
		mounts = append(mounts, policies.Mount{Name: name, Mode: modes[name], Labels: a.config.Mounts[name].Labels})
	}
	return mounts
}

func sandboxName(in policies.Input) string {
	return cmp.Or(tools.Args(in.Args).Text("sandbox"), "default")
}

// TestResult is how one of a policy's tests went. Error is set when its call is malformed.
type TestResult struct {
	Name   string          `json:"name"`
	Line   int             `json:"line"`
	Passed bool            `json:"passed"`
	Expect policies.Effect `json:"expect"`
	Got    policies.Effect `json:"got,omitempty"`
	Rule   string          `json:"rule,omitempty"`
	Reason string          `json:"reason,omitempty"`
	Error  string          `json:"error,omitempty"`
}

// Test runs a policy's tests. They judge the policy alone, whatever a token or the config would refuse first.
func (a *Advisor) Test(p *policies.Policy) []TestResult {
	results := []TestResult{}
	for _, test := range p.Tests() {
		result := TestResult{Name: test.Name, Line: test.Line, Expect: test.Expect}
		if in, err := a.complete(test.Input); err != nil {
			result.Error = err.Error()
		} else {
			d := p.Decide(&in)
			result.Passed, result.Got, result.Rule, result.Reason = d.Effect == test.Expect, d.Effect, d.Rule, d.Message
		}
		results = append(results, result)
	}
	return results
}

// complete decodes the arguments that a test wrote.
func (a *Advisor) complete(in policies.Input) (policies.Input, error) {
	if in.On == "call" || in.On == "result" {
		scope := a.scope()
		for _, m := range in.Sandbox.Mounts {
			scope.Mounts[m.Name] = workspace.Mount{Mount: a.config.Mounts[m.Name], Mode: capabilities.Mode(m.Mode)}
		}
		call, _, err := a.decode(in.Tool, in.Args, scope)
		if err != nil {
			return in, err
		}
		in.Args, in.Shell, in.Argv = call.Args, call.Shell, call.Argv
	}
	in.Sandbox.Name = cmp.Or(in.Sandbox.Name, sandboxName(in))
	return in, nil
}

// Explanation is what a policy makes of one call.
type Explanation struct {
	policies.Decision
	// Refusal is set when the config refuses the call before the policy is asked.
	Refusal string           `json:"refusal,omitempty"`
	Input   policies.Input   `json:"input"`
	Rules   []policies.Match `json:"rules"`
}

// Explain judges a call from a caller that holds all that the config offers.
func (a *Advisor) Explain(p *policies.Policy, tool string, args map[string]any, caller policies.Caller) (*Explanation, error) {
	scope := a.scope()
	in, refusal, err := a.decode(tool, args, scope)
	if err != nil {
		return nil, err
	}
	modes := map[string]string{}
	for name, mount := range scope.Mounts {
		modes[name] = string(mount.Mode)
	}
	in.Caller = caller
	in.Sandbox = policies.Sandbox{Name: sandboxName(in), Backend: a.config.Sandbox.Backend, Mounts: a.mounts(modes)}
	return &Explanation{a.decide(p, &in), refusal, in, p.Explain(&in)}, nil
}
