// Package store keeps the state that outlives a server process, in SQLite or in PostgreSQL.
//
// Both run the same SQL. Whatever must be exact is decided inside one short transaction, so any
// number of processes may share a store: SQLite has one writer at a time, and on PostgreSQL a row
// lock or a named lock does the same for each thing. No transaction waits for a caller's I/O.
//
// An error is never a yes: callers refuse what they could not check. Queries ignore what has
// expired, so nothing depends on Sweep but disk space. Times are microseconds by the clock of the
// process, which replicas must keep in step. Free text is stored as bytes, since PostgreSQL's text
// can't hold a NUL or invalid UTF-8.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"time"
)

var (
	// ErrNotFound means that the thing is absent, expired, or no longer in the state asked for.
	ErrNotFound = errors.New("not found")
	// ErrQuota means that a subject has stored all that it may.
	ErrQuota = errors.New("storage quota reached")
)

// A Store is safe for concurrent use.
type Store struct {
	// Failed hears of a write that failed with no caller waiting for it. Set it before the first use.
	Failed func(what string, err error)

	// Reads have their own connections, so a queue of writers can't hold up a revocation.
	reader, writer *sql.DB
	postgres       bool
	now            func() time.Time
	marks          marks
	outputs        outputQueue
	owed           debts
}

// Open connects to PostgreSQL, or to HOME/state.db when dsn is empty, and brings the schema up to
// date. No error repeats the dsn.
func Open(ctx context.Context, home, dsn string) (*Store, error) {
	s := &Store{postgres: dsn != "", now: time.Now, Failed: func(string, error) {}}
	var err error
	if s.postgres {
		err = s.openPostgres(ctx, dsn)
	} else {
		err = s.openSQLite(ctx, home)
	}
	if err == nil {
		err = s.migrate(ctx, migrations)
	}
	if err != nil {
		if s.reader != nil {
			_ = s.Close()
		}
		return nil, fmt.Errorf("opening the state store: %w", err)
	}
	return s, nil
}

// Close writes the output that is still queued, and reports the last failure to keep any.
func (s *Store) Close() error {
	return errors.Join(s.closeOutputs(), s.reader.Close(), s.writer.Close())
}

// Ping checks that the store answers.
func (s *Store) Ping(ctx context.Context) error {
	_, err := one(ctx, s.reader, scalar[int], selectVersion)
	return err
}

// Shared reports whether servers on other machines may be using the store.
func (s *Store) Shared() bool { return s.postgres }

// grace keeps budgets and leases past their end, for replicas whose clock is behind and for the
// one that takes a sandbox over.
const grace = time.Hour

// Sweep deletes what has expired.
func (s *Store) Sweep(ctx context.Context) error {
	now := s.now()
	errs := []error{s.purgeCheckpoints(ctx), s.purgeOutputs(ctx)}
	for _, step := range []struct {
		age   time.Duration
		query string
	}{
		{0, `DELETE FROM marks WHERE kind = '` + markAccess + `' AND at <= $1`},
		{0, `DELETE FROM approvals WHERE expires <= $1`},
		{0, `DELETE FROM stops WHERE NOT EXISTS (SELECT 1 FROM live WHERE live.server = stops.server AND live.id = stops.id AND expires > $1)`},
		{0, `DELETE FROM live WHERE expires <= $1`},
		{2 * rateWindow, `DELETE FROM recent_calls WHERE at <= $1`},
		{grace, `DELETE FROM budgets WHERE expires <= $1`},
		{grace, `DELETE FROM leases WHERE expires <= $1`},
	} {
		errs = append(errs, s.exec(ctx, step.query, now.Add(-step.age).UnixMicro()))
	}
	return errors.Join(errs...)
}

// deadline stores an expiry of which the zero value means never.
func deadline(t time.Time) int64 {
	if t.IsZero() {
		return math.MaxInt64
	}
	return t.UnixMicro()
}

func instant(micros int64) time.Time {
	if micros == math.MaxInt64 {
		return time.Time{}
	}
	return time.UnixMicro(micros).UTC()
}
