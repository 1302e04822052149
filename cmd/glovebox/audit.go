package main

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

func auditCommand() *cobra.Command {
	cmd := group(
		"audit",
		"Read, verify and export the audit log",
		auditLog(),
		auditShow(),
		auditVerify(),
		auditCheckpoint(),
		auditExport(),
	)
	cmd.Example = "  glovebox audit log --since 1h\n  glovebox audit verify"
	return cmd
}

func auditLog() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "log",
		Short:   "List records, oldest first",
		Args:    cobra.ExactArgs(0),
		Example: "  glovebox audit log --follow --since 10m\n  glovebox audit log --subject ci --status denied\n  glovebox audit log --path app/db --json",
	}
	var filter audit.Filter
	flags := cmd.Flags()
	flags.StringVar(&filter.Subject, "subject", "", "only this caller's `NAME`")
	flags.StringVar(&filter.Tool, "tool", "", "only this tool's `NAME`")
	flags.StringVar(&filter.Status, "status", "", "only this `STATUS`, such as denied")
	flags.StringVar(&filter.Path, "path", "", "only what names or touches this `PATH`, or one below it")
	flags.StringVar(&filter.Host, "host", "", "only what reached or was refused this `HOST[:PORT]`")
	flags.StringVar(&filter.Type, "type", "", "only records of this `TYPE`, such as decision")
	periodFlags(cmd, &filter)
	follow := flags.BoolP("follow", "f", false, "go on with new records until interrupted")
	return homeCommand(cmd, func(p *printer, s *state.State, _ []string) error {
		// The tail takes its place first, so that no record falls between it and the listing.
		tail, listed, damaged := audit.NewTail(s.Volume), map[string]uint64{}, false
		if *follow {
			if err := tail.Next(func(string, int64, []byte) {}); err != nil {
				return err
			}
		}
		for r, err := range audit.Read(s.Volume, filter) {
			if err != nil {
				damaged = true
				cmd.PrintErrln(p.inline(err.Error()))
				continue
			}
			listed[r.Chain] = r.Seq
			if err := printRecord(p, r); err != nil {
				return err
			}
		}
		switch {
		case *follow:
			return followLog(cmd, p, tail, func(r *audit.Record) bool { return r.Seq > listed[r.Chain] && filter.Match(r) })
		case damaged:
			return exitCode(1)
		case len(listed) == 0 && !p.json:
			cmd.PrintErrln("No record matches.")
		}
		return nil
	})
}

func followLog(cmd *cobra.Command, p *printer, tail *audit.Tail, wanted func(*audit.Record) bool) error {
	ctx := cmd.Context()
	for {
		var fresh []*audit.Record
		err := tail.Next(func(_ string, _ int64, line []byte) {
			if r := new(audit.Record); json.Unmarshal(line, r) == nil && wanted(r) {
				fresh = append(fresh, r)
			}
		})
		slices.SortStableFunc(fresh, func(a, b *audit.Record) int { return a.Time.Compare(b.Time) })
		for _, r := range fresh {
			err = errors.Join(err, printRecord(p, r))
		}
		if err = errors.Join(err, p.Flush()); err != nil || ctx.Err() != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(250 * time.Millisecond):
		}
	}
}

func auditShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show CALL", Short: "Tell one call's story", Args: cobra.ExactArgs(1),
		Example: "  glovebox audit show CALL    # an id from `glovebox audit log`",
	}
	return homeCommand(cmd, func(p *printer, s *state.State, args []string) error {
		if args[0] == "" {
			return wrongUse("the call's id is empty; take one from `glovebox audit log`")
		}
		var records []*audit.Record
		var damage error
		for r, err := range audit.Read(s.Volume, audit.Filter{Call: args[0]}) {
			if err != nil {
				damage = err
			} else {
				records = append(records, r)
			}
		}
		if len(records) == 0 {
			return errors.Join(errors.New("the log has no such call; `glovebox audit log` lists the ids"), damage)
		}
		output, err := s.Store.Output(cmd.Context(), args[0])
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		if p.json {
			return errors.Join(p.data(map[string]any{"call": args[0], "records": records, "output": output}), damage)
		}
		for _, r := range records {
			tellRecord(p, r)
		}
		if output != "" {
			p.line("Output, which is kept outside the chain")
			p.quote(output)
		}
		return damage
	})
}
