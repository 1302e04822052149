package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
)

// checker keeps the first fault, with its line.
type checker struct {
	source *yamlfile.Source
	err    error
}

func (k *checker) need(holds bool, key, format string, arguments ...any) {
	if !holds && k.err == nil {
		k.err = k.source.Errorf(key, "%s: %s", key, fmt.Sprintf(format, arguments...))
	}
}

func (k *checker) oneOf(key string, value *string, choices ...string) {
	*value = strings.ToLower(strings.TrimSpace(*value))
	k.need(slices.Contains(choices, *value), key, "%q is not one of %s", *value, strings.Join(choices, ", "))
}

func (k *checker) hosts(key string, patterns *[]string) {
	for i, pattern := range *patterns {
		_, err := hostname.ParsePattern(pattern)
		k.need(err == nil, fmt.Sprint(key, ".", i), "%v", err)
	}
	*patterns, _ = hostname.Canonical(*patterns)
}

func (k *checker) url(key, value string) {
	parsed, err := url.Parse(value)
	k.need(
		value == "" || err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https"),
		key,
		"write a URL that starts with http:// or https://",
	)
}

// Protections are the values of sandbox.require.
var Protections = []string{
	"files", "network", "processes", "seccomp", "landlock", "guest", "memory", "cpu", "process_count", "disk",
	"open_files", "trace", "decoys", "mac", "kernel",
}

// Backends are the values of sandbox.backend.
var Backends = []string{"auto", "native", "docker", "kubernetes", "microvm"}

