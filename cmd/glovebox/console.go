package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/server/console"
)

func consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "console", Short: "Serve a web page to watch calls, approve, stop and revoke", Args: cobra.ExactArgs(0),
		Example: "  glovebox console\n  glovebox console --listen 127.0.0.1:0    # on a free port",
	}
	address := cmd.Flags().String("listen", console.DefaultAddress, "a loopback `ADDRESS`")
	return homeCommand(cmd, func(p *printer, s *state.State, _ []string) error {
		desk := deskOf(s)
		desk.By += " (console)"
		page, err := console.Listen(
			*address,
			console.Options{Desk: desk, Volume: s.Volume, Verify: func(ctx context.Context) (*audit.Report, error) {
				options, err := s.VerifyOptions(ctx)
				if err != nil {
					return nil, err
				}
				return audit.Verify(s.Volume, options)
			}},
		)
		if err != nil {
			return err
		}
		// The address holds the key, which the sanitizer might mask.
		if p.json {
			err = encodeLine(p, map[string]string{"url": page.URL()})
		} else {
			cmd.PrintErrln("Open this whole address, and keep it from agents: it holds the key. Ctrl-C stops the console.")
			_, err = p.WriteString(page.URL() + "\n")
		}
		if err != nil {
			return err
		}
		if err := p.Flush(); err != nil {
			return err
		}
		return page.Serve(cmd.Context())
	})
}
