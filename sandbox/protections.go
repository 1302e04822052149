package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Level is how well a protection holds.
type Level string

// The levels, strongest first.
const (
	Enforced Level = "enforced"
	Weaker   Level = "weaker"
	Absent   Level = "absent"
)

// Protection is one guard, with how it falls short and the fix when it does.
type Protection struct {
	Name  string `json:"name"`
	Level Level  `json:"level"`
	How   string `json:"how,omitempty"`
}

// ProtectionNames lists every protection, as `sandbox.require` names them.
var ProtectionNames = config.Protections

// SharedKernel is the shortfall of every back end that runs on the host's kernel.
var SharedKernel = Protection{"kernel", Absent, "shares the host's kernel; use runtime runsc or the microvm back end"}

// UncountedSwap is the shortfall of a host whose cgroups don't count swap.
var UncountedSwap = Protection{"memory", Weaker, "swap is not counted here; boot with swapaccount=1, or turn swap off"}

// protections joins what the back end declares with what its guest found.
func protections(description Description, facts wire.Facts, guardian wire.Guardian, files Place) []Protection {
	short := slices.Clone(description.Shortfalls)
	add := func(lacking bool, name string, level Level, how string) {
		if lacking {
			short = append(short, Protection{name, level, how})
		}
	}
	const scopesSignals, guardsSockets = 6, 9
	add(facts.Landlock == 0, "landlock", Absent, "this kernel or runtime has no Landlock; mounts and seccomp still hold")
	add(
		facts.Landlock < scopesSignals,
		"landlock",
		Weaker,
		"before Linux 6.12 it does not scope signals, nor guard Unix sockets that appear in a mount later",
	)
	add(
		facts.Landlock < guardsSockets,
		"landlock",
		Weaker,
		"this kernel's Landlock does not guard Unix sockets that appear in a mount later",
	)
	add(guardian.Trace == "off", "trace", Absent, "guardian.trace is off")
	add(
		!facts.Trace,
		"trace",
		Absent,
		"this runtime has no seccomp notification, so programs and direct connections are not recorded",
	)
	add(!guardian.Decoys, "decoys", Absent, "guardian.decoys is off")
	add(len(facts.Decoys) == 0, "decoys", Absent, "no decoy could be planted")
	add(!slices.Contains(facts.Decoys, "/etc/shadow"), "decoys", Weaker, "/etc/shadow is not a decoy here")
	add(
		files == Bound || files == InVolume,
		"disk",
		Weaker,
		"measured, so a burst can overshoot until its job is killed; with storage.keep 0, files have a fixed size in memory",
	)
	confined := strings.HasSuffix(facts.Label, "(enforce)") || strings.Contains(facts.Label, ":container_t:") ||
		strings.Contains(facts.Label, ":glovebox_t:")
	add(!confined, "mac", Absent, "no AppArmor or SELinux profile is enforced; see sandbox.apparmor and sandbox.selinux")

	all := make([]Protection, len(ProtectionNames))
	for i, name := range ProtectionNames {
		all[i] = Protection{Name: name, Level: Enforced}
		if first := slices.IndexFunc(short, func(p Protection) bool { return p.Name == name }); first >= 0 {
			all[i] = short[first]
		}
	}
	return all
}

// require refuses a sandbox that lacks one of the named protections.
func require(names []string, backend string, have []Protection) error {
	for _, p := range have {
		if p.Level != Enforced && slices.Contains(names, p.Name) {
			return &Unavailable{fmt.Sprintf("sandbox.require names %s, which is %s on %s: %s", p.Name, p.Level, backend, p.How)}
		}
	}
	return nil
}
