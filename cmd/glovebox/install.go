package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/advisor"
	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/install"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/guestbin"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

func installCommand() *cobra.Command {
	clients := strings.Join(install.Clients(), ", ")
	cmd := &cobra.Command{
		Use:       "install CLIENT",
		Short:     "Add Glovebox to an MCP client's settings",
		Args:      cobra.ExactArgs(1),
		ValidArgs: install.Clients(),
		Long: "Add Glovebox to an MCP client's settings, with the flags given here. The rest of the file stays as it is,\n" +
			"and a backup is made.\n\nClients: " + clients + ".",
		Example: "  glovebox install claude-desktop --mount ~/exports\n  glovebox install cursor --mount .:review --allow-host api.example.com\n" +
			"  glovebox install codex --print\n  glovebox install vscode --remove",
	}
	flags := sandboxFlags(cmd)
	show := cmd.Flags().Bool("print", false, "show the entry, and write nothing")
	remove := cmd.Flags().Bool("remove", false, "take Glovebox out of the client's settings")
	return jsonFlag(cmd, func(p *printer, args []string) error {
		client := strings.ToLower(args[0])
		switch {
		case !slices.Contains(install.Clients(), client):
			return wrongUse("there is no client %q; choose one of %s", args[0], clients)
		case *show && *remove:
			return wrongUse("give only one of --print and --remove")
		case *remove:
			outcome, err := install.Remove(client)
			if err != nil {
				return err
			}
			return printInstalled(p, outcome, "Removed Glovebox from %s.", "Glovebox is not in %s.")
		}
		cfg, err := servable(*flags)
		if err != nil {
			return err
		}
		entry, err := clientEntry(cfg, *flags)
		if err != nil {
			return err
		}
		for _, warning := range installWarnings(cfg, entry) {
			cmd.PrintErrln("note:", warning)
		}
		if *show {
			return printEntry(p, client, entry)
		}
		// A client's PATH may have no Go to build it with later.
		cmd.PrintErrln("Preparing the sandbox's guest program...")
		if _, err := guestbin.Load(cmd.Context(), cfg.Home, runtime.GOARCH); err != nil {
			return err
		}
		outcome, err := install.Add(client, entry)
		if err != nil {
			return err
		}
		return printInstalled(p, outcome, "Added Glovebox to %s.", "%s has this entry already.")
	})
}

// servable finds now, in a terminal, the faults that a client would bury in its log.
func servable(flags config.Flags) (*config.Config, error) {
	cfg, err := config.Load(flags)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Mounts)) {
		if mount := cfg.Mounts[name]; mount.Path != "" {
			if err := view.Check(
				mount.Path,
				view.Rules{Hide: mount.Hide, Show: mount.Show, Private: mount.Private, Forbidden: cfg.Forbidden()},
			); err != nil {
				return nil, fmt.Errorf("the mount %s: %w", name, err)
			}
		}
	}
	a, err := advisor.New(cfg)
	if err != nil {
		return nil, err
	}
	_, err = a.Load(cfg.Policy)
	return cfg, err
}

// clientEntry depends on neither the working directory nor the variables of this shell.
func clientEntry(cfg *config.Config, flags config.Flags) (install.Entry, error) {
	entry := install.Entry{Args: []string{"serve"}, Env: map[string]string{}}
	here, err := os.Getwd()
	if err != nil {
		return entry, err
	}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				entry.Args = append(entry.Args, flag, value)
			}
		}
	}
	add("--config", cfg.File)
	add("--backend", flags.Backend)
	add("--image", flags.Image)
	add("--runtime", flags.Runtime)
	add("--policy", config.PolicyPath(here, flags.Policy))
	for _, mount := range flags.Mounts {
		path, mode := config.SplitMode(mount)
		add("--mount", strings.TrimSuffix(config.Absolute(here, path)+":"+string(mode), ":"))
	}
	add("--allow-host", flags.AllowHosts...)
	if os.Getenv("GLOVEBOX_HOME") != "" || os.Getenv("XDG_STATE_HOME") != "" {
		entry.Env["GLOVEBOX_HOME"] = cfg.Home
	}
	for _, name := range []string{"GLOVEBOX_TOKEN_FILE", "DOCKER_CONFIG", "DOCKER_CERT_PATH"} {
		if path := os.Getenv(name); path != "" {
			entry.Env[name] = config.Absolute(here, path)
		}
	}
	// Without these, the client's sandboxes would go to another daemon than the one that doctor examined.
	for _, name := range []string{"DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS_VERIFY"} {
		if value := os.Getenv(name); value != "" {
			entry.Env[name] = value
		}
	}
	entry.Command, err = os.Executable()
	return entry, err
}

func installWarnings(cfg *config.Config, entry install.Entry) (warnings []string) {
	if strings.Contains(filepath.ToSlash(entry.Command), "/go-build") {
		warnings = append(
			warnings,
			"`go run` keeps this program only for a while; use `go install ./cmd/glovebox`, then install again",
		)
	}
	if os.Getenv("GLOVEBOX_TOKEN") != "" {
		warnings = append(
			warnings,
			"GLOVEBOX_TOKEN is not copied, so the client gets all that the config offers; set GLOVEBOX_TOKEN_FILE in its place",
		)
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Secrets)) {
		if variable := cfg.Secrets[name].FromEnv; variable != "" {
			warnings = append(
				warnings,
				fmt.Sprintf(
					"the secret %s needs %s, which a client may not have; add it to the entry's env, or use from_file",
					name,
					variable,
				),
			)
		}
	}
	return warnings
}

func printEntry(p *printer, client string, entry install.Entry) error {
	if p.json {
		return printJSON(p, map[string]any{"command": entry.Command, "args": entry.Args, "env": entry.Env})
	}
	snippet, err := install.Snippet(client, entry)
	if err != nil {
		return err
	}
	_, err = p.WriteString(snippet)
	return err
}

func printInstalled(p *printer, outcome install.Outcome, changed, unchanged string) error {
	switch {
	case p.json:
		return printJSON(p, map[string]any{"path": outcome.Path, "backup": outcome.Backup, "changed": outcome.Changed})
	case !outcome.Changed:
		p.line(unchanged, outcome.Path)
		return nil
	}
	p.line(changed, outcome.Path)
	if outcome.Backup != "" {
		p.line("The old file is kept as %s.", outcome.Backup)
	}
	p.line("%s", outcome.Next)
	return nil
}
