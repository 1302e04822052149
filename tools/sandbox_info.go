package tools

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func sandboxInfo(cfg *config.Config) *Tool {
	return &Tool{
		Name: "sandbox_info", Hints: readHints,
		Description: "Describe the sandbox: its mounts, languages, hosts, secrets, limits and protections, and your jobs, sandboxes and checkpoints.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			usage, hidden, err := c.Visit.Inspect(ctx)
			if err != nil {
				return nil, err
			}
			checkpoints, err := c.Visit.Checkpoints(ctx)
			if err != nil {
				return nil, err
			}
			scope, box, l := c.Visit.Scope, c.Visit.Box(), c.Visit.Scope.Limits
			mounts := []map[string]any{}
			for _, name := range scope.MountNames() {
				mount := scope.Mounts[name]
				mounts = append(mounts, map[string]any{"name": name, "path": path.Join(wire.Workspace, name), "mode": mount.Mode,
					"labels": orEmpty(mount.Labels), "hidden": orEmpty(hidden[name][:min(len(hidden[name]), wire.MaxEffects)])})
			}
			return ok("", []Field{
				{Name: "sandbox", Value: c.Visit.Name}, {Name: "backend", Value: box.Backend}, {Name: "image", Value: box.Image}, {Name: "kernel", Value: box.Kernel},
				{Name: "languages", Value: slices.Concat(box.Languages, slices.Sorted(maps.Keys(cfg.Languages)))},
				{Name: "mounts", Value: mounts}, {Name: "hosts", Value: orEmpty(scope.Hosts)}, {Name: "secrets", Value: orEmpty(scope.Secrets)},
				{Name: "askable_hosts", Value: orEmpty(scope.AskableHosts)}, {Name: "askable_mounts", Value: scope.AskableMounts},
				{Name: "limits", Value: map[string]any{"timeout": l.Timeout, "max_timeout": l.MaxTimeout, "memory": l.Memory, "cpus": l.CPUs,
					"processes": l.Processes, "open_files": l.OpenFiles, "disk": l.Disk, "output": l.Output}},
				{Name: "usage", Value: map[string]any{"cpu_ms": usage.CPU.Milliseconds(), "memory_bytes": usage.Memory, "processes": usage.Processes}},
				{Name: "jobs", Value: orEmpty(usage.Jobs)}, {Name: "sandboxes", Value: c.Visit.Siblings()}, {Name: "checkpoints", Value: checkpoints},
				{Name: "protections", Value: box.Protections},
			}...), nil
		},
	}
}

func orEmpty(list []string) []string { return append([]string{}, list...) }

func resetSandbox() *Tool {
	return &Tool{
		Name: "reset_sandbox", Hints: Hints{Destructive: true, Idempotent: true},
		Description: "Destroy the sandbox: its variables, jobs, files and unapplied changes in review mounts. The user's own files and your checkpoints stay.",
		Run: func(_ context.Context, c *Call) (*Result, error) {
			discarded, err := c.Visit.Reset()
			result := ok("the sandbox is gone, and the next call gets a new one")
			if discarded > 0 {
				result.Notices = []string{fmt.Sprintf("%d unapplied changes in review mounts were discarded", discarded)}
			}
			return result, err
		},
	}
}
