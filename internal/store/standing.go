package store

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

// What Standing says of a caller that may not go on.
var (
	ErrRevoked   = errors.New("the token was revoked; get a new one")
	ErrSuspended = errors.New(
		"the subject is suspended after repeated violations; the operator can end that with `glovebox token lift`",
	)
)

// Revoke ends a link, and so every token that holds it, for good.
func (s *Store) Revoke(ctx context.Context, linkID string) error {
	return s.setMark(ctx, mark{markKey: markKey{markLink, linkID}, at: s.now().UnixMicro()})
}

// RevokeSubject ends all tokens that were issued to the subject up to now.
func (s *Store) RevokeSubject(ctx context.Context, subject string) error {
	return s.setMark(ctx, mark{markKey: markKey{markSubject, subject}, at: s.now().UnixMicro()})
}

// Caller is an issuer's subject, which suspensions and quotas belong to.
type Caller struct{ Issuer, Subject string }

// CallerOf names whom a token was issued to.
func CallerOf(a *capabilities.Authority) Caller { return Caller{a.Issuer, a.Subject} }

// key is the caller in a subject column. Rows from version 1 hold the bare subject, and count for every issuer.
func (c Caller) key() string { return c.Subject + issuerFollows + c.Issuer }

const issuerFollows = "\x1f"

// Standing returns nil, ErrRevoked, ErrSuspended, or why it can't tell. It sees this Store's writes
// at once and those of others within 250 ms.
func (s *Store) Standing(ctx context.Context, a *capabilities.Authority) error {
	return s.readMarks(ctx, func(m *marks) error {
		for _, link := range a.Links {
			if _, revoked := m.standing[markKey{markLink, link.ID}]; revoked {
				return ErrRevoked
			}
		}
		if until, ok := m.standing[markKey{markSubject, a.Subject}]; ok && a.IssuedAt.UnixMicro() <= until {
			return ErrRevoked
		}
		if m.standing[markKey{markSuspended, CallerOf(a).key()}] != 0 || m.standing[markKey{markSuspended, a.Subject}] != 0 {
			return ErrSuspended
		}
		return nil
	})
}

// Violation counts one against the caller, and suspends it once it has suspendAfter since the last
// Lift. With a suspendAfter of zero it only counts.
func (s *Store) Violation(ctx context.Context, c Caller, suspendAfter int) (suspended bool, err error) {
	err = s.writeMarks(ctx, func(t *tx) error {
		var n int
		t.get(
			[]any{&n},
			`INSERT INTO violations VALUES ($1, 1) ON CONFLICT (subject) DO UPDATE SET n = violations.n + 1 RETURNING n`,
			c.key(),
		)
		var earlier int
		t.get([]any{&earlier}, `SELECT n FROM violations WHERE subject = $1`, c.Subject)
		n += earlier
		if suspended = suspendAfter > 0 && n >= suspendAfter; suspended {
			t.mark(mark{markKey: markKey{markSuspended, c.key()}, at: s.now().UnixMicro()}, s.now())
		}
		return nil
	})
	return suspended && err == nil, err
}

// Lift ends the subject's suspension under every issuer, and forgets its violations.
func (s *Store) Lift(ctx context.Context, subject string) error {
	keys, err := all(ctx, s.reader, scalar[string], `SELECT subject FROM violations`)
	if err != nil {
		return err
	}
	return s.writeMarks(ctx, func(t *tx) error {
		for _, key := range append(keys, subject) {
			if subjectOf(key) == subject {
				t.exec(`DELETE FROM violations WHERE subject = $1`, key)
				t.mark(mark{markKey: markKey{markSuspended, key}}, s.now())
			}
		}
		return nil
	})
}

// Suspended lists the subjects that are suspended under some issuer.
func (s *Store) Suspended(ctx context.Context) ([]string, error) {
	subjects, err := all(ctx, s.reader, scalar[string], `SELECT name FROM marks WHERE kind = $1 AND at <> 0`, markSuspended)
	for i, key := range subjects {
		subjects[i] = subjectOf(key)
	}
	slices.Sort(subjects)
	return slices.Compact(subjects), err
}

func subjectOf(key string) string {
	if i := strings.LastIndex(key, issuerFollows); i >= 0 {
		return key[:i]
	}
	return key
}
