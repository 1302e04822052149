package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/sandbox/docker"
)

func imageCommand() *cobra.Command {
	build := &cobra.Command{
		Use: "build", Short: "Build the standard sandbox image", Args: cobra.NoArgs,
		Example: "  glovebox image build\n  glovebox image build --base registry.example.com/debian:bookworm",
	}
	base := build.Flags().String("base", "", "the Debian `IMAGE` to build on")
	build.RunE = func(cmd *cobra.Command, _ []string) error {
		daemon, err := docker.Find(cmd.Context())
		if err != nil {
			return err
		}
		return daemon.Build(cmd.Context(), *base, func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), line) })
	}
	return group("image", "Build what sandboxes start from", build)
}
