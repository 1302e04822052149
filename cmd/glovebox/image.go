package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sandbox/docker"
	"github.com/glovebox-mcp/glovebox/sandbox/microvm"
)

func imageCommand() *cobra.Command {
	build := &cobra.Command{
		Use: "build", Short: "Build the standard sandbox image, or what a microVM boots", Args: cobra.NoArgs,
		Example: "  glovebox image build\n  glovebox image build --base registry.example.com/debian:bookworm\n" +
			"  glovebox image build --microvm --kernel /boot/vmlinuz-6.1.0-40-cloud-amd64",
	}
	var source microvm.Source
	set, flags := build.Flags(), configFlag(build)
	base := set.String("base", "", "the Debian `IMAGE` to build on")
	forMicroVM := set.Bool("microvm", false, "turn sandbox.image and a kernel into what the microvm back end boots")
	set.StringVar(&source.Kernel, "kernel", "", "with --microvm, the kernel's `FILE`")
	set.StringVar(&source.Modules, "modules", "", "with --microvm, the `DIR` of its modules, if not ../lib/modules/VERSION")
	set.StringVar(&flags.Image, "image", "", "with --microvm, the `IMAGE` to take in place of sandbox.image")
	build.MarkFlagsRequiredTogether("microvm", "kernel")
	build.MarkFlagsMutuallyExclusive("microvm", "base")
	build.RunE = func(cmd *cobra.Command, _ []string) error {
		daemon, err := docker.Find(cmd.Context())
		if err != nil {
			return err
		}
		progress := func(line string) { fmt.Fprintln(cmd.ErrOrStderr(), line) }
		if !*forMicroVM {
			return daemon.Build(cmd.Context(), *base, progress)
		}
		c, err := config.Load(*flags)
		if err != nil {
			return err
		}
		return buildMicroVM(cmd.Context(), daemon, c.Sandbox, source, progress)
	}
	return group("image", "Build what sandboxes start from", build)
}

func buildMicroVM(
	ctx context.Context,
	daemon *docker.Daemon,
	s config.Sandbox,
	source microvm.Source,
	progress func(string),
) error {
	source.Image = s.Image
	source.Export = func(w io.Writer) ([]string, string, error) {
		if !daemon.Has(ctx, s.Image) {
			if err := daemon.Fetch(ctx, s.Image, progress); err != nil {
				return nil, "", err
			}
		}
		progress("Making a root disk from " + s.Image + " in " + s.MicroVM.Dir)
		return daemon.Export(ctx, s.Image, w)
	}
	return microvm.Build(ctx, s.MicroVM.Dir, source)
}
