// Package operator carries out what a person does from the CLI or the console.
//
// Every act is written to the audit log, and no record or error holds a token.
// An act that gives an agent more is on disk before it takes effect. One that
// takes something away comes first, so that a full disk can't prevent it.
package operator

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

const maxSubjectBytes = 1024

// ErrInvalid marks an argument that can't be what was asked for.
var ErrInvalid = errors.New("invalid")

var (
	linkPattern  = regexp.MustCompile(`^[0-9a-fA-F]{64}$`)
	tokenPattern = regexp.MustCompile(`eyJ[\w-]{10,}\.[\w-]{10,}`)
)

// A Desk acts for the person that By names. It is safe for concurrent use.
type Desk struct {
	Store *store.Store
	Log   *audit.Writer
	By    string
}

// Decide allows or denies a pending approval. For any other the error wraps store.ErrNotFound.
func (d *Desk) Decide(ctx context.Context, id string, allow bool) (store.Approval, error) {
	pending, err := d.Store.Approvals(ctx, false)
	if err != nil {
		return store.Approval{}, err
	}
	id = strings.TrimSpace(id)
	i := slices.IndexFunc(pending, func(a store.Approval) bool { return a.ID == id })
	if i < 0 {
		return store.Approval{}, fmt.Errorf(
			"pending approval %w: it may have expired or been answered; see `glovebox approvals list`",
			store.ErrNotFound,
		)
	}
	a := pending[i]
	r := audit.Record{
		Type: "approval", Effect: "deny", Tool: a.Tool, Rule: a.Rule,
		Caller:    &audit.Caller{Subject: a.Subject, Owner: a.Owner},
		Approvals: []audit.Approval{{ID: a.ID, By: d.By}},
	}
	order := d.actThenRecord
	if allow {
		r.Effect, order = "allow", d.recordThenAct
	}
	var decided store.Approval
	err = order(r, func() (err error) {
		decided, err = d.Store.Decide(ctx, id, allow, d.By)
		return err
	})
	return decided, err
}

// Revoke ends a link, and every token that holds it. Of a token it ends the last link, which leaves
// the tokens that it was narrowed from alone.
func (d *Desk) Revoke(ctx context.Context, tokenOrLinkID string) (linkID string, err error) {
	var caller *audit.Caller
	switch text := strings.TrimPrefix(strings.TrimSpace(tokenOrLinkID), "Bearer "); {
	case linkPattern.MatchString(text):
		linkID = strings.ToLower(text)
	case capabilities.IsCapability(text):
		a, err := capabilities.Inspect(text)
		if err != nil {
			return "", fmt.Errorf("%w token to revoke: %w", ErrInvalid, err)
		}
		linkID, caller = a.Links[len(a.Links)-1].ID, &audit.Caller{Issuer: a.Issuer, Subject: a.Subject, Owner: a.Owner}
	default:
		return "", fmt.Errorf(
			"%w token or id: give a whole Glovebox token or an id of 64 hex digits, or revoke the subject",
			ErrInvalid,
		)
	}
	r := d.lifecycle("revoke", "token revoked")
	r.Text, r.Caller = linkID, caller
	return linkID, d.actThenRecord(r, func() error { return d.Store.Revoke(ctx, linkID) })
}

// RevokeSubject ends all tokens that were issued to a subject up to now.
func (d *Desk) RevokeSubject(ctx context.Context, subject string) error {
	if err := checkSubject(subject); err != nil {
		return err
	}
	r := d.lifecycle("revoke_subject", "subject's tokens revoked")
	r.Caller = &audit.Caller{Subject: subject}
	return d.actThenRecord(r, func() error { return d.Store.RevokeSubject(ctx, subject) })
}

// Lift ends a subject's suspension, if it has one, and forgets its violations.
func (d *Desk) Lift(ctx context.Context, subject string) error {
	if err := checkSubject(subject); err != nil {
		return err
	}
	r := d.lifecycle("lift", "suspension lifted")
	r.Caller = &audit.Caller{Subject: subject}
	return d.recordThenAct(r, func() error { return d.Store.Lift(ctx, subject) })
}

// Stop asks the server that runs a sandbox to destroy it. If none does, the error wraps store.ErrNotFound.
func (d *Desk) Stop(ctx context.Context, sandboxID string) error {
	live, err := d.Store.LiveSandboxes(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(live, func(l store.Live) bool { return l.ID == sandboxID })
	if i < 0 {
		return fmt.Errorf("live sandbox %w: it may have ended already", store.ErrNotFound)
	}
	l, r := live[i], d.lifecycle("stop", "stop of the sandbox requested")
	r.Caller = &audit.Caller{Subject: l.Subject, Owner: l.Owner}
	r.Sandbox = &audit.Sandbox{Name: l.Name, ID: l.ID, Backend: l.Backend}
	return d.actThenRecord(r, func() error { return d.Store.RequestStop(ctx, sandboxID) })
}

func checkSubject(subject string) error {
	switch {
	case strings.TrimSpace(subject) == "":
		return fmt.Errorf("%w subject: it is empty", ErrInvalid)
	case tokenPattern.MatchString(subject):
		return fmt.Errorf("%w subject: that is a token; give the name that it was issued to", ErrInvalid)
	case len(subject) > maxSubjectBytes:
		return fmt.Errorf("%w subject: it is longer than %d bytes", ErrInvalid, maxSubjectBytes)
	}
	return nil
}

func (d *Desk) lifecycle(name, what string) audit.Record {
	return audit.Record{Type: "lifecycle", Name: name, Reason: what + " by " + d.By}
}

func (d *Desk) actThenRecord(r audit.Record, act func() error) error {
	if err := act(); err != nil {
		return err
	}
	if _, err := d.Log.Commit(&r); err != nil {
		return fmt.Errorf("it took effect, but could not be recorded: %w", err)
	}
	return nil
}

// recordThenAct follows the record with a second, of status failed, if the act doesn't happen.
func (d *Desk) recordThenAct(r audit.Record, act func() error) error {
	if _, err := d.Log.Commit(&r); err != nil {
		return fmt.Errorf("nothing was changed, as it could not be recorded: %w", err)
	}
	err := act()
	if err != nil {
		r.Status, r.Reason = "failed", "it did not take effect: "+err.Error()
		if _, unrecorded := d.Log.Commit(&r); unrecorded != nil {
			return errors.Join(err, unrecorded)
		}
	}
	return err
}
