// Command glovebox is an MCP server that lets an agent run code and work on files without being trusted.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/policies"
)

// releaseVersion is set by a release build.
var releaseVersion string

func version() string {
	if info, ok := debug.ReadBuildInfo(); releaseVersion == "" && ok && info.Main.Version != "(devel)" &&
		info.Main.Version != "" {
		return info.Main.Version
	} else if releaseVersion == "" {
		return "0.0.0-dev"
	}
	return releaseVersion
}

// usageError is a wrong use, which exits with 2.
type usageError struct{ error }

func (u usageError) Unwrap() error { return u.error }

// exitCode ends the program with nothing more to say.
type exitCode int

func (e exitCode) Error() string { return fmt.Sprint("exit code ", int(e)) }

func main() { os.Exit(run(os.Args[1:])) }

func rootCommand() *cobra.Command {
	root := group(
		"glovebox",
		"A sandbox for agents' code and files, served over MCP",
		serveCommand(),
		runCommand(),
		initCommand(),
		installCommand(),
		doctorCommand(),
		consoleCommand(),
		imageCommand(),
		versionCommand(),
		keysCommand(),
		tokenCommand(),
		policyCommand(),
		auditCommand(),
		approvalsCommand(),
		workspaceCommand(),
		serversCommand(),
		schemaCommand(),
		sweepCommand(),
		desktopCommand(),
	)
	root.Example = "  glovebox run 'print(6*7)'\n  glovebox install claude-desktop --mount ~/exports"
	root.Version, root.SilenceErrors, root.SilenceUsage = version(), true, true
	return root
}

func run(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	root, started := rootCommand(), false
	markStart(root, &started)
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	if code, silent := errors.AsType[exitCode](err); silent || err == nil {
		return int(code)
	}
	fmt.Fprintln(os.Stderr, "glovebox:", err)
	if _, misused := errors.AsType[usageError](err); misused || !started {
		fmt.Fprintf(os.Stderr, "See `%s --help`.\n", command.CommandPath())
		return 2
	}
	return 1
}

// markStart tells cobra's own errors, which come before any command has started, from the commands'.
func markStart(command *cobra.Command, started *bool) {
	if work := command.RunE; work != nil {
		command.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return work(cmd, args)
		}
	}
	for _, child := range command.Commands() {
		markStart(child, started)
	}
}

func group(use, short string, children ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use:                        use,
		Short:                      short,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return usageError{fmt.Errorf("there is no command %q; did you mean %s?", args[0], near[0])}
			}
			return usageError{fmt.Errorf("there is no command %q", args[0])}
		},
	}
	command.AddCommand(children...)
	command.Example, _, _ = strings.Cut(children[0].Example, "\n")
	return command
}

func configFlag(command *cobra.Command) *config.Flags {
	flags := &config.Flags{}
	command.Flags().StringVar(&flags.File, "config", "", "the config `FILE`, in place of config.yaml in the home")
	return flags
}

func sandboxFlags(command *cobra.Command) *config.Flags {
	flags, set := configFlag(command), command.Flags()
	set.StringVar(&flags.Backend, "backend", "", "auto, native, docker, kubernetes or microvm")
	set.StringVar(&flags.Image, "image", "", "the container image")
	set.StringVar(&flags.Runtime, "runtime", "", "a Docker runtime such as runsc, or a RuntimeClass")
	set.StringVar(&flags.Policy, "policy", "", "a policy `FILE` or a preset's name")
	set.StringArrayVar(
		&flags.Mounts,
		"mount",
		nil,
		"show the folder `PATH[:MODE]` at /workspace/NAME; ro (the default), review or rw",
	)
	set.StringArrayVar(&flags.AllowHosts, "allow-host", nil, "let sandboxes reach `HOST[:PORT]`")
	_ = command.RegisterFlagCompletionFunc("backend", cobra.FixedCompletions(config.Backends, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("policy", cobra.FixedCompletions(policies.Presets(), cobra.ShellCompDirectiveDefault))
	_ = command.MarkFlagDirname("mount")
	return flags
}

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  glovebox version --json",
		Args:    cobra.NoArgs,
	}
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if *asJSON {
			return printJSON(
				cmd.OutOrStdout(),
				map[string]string{"version": version(), "go": runtime.Version(), "platform": platform},
			)
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), "glovebox", version(), platform)
		return err
	}
	return command
}
