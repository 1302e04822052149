package main

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/aymanbagabas/go-udiff"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sanitize"
)

// change is a tool whose definition is no longer the one that was pinned.
type change struct {
	ID   string `json:"id"`
	Tool string `json:"tool"`
	Diff string `json:"diff"`
	pin  store.Pin
}

func withChanges(cmd *cobra.Command, flags *config.Flags, work func(*state.State, []change) error) error {
	c, err := config.Load(*flags)
	if err != nil {
		return err
	}
	home, err := state.Open(cmd.Context(), c, logFailures(newLogger(zerolog.WarnLevel)))
	if err != nil {
		return err
	}
	pins, err := home.Store.Pins(cmd.Context())
	sanitizer, sanitizerErr := sanitize.New(sanitize.Options{})
	if err = errors.Join(err, sanitizerErr); err == nil {
		changes := []change{}
		for _, pin := range pins {
			if pin.Proposed != "" {
				diff := udiff.Unified("pinned", "offered", pin.Definition+"\n", pin.Proposed+"\n")
				changes = append(
					changes,
					change{
						fmt.Sprintf("%.8x", sha256.Sum256([]byte(diff+pin.Server+pin.Tool))),
						pin.Server + "_" + pin.Tool,
						sanitizer.Text(visible(diff), nil),
						pin,
					},
				)
			}
		}
		err = work(home, changes)
	}
	return errors.Join(err, home.Close())
}

// visible spells out what a terminal would not show, as that may be the whole change.
func visible(text string) string {
	var shown strings.Builder
	for _, r := range text {
		if r == '\n' ||
			unicode.IsPrint(r) && !unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			shown.WriteRune(r)
		} else {
			fmt.Fprintf(&shown, "<%U>", r)
		}
	}
	return shown.String()
}

func serversCommand() *cobra.Command {
	diff := &cobra.Command{
		Use:     "diff",
		Short:   "Show how withheld tools have changed",
		Example: "  glovebox servers diff",
		Args:    cobra.NoArgs,
	}
	diffFlags, asJSON := configFlag(diff), diff.Flags().Bool("json", false, "print JSON")
	diff.RunE = func(cmd *cobra.Command, _ []string) error {
		return withChanges(cmd, diffFlags, func(_ *state.State, changes []change) error {
			if *asJSON {
				return printJSON(cmd.OutOrStdout(), changes)
			}
			for _, c := range changes {
				fmt.Fprintf(cmd.OutOrStdout(), "%s\n%sTo accept: glovebox servers accept %s\n\n", c.Tool, c.Diff, c.ID)
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Tools withheld: %d\n", len(changes))
			return err
		})
	}
	accept := &cobra.Command{
		Use:     "accept ID",
		Short:   "Accept a change that `servers diff` showed",
		Example: "  glovebox servers accept 3f9a1c0b7e22d4a5",
		Args:    cobra.ExactArgs(1),
	}
	acceptFlags := configFlag(accept)
	accept.RunE = func(cmd *cobra.Command, args []string) error {
		return withChanges(cmd, acceptFlags, func(home *state.State, changes []change) error {
			i := slices.IndexFunc(changes, func(c change) bool { return c.ID == args[0] })
			if i < 0 {
				return errors.New("no change has that id, or the tool has changed again; see `glovebox servers diff`")
			}
			c := changes[i]
			if _, err := home.Log.Commit(
				&audit.Record{Type: "lifecycle", Tool: c.Tool, Reason: "an operator accepted a changed definition", Text: c.Diff},
			); err != nil {
				return err
			}
			return home.Store.AcceptPin(cmd.Context(), c.pin.Server, c.pin.Tool, c.pin.Proposed)
		})
	}
	return group("servers", "Review other MCP servers' changed tools", diff, accept)
}
