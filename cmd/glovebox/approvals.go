package main

import (
	"errors"
	"os/user"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/operator"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

// homeCommand adds --config and --json, and gives run the open home.
func homeCommand(cmd *cobra.Command, run func(p *printer, s *state.State, args []string) error) *cobra.Command {
	flags := configFlag(cmd)
	return jsonFlag(cmd, func(p *printer, args []string) error {
		return inHome(cmd, *flags, p, func(s *state.State) error { return run(p, s, args) })
	})
}

func inHome(cmd *cobra.Command, flags config.Flags, p *printer, work func(*state.State) error) error {
	cfg, err := config.Load(flags)
	if err != nil {
		return err
	}
	if err := p.maskFor(cfg); err != nil {
		return err
	}
	s, err := state.Open(cmd.Context(), cfg, logFailures(newLogger(zerolog.WarnLevel)))
	if err != nil {
		return err
	}
	err = work(s)
	switch closed := s.Close(); {
	case err == nil:
		return closed
	case errors.Is(err, operator.ErrInvalid):
		return usageError{err}
	}
	return err
}

// deskOf acts in the name of whoever runs the command.
func deskOf(s *state.State) *operator.Desk {
	by := "operator"
	if me, err := user.Current(); err == nil && me.Username != "" {
		by += " " + me.Username
	}
	return &operator.Desk{Store: s.Store, Log: s.Log, By: by}
}

func approvalsCommand() *cobra.Command {
	cmd := group(
		"approvals",
		"See and answer what waits for approval",
		approvalsList(),
		approvalsDecide(
			"allow",
			"Let one waiting call go ahead, once",
			"Allowed %s: %s. The agent can repeat it once, until %s.",
		),
		approvalsDecide("deny", "Refuse one waiting call", "Denied %s: %s. It is refused without asking until %s."),
	)
	cmd.Example = "  glovebox approvals list\n  glovebox approvals allow k3v7q2xw5mzt"
	return cmd
}

func approvalsList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "Show each waiting request in full", Args: cobra.ExactArgs(0),
		Example: "  glovebox approvals list\n  glovebox approvals list --all --json",
	}
	all := cmd.Flags().Bool("all", false, "also show those that were answered and have not expired")
	return homeCommand(cmd, func(p *printer, s *state.State, _ []string) error {
		approvals, err := s.Store.Approvals(cmd.Context(), *all)
		switch {
		case err != nil:
			return err
		case p.json:
			return p.data(append([]store.Approval{}, approvals...))
		case len(approvals) == 0:
			p.line("Nothing waits for approval.")
		}
		for i, a := range approvals {
			if i > 0 {
				p.line("")
			}
			p.line("%s  %s  %s", a.ID, a.State, a.Summary)
			p.field("subject", a.Subject)
			p.field("tool", a.Tool)
			p.field("rule", a.Rule)
			p.field("answered by", a.By)
			p.field("expires", localTime(a.Expires))
			p.quote(a.Detail)
		}
		return nil
	})
}

func approvalsDecide(verb, short, message string) *cobra.Command {
	cmd := &cobra.Command{
		Use:     verb + " ID",
		Short:   short,
		Args:    cobra.ExactArgs(1),
		Example: "  glovebox approvals " + verb + " k3v7q2xw5mzt",
	}
	return homeCommand(cmd, func(p *printer, s *state.State, args []string) error {
		a, err := deskOf(s).Decide(cmd.Context(), args[0], verb == "allow")
		if err != nil {
			return err
		}
		return p.done(a, message, a.ID, p.short(a.Summary), localTime(a.Expires))
	})
}
