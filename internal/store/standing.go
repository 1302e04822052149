package store

import (
	"context"
	"errors"
	"time"
)

// What Standing says of a caller that may not go on.
var (
	ErrRevoked   = errors.New("the token was revoked; get a new one")
	ErrSuspended = errors.New("the subject is suspended after repeated violations; the operator can end that with `glovebox token lift`")
)

// Revoke ends a link, and so every token that holds it, for good.
func (s *Store) Revoke(ctx context.Context, linkID string) error {
	return s.setMark(ctx, mark{markKey: markKey{markLink, linkID}, at: s.now().UnixMicro()})
}

// RevokeSubject ends all tokens that were issued to the subject up to now.
func (s *Store) RevokeSubject(ctx context.Context, subject string) error {
	return s.setMark(ctx, mark{markKey: markKey{markSubject, subject}, at: s.now().UnixMicro()})
}

// Standing returns nil, ErrRevoked, ErrSuspended, or why it can't tell. It sees this Store's writes
// at once and those of others within 250 ms.
func (s *Store) Standing(ctx context.Context, subject string, issuedAt time.Time, linkIDs []string) error {
	return s.readMarks(ctx, func(m *marks) error {
		for _, id := range linkIDs {
			if _, revoked := m.standing[markKey{markLink, id}]; revoked {
				return ErrRevoked
			}
		}
		if until, ok := m.standing[markKey{markSubject, subject}]; ok && issuedAt.UnixMicro() <= until {
			return ErrRevoked
		}
		if m.standing[markKey{markSuspended, subject}] != 0 {
			return ErrSuspended
		}
		return nil
	})
}

// Violation counts one against the subject, and suspends it once it has suspendAfter since the last
// Lift. With a suspendAfter of zero it only counts.
func (s *Store) Violation(ctx context.Context, subject string, suspendAfter int) (suspended bool, err error) {
	err = s.writeMarks(ctx, func(t *tx) error {
		var n int
		t.get([]any{&n}, `INSERT INTO violations VALUES ($1, 1) ON CONFLICT (subject) DO UPDATE SET n = violations.n + 1 RETURNING n`, subject)
		if suspended = suspendAfter > 0 && n >= suspendAfter; suspended {
			t.mark(mark{markKey: markKey{markSuspended, subject}, at: s.now().UnixMicro()}, s.now())
		}
		return nil
	})
	return suspended && err == nil, err
}

// Lift ends the subject's suspension, if it has one, and forgets its violations.
func (s *Store) Lift(ctx context.Context, subject string) error {
	return s.writeMarks(ctx, func(t *tx) error {
		t.exec(`DELETE FROM violations WHERE subject = $1`, subject)
		t.mark(mark{markKey: markKey{markSuspended, subject}}, s.now())
		return nil
	})
}

// Suspended lists the subjects that are suspended.
func (s *Store) Suspended(ctx context.Context) ([]string, error) {
	return all(ctx, s.reader, scalar[string], `SELECT name FROM marks WHERE kind = $1 AND at <> 0 ORDER BY name`, markSuspended)
}
