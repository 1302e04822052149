package workspace

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/internal/units"
)

// Scope is what a caller has: its token's grant and its approved access, cut down to what the config offers.
type Scope struct {
	Mounts        map[string]Mount
	Hosts         []string
	Secrets       []string
	AskableHosts  []string
	AskableMounts map[string]capabilities.Mode
	Limits        config.Limits
	// Server is set for the sandbox of another MCP server.
	Server *config.Server
	// inherited are the caller's labels, which such a sandbox carries too: the caller can send it what it has read.
	inherited []string
}

// Mount is a configured mount in the mode that the caller has.
type Mount struct {
	config.Mount
	Mode capabilities.Mode
}

// NewScope works out a scope.
func NewScope(c *config.Config, grant capabilities.Grant, approved []store.Access) *Scope {
	s := &Scope{
		Mounts:        map[string]Mount{},
		AskableMounts: map[string]capabilities.Mode{},
		Limits:        leastLimits(c.Sandbox.Limits, grant.Limits),
		Hosts: hostname.Intersect(
			c.Network.Hosts(),
			grant.Hosts,
		),
		AskableHosts: hostname.Intersect(c.Network.Askable, grant.AskableHosts()),
	}
	for name, mount := range c.Mounts {
		if mode, granted := grant.Mounts[name]; granted {
			s.Mounts[name] = Mount{mount, mode.Least(capabilities.Mode(mount.Mode))}
		}
		if mode, askable := grant.AskableMount(name); askable && mount.Askable {
			s.AskableMounts[name] = mode.Least(capabilities.Mode(mount.Mode))
		}
	}
	for _, name := range grant.Secrets {
		if _, offered := c.Secrets[name]; offered {
			s.Secrets = append(s.Secrets, name)
		}
	}
	// What was approved still has to be askable, since the config may have changed since.
	for _, access := range approved {
		name, mode := config.SplitMode(access.Value)
		if most, askable := s.AskableMounts[name]; access.Kind == "mount" && askable {
			// An approval never takes away a mode that the caller has.
			if had, has := s.Mounts[name]; !has || had.Mode.Least(mode.Least(most)) == had.Mode {
				s.Mounts[name] = Mount{c.Mounts[name], mode.Least(most)}
			}
		} else if access.Kind == "host" && hostname.Covers(s.AskableHosts, access.Value) {
			s.Hosts = append(s.Hosts, access.Value)
		}
	}
	return s
}

// ForServer cuts the scope down to what a server's entry names.
func (s *Scope) ForServer(server config.Server, callerLabels []string) *Scope {
	narrow := &Scope{
		Mounts:    map[string]Mount{},
		Hosts:     hostname.Intersect(s.Hosts, server.Hosts),
		Limits:    s.Limits,
		Server:    &server,
		inherited: union(s.Labels(), callerLabels),
	}
	for _, entry := range server.Mounts {
		name, mode := config.SplitMode(entry)
		if mount, granted := s.Mounts[name]; granted {
			mount.Mode = mount.Mode.Least(cmp.Or(mode, mount.Mode))
			if mount.Mode == capabilities.Review {
				mount.Mode = capabilities.ReadOnly // nobody could review or apply its changes
			}
			narrow.Mounts[name] = mount
		}
	}
	for _, secret := range server.Secrets {
		if slices.Contains(s.Secrets, secret) {
			narrow.Secrets = append(narrow.Secrets, secret)
		}
	}
	return narrow
}

func least[T ~int64 | ~float64](offered, granted T) T {
	if granted > 0 {
		return min(offered, granted)
	}
	return offered
}

func leastLimits(l config.Limits, granted capabilities.Limits) config.Limits {
	l.MaxTimeout = least(l.MaxTimeout, units.Duration(min(granted.TimeoutSeconds, 1<<30)*int64(time.Second)))
	l.Timeout = min(l.Timeout, l.MaxTimeout)
	l.Memory, l.Disk = least(l.Memory, units.Size(granted.MemoryBytes)), least(l.Disk, units.Size(granted.DiskBytes))
	l.Output, l.CPUs = max(256, least(l.Output, units.Size(granted.OutputBytes))), max(0.01, least(l.CPUs, granted.CPUs))
	l.Processes, l.OpenFiles = least(l.Processes, granted.Processes), least(l.OpenFiles, granted.OpenFiles)
	return l
}

// MountNames lists the mounts in order.
func (s *Scope) MountNames() []string { return slices.Sorted(maps.Keys(s.Mounts)) }

// ReviewMounts lists the review mounts in order.
func (s *Scope) ReviewMounts() []string {
	return slices.DeleteFunc(s.MountNames(), func(name string) bool { return s.Mounts[name].Mode != capabilities.Review })
}

// mountModes lists each mount as NAME:MODE.
func (s *Scope) mountModes() string {
	var shape strings.Builder
	for _, name := range s.MountNames() {
		shape.WriteString(name + ":" + string(s.Mounts[name].Mode) + " ")
	}
	return shape.String()
}

// Labels are those of its mounts.
func (s *Scope) Labels() []string {
	labels := slices.Clone(s.inherited)
	for _, mount := range s.Mounts {
		labels = append(labels, mount.Labels...)
	}
	return union(labels)
}

func union(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
