// Package storage keeps workspaces on disk. It knows nothing of sandboxes or calls.
//
// A workspace is the folder HOME/tenants/TENANT/workspaces/ID:
//
//	workspace.json   its Record; without one the folder counts for nothing
//	lock             held by the one process that may change it; its time is that of the last call
//	server           the id of the server that is using it, if one is
//	journal          the restore or reset that is under way, if one is
//	own/             files, home and tmp: the sandbox's /workspace, home and /tmp
//	review/DIGEST    the review copy of a folder, by its real path
//	private/DIGEST   a private folder
//
// Invariants:
//   - The record, with its labels, is on disk before the data that they describe.
//   - Every step can be cut short by a crash, and the next holder finishes it.
//   - Unapplied changes and undelivered commits go only when a caller or the operator says so.
//   - All below own, review and private is hostile: no link in it is followed.
package storage

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

const recordVersion = 1

// The names in a workspace's folder.
const (
	recordFile  = "workspace.json"
	lockFile    = "lock"
	serverFile  = "server"
	ownDir      = "own"
	incomingDir = "incoming" // a new sandbox's folder, while it is being filled
	reviewDir   = "review"
	privateDir  = "private"
	trashDir    = "trash"
)

// Record says whose a workspace is, and what is known of it.
type Record struct {
	Version int    `json:"version"`
	ID      string `json:"-"`
	Tenant  string `json:"-"`

	Name       string             `json:"name"`
	Owner      string             `json:"owner"`
	SelfSigned bool               `json:"self_signed,omitempty"`
	Client     string             `json:"client,omitempty"`
	Issuer     string             `json:"issuer"`
	Subject    string             `json:"subject"`
	Holders    []string           `json:"holders,omitempty"`
	Grant      capabilities.Grant `json:"grant,omitzero"`
	Conditions []string           `json:"conditions,omitempty"`

	// Folders holds the real path of every mount that it has had, and whether that was ever writable.
	Folders  map[string]bool `json:"folders,omitempty"`
	Labels   []string        `json:"labels,omitempty"`
	LastUsed time.Time       `json:"last_used"`
	Expires  time.Time       `json:"expires"`
	// Jobs are the latest that a caller may still ask about.
	Jobs []Job `json:"jobs,omitempty"`
	// Placed lists what was put in own for the last sandbox, and is not the agent's: mount points and decoys.
	Placed []string `json:"placed,omitempty"`

	// Settled says that no server has used it since Contents were taken.
	Settled  bool     `json:"settled,omitempty"`
	Contents Contents `json:"contents"`

	// Damage says why the record can't be read. Such a workspace is listed, and otherwise left alone.
	Damage string `json:"-"`
}

// Job is one that a result named, and the server that ran it.
type Job struct {
	ID     string `json:"id"`
	Server string `json:"server"`
}

// Contents is what a workspace holds.
type Contents struct {
	Bytes   int64          `json:"bytes"`
	Files   bool           `json:"files"` // in /workspace, the home or a private folder
	Reviews []view.Pending `json:"reviews,omitempty"`
	// Restoring is set when a restore was cut short, and the rest may describe a mix of before and after.
	Restoring bool `json:"restoring,omitempty"`
}

// Undelivered reports whether any of it never expires.
func (c Contents) Undelivered() bool { return slices.ContainsFunc(c.Reviews, view.Pending.Undelivered) }

// Empty reports whether there is nothing to keep.
func (c Contents) Empty() bool { return !c.Files && len(c.Reviews) == 0 && !c.Restoring }

// Home is the folder that holds all of Glovebox's state.
type Home string

// Digest gives a short name for a list of strings.
func Digest(parts ...string) string {
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// TenantDir holds all of one tenant's workspaces.
func (h Home) TenantDir(tenant string) string { return filepath.Join(string(h), "tenants", tenant) }

func (h Home) dir(tenant, id string) string {
	return filepath.Join(h.TenantDir(tenant), "workspaces", id)
}

func names(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var all []string
	for _, entry := range entries {
		if entry.IsDir() {
			all = append(all, entry.Name())
		}
	}
	return all, err
}

// Tenants lists those that have stored anything.
func (h Home) Tenants() ([]string, error) { return names(h.TenantDir("")) }

// Records lists a tenant's workspaces, the latest first.
func (h Home) Records(tenant string) ([]Record, error) {
	ids, err := names(h.dir(tenant, ""))
	var records []Record
	for _, id := range ids {
		r, readErr := h.read(tenant, id)
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		err = errors.Join(err, readErr)
		if readErr == nil {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return b.LastUsed.Compare(a.LastUsed) })
	return records, err
}

func (h Home) read(tenant, id string) (Record, error) {
	content, err := os.ReadFile(filepath.Join(h.dir(tenant, id), recordFile))
	if err != nil {
		return Record{}, err
	}
	r := Record{ID: id, Tenant: tenant}
	if err := json.Unmarshal(content, &r); err != nil {
		return Record{ID: id, Tenant: tenant, Damage: "its record is damaged: " + err.Error()}, nil
	}
	if info, err := os.Stat(
		filepath.Join(h.dir(tenant, id), lockFile),
	); err == nil && !r.Settled &&
		info.ModTime().After(r.LastUsed) {
		r.LastUsed = info.ModTime()
	}
	if r.Version != recordVersion {
		r.Damage = "a newer Glovebox made it"
	}
	return r, nil
}

// UsedBy names the running server that has the workspace, or is "".
func (h Home) UsedBy(r Record) string {
	server, _ := os.ReadFile(filepath.Join(h.dir(r.Tenant, r.ID), serverFile))
	if len(server) == 0 || !presence.Alive(string(h), string(server)) {
		return ""
	}
	return string(server)
}
