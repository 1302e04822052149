package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/cmd/glovebox/internal/advisor"
	"github.com/glovebox-mcp/glovebox/internal/state"
)

// historyCommand gives run the records that its flags choose.
func historyCommand(
	cmd *cobra.Command,
	run func(p *printer, a *advisor.Advisor, records advisor.Records, args []string) error,
) *cobra.Command {
	var filter audit.Filter
	cmd.Flags().StringVar(&filter.Subject, "subject", "", "only the calls of this `NAME`")
	periodFlags(cmd, &filter)
	return homeCommand(cmd, func(p *printer, s *state.State, args []string) error {
		a, err := advisor.New(s.Config)
		if err != nil {
			return err
		}
		return run(p, a, audit.Read(s.Volume, filter), args)
	})
}

func policyReplay() *cobra.Command {
	return historyCommand(&cobra.Command{
		Use: "replay FILE | PRESET", Short: "List the recorded decisions that a policy would change", Args: cobra.ExactArgs(1),
		Example: "  glovebox policy replay policy.yaml\n  glovebox policy replay strict --subject ci --since 7d",
	}, func(p *printer, a *advisor.Advisor, records advisor.Records, args []string) error {
		policy, err := a.Load(args[0])
		if err != nil {
			return err
		}
		replay, err := a.Replay(policy, records)
		if err != nil {
			return err
		}
		if p.json {
			return p.data(replay)
		}
		printEntries(p, "Would change:", replay.Changes, func(e advisor.Entry) string {
			return string(e.Was) + " -> " + byRule(string(e.Now), e.Rule, p.short(e.What))
		})
		printEntries(p, "Can't be judged:", replay.Unknown, func(e advisor.Entry) string { return e.Why })
		p.line(
			"%d would change, %d stay, %d can't be judged, %d were not the policy's to decide.",
			replay.Changed,
			replay.Same,
			replay.Unjudged,
			replay.Skipped,
		)
		for _, note := range replay.Notes {
			p.line("note: %s", note)
		}
		return nil
	})
}

func printEntries(p *printer, heading string, entries []advisor.Entry, tell func(advisor.Entry) string) {
	if len(entries) > 0 {
		p.line("%s", heading)
	}
	for _, e := range entries {
		what := e.Tool
		if e.On != "call" {
			what = strings.TrimSpace(e.Tool + " " + e.On)
		}
		p.line("  %s  %s  %s  %s  %s", localTime(e.Time), e.Call, e.Subject, what, tell(e))
	}
}

func policySuggest() *cobra.Command {
	return historyCommand(&cobra.Command{
		Use: "suggest", Short: "Write the least grant and rules that the recorded calls needed", Args: cobra.ExactArgs(0),
		Example: "  glovebox policy suggest --subject ci --since 7d > policy.yaml",
	}, func(p *printer, a *advisor.Advisor, records advisor.Records, _ []string) error {
		suggestion, err := a.Suggest(records)
		if err != nil {
			return err
		}
		if p.json {
			return p.data(suggestion)
		}
		_, err = p.WriteString(p.clean.Text(suggestion.Policy, nil))
		return err
	})
}
