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
		Name:        "sandbox_info",
		Hints:       readHints,
		Description: "Describe the sandbox: its mounts, languages, hosts, secrets, limits and protections, and your jobs, checkpoints and other workspaces, with the work that waits in each.",
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			usage, hidden, err := c.Workspace.Inspect(ctx)
			if err != nil {
				return nil, err
			}
			checkpoints, err := c.Workspace.Checkpoints(ctx)
			if err != nil {
				return nil, err
			}
			workspaces, more, err := c.Workspace.Workspaces()
			if err != nil {
				return nil, err
			}
			scope, box, l := c.Workspace.Scope, c.Workspace.Box(), c.Workspace.Scope.Limits
			mounts := []map[string]any{}
			for _, name := range scope.MountNames() {
				mount := scope.Mounts[name]
				mounts = append(mounts, map[string]any{"name": name, "path": path.Join(wire.Workspace, name), "mode": mount.Mode,
					"labels": orEmpty(mount.Labels), "hidden": orEmpty(hidden[name][:min(len(hidden[name]), wire.MaxEffects)])})
			}
			result := ok("", []Field{
				{
					Name:  "sandbox",
					Value: c.Workspace.Name,
				},
				{Name: "workspace", Value: c.Workspace.ID()},
				{Name: "labels", Value: orEmpty(c.Workspace.Labels())},
				{Name: "backend", Value: box.Backend},
				{Name: "image", Value: box.Image},
				{Name: "kernel", Value: box.Kernel},
				{Name: "languages", Value: slices.Concat(box.Languages, slices.Sorted(maps.Keys(cfg.Languages)))},
				{
					Name:  "mounts",
					Value: mounts,
				},
				{Name: "hosts", Value: orEmpty(scope.Hosts)},
				{Name: "secrets", Value: orEmpty(scope.Secrets)},
				{Name: "askable_hosts", Value: orEmpty(scope.AskableHosts)},
				{Name: "askable_mounts", Value: scope.AskableMounts},
				{
					Name: "limits",
					Value: map[string]any{"timeout": l.Timeout, "max_timeout": l.MaxTimeout, "memory": l.Memory, "cpus": l.CPUs,
						"processes": l.Processes, "open_files": l.OpenFiles, "disk": l.Disk, "output": l.Output},
				},
				{
					Name: "usage",
					Value: map[string]any{
						"cpu_ms":       usage.CPU.Milliseconds(),
						"memory_bytes": usage.Memory,
						"processes":    usage.Processes,
					},
				},
				{
					Name:  "jobs",
					Value: orEmpty(usage.Jobs),
				},
				{Name: "sandboxes", Value: c.Workspace.Sandboxes()},
				{Name: "checkpoints", Value: checkpoints},
				{Name: "workspaces", Value: workspaces},
				{Name: "protections", Value: box.Protections},
			}...)
			if more > 0 {
				result.Notices = []string{
					fmt.Sprintf("%d older workspaces are not listed; `glovebox workspace list` shows all", more),
				}
			}
			return result, nil
		},
	}
}

func orEmpty(list []string) []string { return append([]string{}, list...) }
