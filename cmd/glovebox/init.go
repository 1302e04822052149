package main

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/registries"
	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/starter"
	"github.com/glovebox-mcp/glovebox/internal/config"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Short: "Write a short config, and the schemas that editors complete it from", Args: cobra.ExactArgs(0),
		Example: "  glovebox init\n  glovebox init --allow-registries\n  glovebox init --config ./glovebox.yaml",
	}
	flags := configFlag(cmd)
	allow := cmd.Flags().
		Bool("allow-registries", false, "allow the hosts that your pip, npm and Go download from, also in a config that exists")
	return jsonFlag(cmd, func(p *printer, _ []string) error {
		home, err := config.Home()
		if err != nil {
			return err
		}
		path, err := filepath.Abs(cmp.Or(config.Absolute(".", flags.File), filepath.Join(home, "config.yaml")))
		if err != nil {
			return err
		}
		created, err := starter.Write(path)
		if err != nil {
			return err
		}
		added := []registries.Found{}
		if *allow {
			if added, err = allowRegistries(path); err != nil {
				return err
			}
		}
		if p.json {
			hosts := []string{}
			for _, found := range added {
				hosts = append(hosts, found.Host)
			}
			return p.data(map[string]any{"config": path, "created": created, "allowed": hosts})
		}
		if created {
			p.line("Wrote %s, with the schemas beside it.", path)
		} else {
			p.line("Kept %s, and wrote the schemas beside it.", path)
		}
		for _, found := range added {
			p.line("Allowed %s, from %s.", found.Host, found.Source)
		}
		if *allow && len(added) == 0 {
			p.line("The settings of pip, npm and Go name no host that is not allowed already.")
		}
		return nil
	})
}

// allowRegistries returns the hosts that it added.
func allowRegistries(path string) ([]registries.Found, error) {
	userHome, err := os.UserHomeDir()
	if err != nil {
		return nil, err
	}
	found, err := registries.Hosts(userHome, os.Getenv)
	if err != nil {
		return nil, err
	}
	var hosts []string
	for _, f := range found {
		hosts = append(hosts, f.Host)
	}
	added, err := starter.Allow(path, hosts)
	return slices.DeleteFunc(found, func(f registries.Found) bool { return !slices.Contains(added, f.Host) }), err
}
