package main

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// desktopCommand is how the MCPB bundle starts the server. A manifest can spread a list of folders over
// arguments, but can't put a flag before each.
func desktopCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "desktop [MODE FOLDER...]...",
		Short:   "Serve over stdio, with the folders picked in a bundle's settings",
		Hidden:  true,
		Example: "  glovebox desktop ro /data/a /data/b review /src/app",
		RunE: func(cmd *cobra.Command, args []string) error {
			serve, mode, flags := serveCommand(), "ro", []string{}
			for _, word := range args {
				switch {
				case slices.Contains([]string{"ro", "review", "rw"}, word):
					mode = word
				case word == "" || strings.HasPrefix(word, "${user_config."): // nothing was picked
				case filepath.IsAbs(word):
					flags = append(flags, "--mount", word+":"+mode)
				default:
					return wrongUse("%q is neither a mode nor a folder's full path", word)
				}
			}
			serve.SetArgs(flags)
			serve.SilenceErrors, serve.SilenceUsage = true, true
			return serve.ExecuteContext(cmd.Context())
		},
	}
}
