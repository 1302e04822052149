package main

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
)

// grantFlags are what mint and narrow share. A list stays nil unless its flag is given.
type grantFlags struct {
	config       *config.Flags
	given        capabilities.Grant
	mounts, when []string
	ttl          units.Duration
	delegable    bool
}

func addGrantFlags(cmd *cobra.Command, ttl string) *grantFlags {
	f := &grantFlags{config: configFlag(cmd)}
	flags, g := cmd.Flags(), &f.given
	flags.SortFlags = false
	lifetime := positive(&f.ttl, "DURATION", units.ParseDuration)
	lifetime.text = ttl
	flags.Var(lifetime, "ttl", "how long the token lasts")
	flags.StringSliceVar(&g.Tools, "tool", nil, "a tool's `NAME`, prefix_* or *; repeat a flag to list several")
	flags.StringSliceVar(&f.mounts, "mount", nil, "a mount of the config, as `NAME[:MODE]`: ro (the default), review or rw")
	flags.StringSliceVar(&g.Hosts, "host", nil, "a `HOST[:PORT]` or a pattern such as *.example.com")
	flags.StringSliceVar(&g.Secrets, "secret", nil, "the `NAME` of a secret of the config")
	flags.StringSliceVar(&g.Askable, "askable", nil, "`WHAT` a person may approve: a host pattern or mount:NAME[:MODE]")
	flags.StringArrayVar(&f.when, "when", nil, "a `CEL` condition that each call must meet")
	flags.BoolVar(&f.delegable, "delegable", false, "let the holder narrow it")
	flags.Var(countValue(&g.Budget.Calls), "max-calls", "budget of calls")
	flags.Var(countValue(&g.Budget.CallsPerMinute), "calls-per-minute", "budget of calls in any 60 seconds")
	flags.Var(secondsValue(&g.Budget.CPUSeconds), "cpu-seconds", "budget of CPU time")
	flags.Var(sizeValue(&g.Budget.EgressBytes), "egress-bytes", "budget of network traffic")
	flags.Var(secondsValue(&g.Limits.TimeoutSeconds), "timeout", "limit on a call's time")
	flags.Var(sizeValue(&g.Limits.MemoryBytes), "memory", "limit on a sandbox's memory")
	flags.Var(
		positive(&g.Limits.CPUs, "N", func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }),
		"cpus",
		"limit on its CPUs",
	)
	flags.Var(countValue(&g.Limits.Processes), "processes", "limit on its processes")
	flags.Var(countValue(&g.Limits.OpenFiles), "open-files", "limit on the open files of each")
	flags.Var(sizeValue(&g.Limits.DiskBytes), "disk", "limit on its disk")
	flags.Var(sizeValue(&g.Limits.OutputBytes), "output", "limit on the text of a result")
	return f
}

func (f *grantFlags) lifetime(fallback time.Duration) time.Duration {
	return cmp.Or(f.ttl.D(), fallback)
}

// grant is what the flags say, checked and canonical.
func (f *grantFlags) grant() (capabilities.Grant, error) {
	g := f.given
	if f.mounts != nil {
		g.Mounts = map[string]capabilities.Mode{}
	}
	for _, mount := range f.mounts {
		name, text, _ := strings.Cut(mount, ":")
		mode, err := capabilities.ParseMode(cmp.Or(text, "ro"))
		if err != nil {
			return g, wrongUse("--mount %s: %w", mount, err)
		}
		if other, repeated := g.Mounts[name]; repeated && other != mode {
			return g, wrongUse("--mount %s is given as both %s and %s; choose one", name, other, mode)
		}
		g.Mounts[name] = mode
	}
	g.When = strings.Join(f.when, "")
	if len(f.when) > 1 {
		g.When = "(" + strings.Join(f.when, "\n) && (") + "\n)" // a condition may end in a comment
	}
	if err := f.checkConditions(g.When); err != nil {
		return g, err
	}
	var text strings.Builder
	if err := encodeLine(&text, g); err != nil {
		return g, usageError{err}
	}
	g, err := capabilities.ParseGrant([]byte(text.String()))
	if err != nil {
		return g, usageError{err}
	}
	return g, nil
}

// checkConditions reads the config only if there are any, as a token's holder may have none.
func (f *grantFlags) checkConditions(joined string) error {
	if f.when == nil {
		return nil
	}
	cfg, err := config.Load(*f.config)
	if err != nil {
		return err
	}
	set, err := tools.NewSet(cfg)
	if err != nil {
		return err
	}
	conditions := policies.NewConditions(set.Catalog())
	for _, when := range append(f.when, joined) {
		if strings.TrimSpace(when) == "" {
			return wrongUse("--when is empty; give a condition, or leave the flag out")
		}
		if err := conditions.Validate(when); err != nil {
			return usageError{fmt.Errorf("--when: %w", err)}
		}
	}
	return nil
}
