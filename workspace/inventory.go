package workspace

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// Inventory is the operator's reach over a home's workspaces, whoever they belong to. It needs no server.
type Inventory struct {
	Config *config.Config
	Store  *store.Store
}

// Kept is a workspace as the operator is told of it.
type Kept struct {
	ID         string    `json:"id"`
	Sandbox    string    `json:"sandbox"`
	SelfSigned bool      `json:"self_signed"`
	Client     string    `json:"client,omitempty"`
	Issuer     string    `json:"issuer,omitempty"`
	Subject    string    `json:"subject,omitempty"`
	Holders    []string  `json:"holders,omitempty"`
	LastUsed   time.Time `json:"last_used,omitzero"`
	Expires    time.Time `json:"expires,omitzero"`
	InUse      bool      `json:"in_use"`
	Labels     []string  `json:"labels,omitempty"`
	Damage     string    `json:"damage,omitempty"`
	storage.Contents
}

func (i Inventory) home() storage.Home { return storage.Home(i.Config.Home) }

func (i Inventory) records() ([]storage.Record, error) {
	tenants, err := i.home().Tenants()
	var all []storage.Record
	for _, tenant := range tenants {
		records, readErr := i.home().Records(tenant)
		all, err = append(all, records...), errors.Join(err, readErr)
	}
	slices.SortStableFunc(all, func(a, b storage.Record) int { return b.LastUsed.Compare(a.LastUsed) })
	return all, err
}

// List gives the latest first. Beside an error it gives those that it could read.
func (i Inventory) List() ([]Kept, error) {
	records, err := i.records()
	all := []Kept{}
	for _, r := range records {
		k := Kept{
			ID:         r.ID,
			Sandbox:    r.Name,
			SelfSigned: r.SelfSigned,
			Client:     r.Client,
			Issuer:     r.Issuer,
			Subject:    r.Subject,
			Holders:    r.Holders,
			LastUsed:   r.LastUsed,
			Expires:    r.Expires,
			InUse:      i.home().UsedBy(r) != "",
			Labels:     r.Labels,
			Damage:     r.Damage,
			Contents:   i.home().Contents(r),
		}
		if !r.Settled {
			size, _ := i.home().Stored(r).Measure() // a part of the size is better than none
			k.Bytes = size.Total
		}
		all = append(all, k)
	}
	return all, err
}

// Find gives the record of an id.
func (i Inventory) Find(id string) (storage.Record, error) {
	records, err := i.records()
	if at := slices.IndexFunc(records, func(r storage.Record) bool { return r.ID == id }); at >= 0 {
		return records[at], nil
	}
	return storage.Record{}, errors.Join(
		fmt.Errorf("there is no workspace %.40q; `glovebox workspace list` shows their ids", id),
		err,
	)
}

// Export copies a workspace, which may be in use, to a new or empty folder.
func (i Inventory) Export(ctx context.Context, r storage.Record, dir string) (storage.Exported, error) {
	var privates []string
	for _, mount := range i.Config.Mounts {
		privates = append(privates, mount.Private...)
	}
	return i.home().Export(ctx, r, dir, privates)
}

// Remove deletes a workspace that is not in use, and the checkpoints that are its alone. Without force it refuses
// one that may hold undelivered work.
func (i Inventory) Remove(ctx context.Context, r storage.Record, force bool) error {
	folder, err := i.home().Claim(ctx, r, "")
	if errors.Is(err, storage.ErrInUse) {
		return fmt.Errorf("%w; close its client or stop that server, and try again", err)
	} else if err != nil {
		return err
	}
	defer folder.Drop()
	if r = folder.Record(); !force && (r.Damage != "" || i.home().Contents(r).Undelivered()) {
		why := "holds unapplied changes or commits"
		if r.Damage != "" {
			why = "can't be read, and may hold unapplied changes"
		}
		return fmt.Errorf(
			"the workspace %s; save it with `glovebox workspace export %s DIR`, and add --force to remove it",
			why,
			r.ID,
		)
	}
	// These go first, since nothing leads to them once the workspace is gone.
	whose := store.Caller{Issuer: r.Issuer, Subject: r.Subject}
	if r.SelfSigned {
		whose = selfSignedCaller
	}
	checkpoints, err := i.Store.Checkpoints(ctx, whose)
	for _, checkpoint := range checkpoints {
		if strings.Contains(checkpoint.Owner+"/", "/"+r.ID+"/") {
			err = errors.Join(err, i.Store.RemoveCheckpoint(ctx, checkpoint.Owner, checkpoint.Name))
		}
	}
	if err != nil {
		return fmt.Errorf("removing the workspace's checkpoints: %w", err)
	}
	return folder.Remove()
}
