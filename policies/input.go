// Package policies decides calls, and the events within them, by rules written in CEL.
//
// Its invariants:
//   - Deny beats ask and ask beats allow, whatever the order of the rules.
//   - A rule that applies and cannot be evaluated denies.
//   - Every condition is type-checked at load, and bounded in size, cost and time.
//   - What a shell line runs is either known or listed as a command named "?".
//   - A Policy never changes once loaded, and is safe for concurrent use.
//
// The file format and the CEL environment are specified in docs/policy.md.
package policies

import (
	"strings"
	"time"
)

// Type is the type of a tool's argument.
type Type string

// The argument types, each with the Go type that Input.Args holds for it.
const (
	String     Type = "string"      // string
	Int        Type = "int"         // int64
	Number     Type = "number"      // float64
	Bool       Type = "bool"        // bool
	StringList Type = "string_list" // []string
	StringMap  Type = "string_map"  // map[string]string
)

// Catalog maps each tool to the types of its arguments. A key "NAME_*" with a nil map stands for
// another MCP server's tools, whose arguments are not typed. It must not change once handed over.
type Catalog map[string]map[string]Type

// key returns the entry that covers a tool: its own, or the longest "NAME_*".
func (c Catalog) key(tool string) (key string, ok bool) {
	if _, ok := c[tool]; ok {
		return tool, true
	}
	for k := range c {
		if len(k) > len(key) && selects(k, tool) {
			key = k
		}
	}
	return key, key != ""
}

func isPattern(name string) bool { return strings.HasSuffix(name, "*") }

// selects reports whether a name, or a pattern that ends in "*", covers a tool.
func selects(pattern, tool string) bool {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return strings.HasPrefix(tool, prefix)
	}
	return pattern == tool
}

// Effect is what a rule or a decision says. The zero value is not a valid one.
type Effect string

// The effects, from the weakest to the strongest.
const (
	Allow Effect = "allow"
	Ask   Effect = "ask"
	Deny  Effect = "deny"
)

const (
	onCall   = "call"
	onEgress = "egress"
	onChange = "change"
	onExport = "export"
	onResult = "result"
)

var events = []string{onCall, onEgress, onChange, onExport, onResult}

// Caller is who a token speaks for.
type Caller struct {
	Issuer  string   `json:"issuer,omitempty" yaml:"issuer"`
	Subject string   `json:"subject,omitempty" yaml:"subject"`
	Holders []string `json:"holders,omitempty" yaml:"holders"`
}

// Mount is a host folder that a sandbox holds.
type Mount struct {
	Name   string   `json:"name" yaml:"name"`
	Mode   string   `json:"mode" yaml:"mode" enum:"ro,review,rw"`
	Labels []string `json:"labels,omitempty" yaml:"labels"`
}

// Sandbox is where a call runs. Rules see its Labels together with those of its Mounts.
type Sandbox struct {
	Name    string   `json:"name,omitempty" yaml:"name"`
	Backend string   `json:"backend,omitempty" yaml:"backend"`
	Labels  []string `json:"labels,omitempty" yaml:"labels"`
	Mounts  []Mount  `json:"mounts,omitempty" yaml:"mounts"`
}

// Usage is what the caller has spent so far.
type Usage struct {
	Calls       int64 `json:"calls" yaml:"calls"`
	CPUSeconds  int64 `json:"cpu_seconds" yaml:"cpu_seconds"`
	EgressBytes int64 `json:"egress_bytes" yaml:"egress_bytes"`
}

// Egress is a connection or request about to leave a sandbox.
type Egress struct {
	Host    string `json:"host" yaml:"host"`
	Port    int64  `json:"port" yaml:"port"`
	Method  string `json:"method,omitempty" yaml:"method"`
	Path    string `json:"path,omitempty" yaml:"path"`
	Visible bool   `json:"visible" yaml:"visible" doc:"Whether method and path are known. In a test, true when either is given."`
}

// File is a file about to be applied to the host or exported.
type File struct {
	Path      string   `json:"path" yaml:"path"` // in the sandbox
	Mount     string   `json:"mount,omitempty" yaml:"mount"`
	Kind      string   `json:"kind,omitempty" yaml:"kind" enum:"created,modified,deleted"`
	Size      int64    `json:"size" yaml:"size"`
	Type      string   `json:"type,omitempty" yaml:"type"`
	Protected bool     `json:"protected,omitempty" yaml:"protected"`
	Flags     []string `json:"flags,omitempty" yaml:"flags"`
}

// Result is a call's result, sanitized and about to be returned.
type Result struct {
	Status string   `json:"status" yaml:"status"`
	Flags  []string `json:"flags,omitempty" yaml:"flags"`
}

// Input is everything that rules can see of one event.
type Input struct {
	On      string         `json:"on"` // call (also when empty), egress, change, export or result
	Tool    string         `json:"tool,omitempty"`
	Args    map[string]any `json:"args,omitempty"`  // every argument, defaulted
	Shell   *string        `json:"shell,omitempty"` // parsed into `commands` only when a rule needs it
	Argv    []string       `json:"argv,omitempty"`  // stands in for Shell with the operator's own tools
	Caller  Caller         `json:"caller"`
	Sandbox Sandbox        `json:"sandbox"`
	Usage   Usage          `json:"usage"`
	Now     time.Time      `json:"now,omitzero"` // the present when zero
	Egress  *Egress        `json:"egress,omitempty"`
	File    *File          `json:"file,omitempty"`
	Result  *Result        `json:"result,omitempty"`
}

func (in *Input) event() string {
	if in.On == "" {
		return onCall
	}
	return in.On
}

// Decision is a policy's answer. Rule is "default" when no rule matched.
type Decision struct {
	Effect   Effect `json:"effect"`
	Rule     string `json:"rule"`
	Message  string `json:"message,omitempty"`
	Operator bool   `json:"operator,omitempty"` // only the operator may approve, not the client's user
}

// Match tells what one rule made of an input. A rule that could not be evaluated matches, with Deny.
type Match struct {
	Rule    string `json:"rule"`
	Line    int    `json:"line"`
	Effect  Effect `json:"effect"`
	Matched bool   `json:"matched"`
	Why     string `json:"why"`
}

// Test is one of a file's tests. Input.Args are as written, not yet defaulted, and Input.Shell is unset.
type Test struct {
	Name   string `json:"name"`
	Line   int    `json:"line"`
	Input  Input  `json:"input"`
	Expect Effect `json:"expect"`
}
