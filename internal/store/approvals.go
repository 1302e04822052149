package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	maxPending       = 100
	maxApprovalBytes = 1 << 20
	// How long an answer lasts. The operator's must wait for the agent to try again.
	afterDecide, afterAnswer = 10 * time.Minute, time.Minute

	approvalColumns = `id, owner, subject, key, tool, rule, summary, detail, operator, state, decider, created, expires`
)

// ErrTooManyPending is Ask's refusal to add to a subject's unanswered requests.
var ErrTooManyPending = fmt.Errorf("%d approvals are waiting already; have them answered, or wait until they expire", maxPending)

// An Approval covers one exact thing, named by Key, once and for a short time.
type Approval struct {
	ID       string    `json:"id"`
	Owner    string    `json:"owner"`
	Subject  string    `json:"subject"`
	Key      string    `json:"key"`
	Tool     string    `json:"tool"`
	Rule     string    `json:"rule"`
	Summary  string    `json:"summary"`
	Detail   string    `json:"detail"`
	Operator bool      `json:"operator"` // the client's user can't give it
	State    string    `json:"state"`    // pending, allowed, denied or used
	By       string    `json:"by"`
	Created  time.Time `json:"created"`
	Expires  time.Time `json:"expires"`
}

func (a *Approval) fields() []any {
	return []any{
		&a.ID,
		&a.Owner,
		&a.Subject,
		&a.Key,
		&a.Tool,
		&a.Rule,
		&a.Summary,
		&a.Detail,
		&a.Operator,
		&a.State,
		&a.By,
		asTime(&a.Created),
		asTime(&a.Expires),
	}
}

// Ask opens a request, or returns the pending or denied one for the same Owner and Key. The secret
// lets Answer settle it, and replaces any given before. There is none for a denied request or for
// one that is the operator's.
func (s *Store) Ask(ctx context.Context, a Approval, ttl time.Duration) (asked Approval, secret string, err error) {
	// Refused rather than cut, since a person must see all that they approve.
	if len(a.Key)+len(a.Summary)+len(a.Detail) > maxApprovalBytes {
		return Approval{}, "", fmt.Errorf(
			"a request for approval holds at most %d bytes; ask for less at a time",
			maxApprovalBytes,
		)
	}
	err = s.write(ctx, func(t *tx) error {
		t.lock("approvals " + a.Subject)
		now := s.now()
		// An update, to lock the row against an answer. A request can only get stricter.
		if !t.get(asked.fields(), `UPDATE approvals SET operator = (operator OR $1), secret = ''
			WHERE owner = $2 AND key = $3 AND state IN ('pending', 'denied') AND expires > $4 RETURNING `+approvalColumns,
			a.Operator, a.Owner, []byte(a.Key), now.UnixMicro()) {
			var pending int
			t.get(
				[]any{&pending},
				`SELECT count(*) FROM approvals WHERE subject = $1 AND state = 'pending' AND expires > $2`,
				a.Subject,
				now.UnixMicro(),
			)
			if pending >= maxPending {
				return ErrTooManyPending
			}
			t.get(
				asked.fields(),
				`INSERT INTO approvals VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, 'pending', '', $10, $11, '') RETURNING `+approvalColumns,
				strings.ToLower(
					rand.Text()[:12],
				),
				a.Owner,
				a.Subject,
				[]byte(a.Key),
				a.Tool,
				a.Rule,
				[]byte(a.Summary),
				[]byte(a.Detail),
				a.Operator,
				now.UnixMicro(),
				now.Add(ttl).UnixMicro(),
			)
		}
		if asked.State == "pending" && !asked.Operator {
			secret = rand.Text()
			t.exec(`UPDATE approvals SET secret = $1 WHERE id = $2`, hashSecret(secret), asked.ID)
		}
		return nil
	})
	if err != nil {
		return Approval{}, "", err
	}
	return asked, secret, nil
}

// Answer settles a pending request for the client's user. Anything else is ErrNotFound.
func (s *Store) Answer(ctx context.Context, owner, secret string, allow bool, by string) error {
	now := s.now()
	return s.change(
		ctx,
		`UPDATE approvals SET state = $1, decider = $2, secret = '', expires = CASE WHEN expires < $3 THEN $3 ELSE expires END
		WHERE owner = $4 AND secret = $5 AND state = 'pending' AND NOT operator AND expires > $6`,
		verdict(allow),
		by,
		now.Add(afterAnswer).UnixMicro(),
		owner,
		hashSecret(secret),
		now.UnixMicro(),
	)
}

// Decide settles a pending request for the operator. Anything else is ErrNotFound.
func (s *Store) Decide(ctx context.Context, id string, allow bool, by string) (Approval, error) {
	now := s.now()
	a, err := s.updateApproval(
		ctx,
		`UPDATE approvals SET state = $1, decider = $2, secret = '', expires = $3 WHERE id = $4 AND state = 'pending' AND expires > $5`,
		verdict(allow),
		by,
		now.Add(afterDecide).UnixMicro(),
		id,
		now.UnixMicro(),
	)
	if errors.Is(err, ErrNotFound) {
		err = fmt.Errorf("pending approval %q %w; it may have expired or been answered", id, err)
	}
	return a, err
}

// Redeem uses up an allowed request. Of all who try at once, one succeeds.
func (s *Store) Redeem(ctx context.Context, owner, key string) (Approval, bool, error) {
	a, err := s.updateApproval(ctx, `UPDATE approvals SET state = 'used' WHERE state = 'allowed'
		AND id = (SELECT id FROM approvals WHERE owner = $1 AND key = $2 AND state = 'allowed' AND expires > $3 ORDER BY created LIMIT 1)`,
		owner, []byte(key), s.now().UnixMicro())
	if errors.Is(err, ErrNotFound) {
		return Approval{}, false, nil
	}
	return a, err == nil, err
}

// Approvals lists the pending requests, or all that have not expired, oldest first.
func (s *Store) Approvals(ctx context.Context, settledToo bool) ([]Approval, error) {
	return all(ctx, s.reader, (*Approval).fields, `SELECT `+approvalColumns+` FROM approvals
		WHERE expires > $1 AND (state = 'pending' OR $2) ORDER BY created, id`, s.now().UnixMicro(), settledToo)
}

// updateApproval is synced, or a power cut could make a used approval good again.
func (s *Store) updateApproval(ctx context.Context, update string, args ...any) (a Approval, err error) {
	err = s.writeSynced(ctx, func(t *tx) error {
		if !t.get(a.fields(), update+` RETURNING `+approvalColumns, args...) {
			return ErrNotFound
		}
		return nil
	})
	if err != nil {
		return Approval{}, err
	}
	return a, nil
}

func verdict(allow bool) string {
	if allow {
		return "allowed"
	}
	return "denied"
}

func hashSecret(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
