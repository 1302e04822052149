package capabilities

import (
	"fmt"
	"slices"
	"strings"
)

// A Mode says what may be done to a mount.
type Mode string

// The modes, from least to most.
const (
	ReadOnly  Mode = "ro"
	Review    Mode = "review"
	ReadWrite Mode = "rw"
)

var modes = []Mode{ReadOnly, Review, ReadWrite}

// ParseMode reads a mode in any letter case.
func ParseMode(text string) (Mode, error) {
	m := Mode(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains(modes, m) {
		return "", fmt.Errorf("unknown mount mode %q; use ro, review or rw", text)
	}
	return m, nil
}

// Least returns the mode that allows less. An unknown mode is less than any other.
func (m Mode) Least(o Mode) Mode {
	if slices.Index(modes, o) < slices.Index(modes, m) {
		return o
	}
	return m
}

// Limits lower a sandbox's configured limits. Zero leaves one as it is.
type Limits struct {
	TimeoutSeconds int64   `json:"timeout_seconds,omitzero"`
	MemoryBytes    int64   `json:"memory_bytes,omitzero"`
	Processes      int64   `json:"processes,omitzero"`
	OpenFiles      int64   `json:"open_files,omitzero"`
	DiskBytes      int64   `json:"disk_bytes,omitzero"`
	OutputBytes    int64   `json:"output_bytes,omitzero"`
	CPUs           float64 `json:"cpus,omitzero"`
}

// A Budget bounds what a link and all below it spend together. Zero is unlimited.
type Budget struct {
	Calls          int64 `json:"calls,omitzero"`
	CallsPerMinute int64 `json:"calls_per_minute,omitzero"`
	CPUSeconds     int64 `json:"cpu_seconds,omitzero"`
	EgressBytes    int64 `json:"egress_bytes,omitzero"`
}

// A Grant is what a link allows. A nil list or map grants nothing in a root and inherits in a
// later link; an empty one grants nothing in both.
type Grant struct {
	Tools   []string        `json:"tools,omitzero"` // names, "*" or "prefix_*"
	Mounts  map[string]Mode `json:"mounts,omitzero"`
	Hosts   []string        `json:"hosts,omitzero"` // "a.test", "*.a.test:8443" or "*"; no port means 80 and 443
	Secrets []string        `json:"secrets,omitzero"`
	Askable []string        `json:"askable,omitzero"` // what a person may approve: host patterns and "mount:NAME[:MODE]"
	Limits  Limits          `json:"limits,omitzero"`
	Budget  Budget          `json:"budget,omitzero"`
	When    string          `json:"when,omitzero"` // a CEL condition, which the server evaluates for each call
}

const mountPrefix = "mount:"

// AllowsTool reports whether the grant names the tool or has a pattern for it.
func (g Grant) AllowsTool(name string) bool {
	return slices.ContainsFunc(g.Tools, func(pattern string) bool { return toolCovers(pattern, name) })
}

// toolCovers also works when name is a pattern, as two patterns are nested or disjoint.
func toolCovers(pattern, name string) bool {
	if prefix, wild := strings.CutSuffix(pattern, "*"); wild {
		return strings.HasPrefix(name, prefix)
	}
	return pattern == name
}

// AskableHosts returns the host patterns that a person may approve.
func (g Grant) AskableHosts() []string {
	return slices.DeleteFunc(slices.Clone(g.Askable), func(entry string) bool { return strings.HasPrefix(entry, mountPrefix) })
}

// AskableMount returns the most that a person may approve for a mount.
func (g Grant) AskableMount(name string) (Mode, bool) {
	var most Mode
	for _, entry := range g.Askable {
		if n, mode, ok := cutMount(entry); ok && n == name && most.Least(mode) == most {
			most = mode
		}
	}
	return most, most != ""
}

// cutMount reads "mount:NAME[:MODE]". The mode is empty when it is not a known one.
func cutMount(entry string) (name string, mode Mode, ok bool) {
	name, ok = strings.CutPrefix(entry, mountPrefix)
	if !ok {
		return "", "", false
	}
	i := strings.LastIndexByte(name, ':')
	if i < 0 {
		return name, ReadOnly, true
	}
	mode, _ = ParseMode(name[i+1:])
	return name[:i], mode, true
}

func joinMount(name string, mode Mode) string { return mountPrefix + name + ":" + string(mode) }

// An amount is one whole-number limit or budget, so that they can all be handled alike.
type amount struct {
	name  string
	value *int64
	most  int64
}

func (g *Grant) amounts() [10]amount {
	const seconds, count = 1e9, 1 << 53 // fit a time.Duration and any JSON reader
	return [...]amount{
		{"limits.timeout_seconds", &g.Limits.TimeoutSeconds, seconds},
		{"limits.memory_bytes", &g.Limits.MemoryBytes, count},
		{"limits.processes", &g.Limits.Processes, count},
		{"limits.open_files", &g.Limits.OpenFiles, count},
		{"limits.disk_bytes", &g.Limits.DiskBytes, count},
		{"limits.output_bytes", &g.Limits.OutputBytes, count},
		{"budget.calls", &g.Budget.Calls, count},
		{"budget.calls_per_minute", &g.Budget.CallsPerMinute, count},
		{"budget.cpu_seconds", &g.Budget.CPUSeconds, seconds},
		{"budget.egress_bytes", &g.Budget.EgressBytes, count},
	}
}