var (
	mountName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	toolName     = regexp.MustCompile(`^[a-z][a-z0-9_]{0,47}$`)
	serverName   = regexp.MustCompile(`^[a-z][a-z0-9]{0,23}$`)
	variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)
	// Placeholder matches {{NAME}} in a command.
	Placeholder = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}`)
)

// check refuses what can't work, and makes the rest canonical.
func (c *Config) check(source *yamlfile.Source) error {
	k := &checker{source: source}
	k.need(c.Version == 1, "version", "this Glovebox reads version 1")
	c.checkSandbox(k)
	c.checkMounts(k)
	c.checkNetwork(k)
	c.checkTools(k)
	k.oneOf("guardian.trace", &c.Guardian.Trace, "off", "programs", "full")
	for i, tripwire := range c.Guardian.Tripwires {
		clean := path.Clean(tripwire)
		k.need(
			strings.HasPrefix(clean, "/tmp/") || strings.HasPrefix(clean, "/var/backups/"),
			"guardian.tripwires",
			"%q must be a file under /tmp or /var/backups",
			tripwire,
		)
		c.Guardian.Tripwires[i] = clean
	}
	for name, pattern := range c.Sanitizer.Patterns {
		_, err := regexp.Compile(pattern)
		k.need(err == nil, "sanitizer.patterns."+name, "%v", err)
	}
	k.oneOf("audit.arguments", &c.Audit.Arguments, "full", "hash")
	k.need(c.Audit.SegmentSize >= 4<<10, "audit.segment_size", "give at least 4KiB, with its unit")
	k.need(c.Audit.SubjectQuota >= 4<<10, "audit.subject_quota", "give at least 4KiB, with its unit")
	k.need(c.Storage.Quota >= 4<<10, "storage.quota", "give at least 4KiB, with its unit")
	for key, value := range map[string]string{"output": c.Output, "policy": c.Policy, "tokens.issuer": c.Tokens.Issuer, "tokens.audience": c.Tokens.Audience} {
		k.need(value != "", key, "it can't be empty")
	}
	k.need(c.Guardian.SuspendAfter >= 0, "guardian.suspend_after", "give 0 for never, or more")
	k.need(
		c.Admission.PerCaller > 0 && c.Admission.Max > 0 && c.Admission.Queue >= 0,
		"admission",
		"per_caller and max must be at least 1",
	)
	k.need(
		c.HTTP.MaxBody >= 4<<10 && c.HTTP.MaxBody <= 12<<20,
		"http.max_body",
		"give 4KiB to 12MiB; larger files go by the upload route",
	)
	k.url("http.url", c.HTTP.URL)
	k.url("telemetry.traces", c.Telemetry.Traces)
	k.url("oidc.issuer", c.OIDC.Issuer)
	k.url("oidc.jwks", c.OIDC.JWKS)
	if c.OIDC.Issuer != "" {
		k.need(c.OIDC.Audience != "" && c.OIDC.Grant != "", "oidc", "audience and grant are needed with an issuer")
		k.need(c.OIDC.BudgetPeriod.D() >= time.Minute, "oidc.budget_period", "give at least 1m")
	}
	return k.err
}

func (c *Config) checkSandbox(k *checker) {
	s, l := &c.Sandbox, &c.Sandbox.Limits
	k.oneOf("sandbox.backend", &s.Backend, Backends...)
	for i := range s.Require {
		k.oneOf("sandbox.require", &s.Require[i], Protections...)
	}
	k.need(s.Pool >= 0 && s.Pool <= 256, "sandbox.pool", "give 0 to 256")
	k.need(s.PerCaller > 0 && s.Max > 0, "sandbox.per_caller", "per_caller and max must be at least 1")
	k.need(s.IdleTimeout > 0, "sandbox.idle_timeout", "give more than 0")
	k.need(s.MaxLifetime > 0 && s.MaxLifetime.D() <= 7*24*time.Hour, "sandbox.max_lifetime", "give more than 0 and at most 7d")
	l.MaxTimeout = cmp.Or(l.MaxTimeout, units.Duration(time.Hour))
	// A default gives way to what the file says.
	if !k.source.Has("sandbox.limits.timeout") {
		l.Timeout = min(l.Timeout, l.MaxTimeout)
	} else if !k.source.Has("sandbox.limits.max_timeout") {
		l.MaxTimeout = max(l.Timeout, l.MaxTimeout)
	}
	k.need(l.Timeout <= l.MaxTimeout, "sandbox.limits.timeout", "it is more than max_timeout")
	k.need(l.Timeout > 0, "sandbox.limits.timeout", "give more than 0")
	k.need(l.Memory >= 32<<20, "sandbox.limits.memory", "%s is too little; give at least 32MiB, with its unit", l.Memory)
	k.need(l.Disk >= 1<<20, "sandbox.limits.disk", "%s is too little; give at least 1MiB, with its unit", l.Disk)
	k.need(l.Output >= 256 && l.Output <= 1<<20, "sandbox.limits.output", "give 256 bytes to 1MiB")
	k.need(l.CPUs >= 0.01 && l.CPUs <= 1024, "sandbox.limits.cpus", "give 0.01 to 1024")
	k.need(l.Processes >= 4, "sandbox.limits.processes", "give at least 4")
	k.need(l.OpenFiles >= 32, "sandbox.limits.open_files", "give at least 32")
	for name := range s.Env {
		k.need(variableName.MatchString(name), "sandbox.env."+name, "this is not a variable's name")
	}
}

func (c *Config) checkMounts(k *checker) {
	for name, mount := range c.Mounts {
		key := "mounts." + name
		k.need(mountName.MatchString(name), key, "a name has up to 64 letters, digits, dots, dashes and underscores")
		k.need((mount.Path == "") != (mount.Claim == ""), key, "give a path, or on Kubernetes a claim in its place")
		mode, err := capabilities.ParseMode(cmp.Or(mount.Mode, "ro"))
		k.need(err == nil, key+".mode", "%v", err)
		k.need(
			mount.Claim == "" || mode != capabilities.Review && len(mount.Hide)+len(mount.Private) == 0,
			key,
			"a claim is shown whole, as ro or rw",
		)
		mount.Mode = string(mode)
		for i, folder := range mount.Private {
			mount.Private[i] = path.Clean(strings.ReplaceAll(folder, `\`, "/"))
			k.need(
				!path.IsAbs(mount.Private[i]) && mount.Private[i] != "." && !strings.HasPrefix(mount.Private[i]+"/", "../"),
				key+".private",
				"%q must be a folder inside the mount",
				folder,
			)
		}
		for i, label := range mount.Labels {
			mount.Labels[i] = strings.ToLower(strings.TrimSpace(label))
		}
		c.Mounts[name] = mount
	}
}

func (c *Config) checkNetwork(k *checker) {
	n := &c.Network
	for key, patterns := range map[string]*[]string{"allow": &n.Allow, "block": &n.Block, "allow_private": &n.AllowPrivate, "askable": &n.Askable} {
		k.hosts("network."+key, patterns)
	}
	for name, addresses := range n.Addresses {
		_, err := hostname.Parse(name)
		k.need(err == nil, "network.addresses."+name, "%v", err)
		for _, address := range addresses {
			_, err := netip.ParseAddr(address)
			k.need(err == nil, "network.addresses."+name, "%q is not an IP address", address)
		}
	}
	k.url("network.upstream_proxy", n.UpstreamProxy)
	k.need(n.MaxConnections > 0 && n.MaxConnections <= 256, "network.max_connections", "give 1 to 256")
	for name, secret := range c.Secrets {
		key := "secrets." + name
		k.need(variableName.MatchString(name), key, "the name must be fit for a variable")
		k.need((secret.FromEnv == "") != (secret.FromFile == ""), key, "give one of from_env and from_file")
		k.need(len(secret.Hosts) > 0, key, "name the hosts that it may be sent to")
		k.hosts(key+".hosts", &secret.Hosts)
		c.Secrets[name] = secret
	}
}

func (c *Config) checkTools(k *checker) {
	for i, tool := range c.Tools {
		key := fmt.Sprint("tools.", i)
		k.need(toolName.MatchString(tool.Name), key+".name", "use up to 48 lower-case letters, digits and underscores")
		k.need(
			len(tool.Command) > 0 && !Placeholder.MatchString(tool.Command[0]),
			key+".command",
			"give a fixed program, then its arguments",
		)
		for name, parameter := range tool.Parameters {
			k.need(
				toolName.MatchString(name) && name != "sandbox" && name != "timeout_seconds",
				key+".parameters."+name,
				"choose another name",
			)
			parameter.Type = cmp.Or(parameter.Type, "string")
			k.oneOf(key+".parameters."+name+".type", &parameter.Type, "string", "integer", "number", "boolean", "array", "path")
			tool.Parameters[name] = parameter
		}
		for j, word := range tool.Command {
			for _, match := range Placeholder.FindAllStringSubmatch(word, -1) {
				parameter, known := tool.Parameters[match[1]]
				k.need(known, key+".command", "%s is not one of the tool's parameters", match[0])
				k.need(
					parameter.Type != "array" || word == match[0],
					key+".command",
					"the array %s must be an argument by itself",
					match[0],
				)
				k.need(
					j == 0 || !isShellLine(tool.Command[:j]),
					key+".command",
					`%s would become part of a shell line; pass it after the line, and use "$1"`,
					match[0],
				)
			}
		}
	}
	for name, language := range c.Languages {
		k.need(
			toolName.MatchString(name) && len(language.Command) > 0 && language.File == path.Base(language.File),
			"languages."+name,
			"give a lower-case name, a file and a command",
		)
	}
	for name, server := range c.Servers {
		key := "servers." + name
		k.need(
			serverName.MatchString(name) && len(server.Command) > 0,
			key,
			"give a name of lower-case letters and digits, and a command",
		)
		for _, mount := range server.Mounts {
			mount, _ := SplitMode(mount)
			_, known := c.Mounts[mount]
			k.need(known, key+".mounts", "%s is not under mounts", mount)
		}
		for _, secret := range server.Secrets {
			_, known := c.Secrets[secret]
			k.need(known, key+".secrets", "%s is not under secrets", secret)
		}
		k.hosts(key+".hosts", &server.Hosts)
		c.Servers[name] = server
	}
}

var (
	shells      = []string{"sh", "bash", "dash", "zsh", "ash", "ksh", "mksh", "fish"}
	commandFlag = regexp.MustCompile(`^-[A-Za-z]*c[A-Za-z]*$`)
	valueFlag   = regexp.MustCompile(`^[-+][A-Za-z]*[oO]$`)
)

// isShellLine reports whether the argument after these could be the line of `sh -c`, which is the shell's first
// operand wherever -c stands among its options.
func isShellLine(before []string) bool {
	shell := slices.IndexFunc(before, func(word string) bool { return slices.Contains(shells, path.Base(word)) })
	if shell < 0 {
		return false
	}
	takesLine := false
	for i := shell + 1; i < len(before); i++ {
		word := before[i]
		if !strings.HasPrefix(word, "-") && !strings.HasPrefix(word, "+") {
			return isShellLine(before[i:])
		}
		takesLine = takesLine || commandFlag.MatchString(word)
		if valueFlag.MatchString(word) {
			i++
		}
	}
	return takesLine
}
