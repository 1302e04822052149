package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/glovebox-mcp/glovebox/internal/operator"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/workspace"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

func workspaceCommand() *cobra.Command {
	cmd := group(
		"workspace",
		"See, copy out and remove what agents have kept",
		workspaceList(),
		workspaceExport(),
		workspaceRemove(),
	)
	cmd.Example = "  glovebox workspace list\n  glovebox workspace export k3v7q2xw5mzt ~/rescued"
	return cmd
}

// migrate only logs a failure: what it could not move stays where it is, and must not keep the rest from being used.
func migrate(ctx context.Context, s *state.State, log zerolog.Logger) {
	if err := workspace.Migrate(ctx, workspace.Inventory{Config: s.Config, Store: s.Store}, s.Volume); err != nil {
		log.Error().Err(err).Msg("some of an earlier Glovebox's work is not in a workspace yet; the next start tries again")
	}
}

// inventoryCommand is homeCommand for the home's workspaces.
func inventoryCommand(
	cmd *cobra.Command,
	run func(*printer, workspace.Inventory, *operator.Desk, []string) error,
) *cobra.Command {
	return homeCommand(cmd, func(p *printer, s *state.State, args []string) error {
		migrate(cmd.Context(), s, newLogger(zerolog.WarnLevel))
		if err := run(p, workspace.Inventory{Config: s.Config, Store: s.Store}, deskOf(s), args); err != nil {
			return errors.New(p.inline(err.Error())) // it may hold a name that an agent chose
		}
		return nil
	})
}

func workspaceList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "Show every workspace, and the work that waits in it", Args: cobra.ExactArgs(0),
		Example: "  glovebox workspace list\n  glovebox workspace list --json",
	}
	return inventoryCommand(cmd, func(p *printer, inventory workspace.Inventory, _ *operator.Desk, _ []string) error {
		all, err := inventory.List()
		if p.json {
			return errors.Join(p.data(all), err)
		}
		if len(all) == 0 && err == nil {
			p.line("No workspace is kept.")
		}
		for i, kept := range all {
			if i > 0 {
				p.line("")
			}
			p.workspace(kept)
		}
		return err
	})
}

func (p *printer) workspace(k workspace.Kept) {
	inUse := ""
	if k.InUse {
		inUse = "(in use)"
	}
	p.line("%s  %s  %s", k.ID, p.short(k.Sandbox), inUse)
	p.field("damage", k.Damage)
	if k.SelfSigned {
		p.field("client", p.short(cmp.Or(k.Client, "unknown")))
	} else {
		p.field("subject", cmp.Or(k.Subject, "unknown"))
		p.field("holders", k.Holders...)
	}
	if !k.LastUsed.IsZero() {
		p.field("last used", localTime(k.LastUsed))
		p.field("expires", expiryOf(k))
	}
	p.field("size", roughSize(k.Bytes))
	if k.Files {
		p.field("files", "yes")
	}
	p.field("labels", k.Labels...)
	for _, pending := range k.Reviews {
		held := counted(pending.Changes, "unapplied change")
		if pending.Commits {
			held += ", and commits"
		}
		p.field("folder", cmp.Or(pending.Folder, "unknown")+": "+held)
		p.field("  left out", p.short(workspace.Few(pending.LeftOut)))
		p.field("  problem", pending.Problem)
	}
}

func expiryOf(k workspace.Kept) string {
	when := localTime(k.Expires)
	if k.Expires.Before(time.Now()) {
		when = "when no server is using it"
	}
	if k.Undelivered() {
		return when + ", but for its unapplied changes and commits"
	}
	return when
}

func roughSize(bytes int64) string {
	size, unit := float64(bytes)/1024, "KiB"
	for _, larger := range []string{"MiB", "GiB", "TiB"} {
		if size >= 1024 {
			size, unit = size/1024, larger
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + unit
}

func described(r storage.Record) operator.Workspace {
	return operator.Workspace{ID: r.ID, Name: r.Name, Issuer: r.Issuer, Subject: r.Subject, Owner: r.Owner, Labels: r.Labels}
}

func workspaceExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "export ID DIR",
		Short:   "Copy a workspace's files and review copies to a new or empty folder",
		Args:    cobra.ExactArgs(2),
		Example: "  glovebox workspace export k3v7q2xw5mzt ~/rescued",
	}
	return inventoryCommand(cmd, func(p *printer, inventory workspace.Inventory, desk *operator.Desk, args []string) error {
		r, err := inventory.Find(args[0])
		if err != nil {
			return err
		}
		dir, err := filepath.Abs(args[1])
		if err != nil {
			return err
		}
		var exported storage.Exported
		err = desk.ExportWorkspace(described(r), dir, func() (err error) {
			exported, err = inventory.Export(cmd.Context(), r, dir)
			return err
		})
		if err != nil {
			return err
		} else if p.json {
			return p.data(exported)
		}
		p.line(
			"Exported %s to %s. An agent wrote them; %s there says what they are.",
			counted(exported.Files, "file"),
			dir,
			storage.ExportNote,
		)
		for _, review := range exported.Reviews {
			p.line(
				"%s is a copy of %s: %d changed, %d deleted.",
				review.Path,
				cmp.Or(review.Folder, "an unknown folder"),
				len(review.Changed),
				len(review.Deleted),
			)
		}
		if len(exported.Disarmed) > 0 {
			p.line(
				"Git's settings and hooks now end in %s, so that git runs nothing that the agent planted.",
				view.DisarmedSuffix,
			)
		}
		if len(exported.Skipped) > 0 {
			p.line("%s could not be exported; %s says why.", counted(len(exported.Skipped), "path"), storage.ExportNote)
		}
		return nil
	})
}

func workspaceRemove() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove ID", Short: "Delete a workspace that no server is using", Args: cobra.ExactArgs(1),
		Example: "  glovebox workspace remove k3v7q2xw5mzt",
	}
	force := cmd.Flags().Bool("force", false, "also when it holds unapplied changes or commits")
	return inventoryCommand(cmd, func(p *printer, inventory workspace.Inventory, desk *operator.Desk, args []string) error {
		r, err := inventory.Find(args[0])
		if err != nil {
			return err
		}
		if err := desk.RemoveWorkspace(
			described(r),
			*force,
			func() error { return inventory.Remove(cmd.Context(), r, *force) },
		); err != nil {
			return err
		}
		return p.done(map[string]string{"removed": r.ID}, "Removed the workspace %s.", r.ID)
	})
}
