package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/doctor"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/docker"
)

func doctorCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "doctor", Short: "Run a probe on each back end, and say what it protects and what to fix", Args: cobra.NoArgs,
		Example: "  glovebox doctor\n  glovebox doctor --backend docker --runtime runsc --json",
	}
	flags, asJSON := sandboxFlags(command), command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := servable(*flags)
		if err != nil {
			return err
		}
		here, err := presence.Claim(c.Home)
		if err != nil {
			return err
		}
		defer here.Release()
		names := []string{c.Sandbox.Backend}
		if c.Sandbox.Backend == "auto" {
			names = []string{"native", "docker"}
		}
		var findings []doctor.Finding
		for _, name := range names {
			findings = append(
				findings,
				doctor.Examine(
					cmd.Context(),
					name,
					c,
					presence.Spares(c.Home, here.ID),
					func(ctx context.Context) (sandbox.Backend, error) {
						if name == "docker" {
							if daemon, err := docker.Find(ctx); err == nil && !daemon.Has(ctx, c.Sandbox.Image) {
								if c.Sandbox.Image == docker.StandardImage {
									return nil, fmt.Errorf(
										"the daemon at %s lacks the image; run `glovebox image build`",
										daemon.Host(),
									)
								}
								if err := daemon.Fetch(
									ctx,
									c.Sandbox.Image,
									func(line string) { fmt.Fprintln(os.Stderr, line) },
								); err != nil {
									return nil, err
								}
							}
						}
						return backends{c, here.ID}.open(ctx, name)
					},
				),
			)
		}
		if *asJSON {
			err = printJSON(cmd.OutOrStdout(), findings)
		} else {
			err = doctor.Print(cmd.OutOrStdout(), c, findings)
		}
		if err == nil && !doctor.AnyWorks(findings) {
			return exitCode(1)
		}
		return err
	}
	return command
}
