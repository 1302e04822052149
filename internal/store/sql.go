package store

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

// queryTimeout turns a database that hangs into a refusal.
const queryTimeout = 30 * time.Second

// A tx is a transaction that keeps its first error and does nothing after it, so that its
// statements read as a sequence. That error outranks what the transaction's function returns.
type tx struct {
	ctx      context.Context
	sql      *sql.Tx
	postgres bool
	err      error
}

// exec returns the number of rows changed.
func (t *tx) exec(query string, args ...any) (rows int64) {
	if t.err != nil {
		return 0
	}
	var result sql.Result
	if result, t.err = t.sql.ExecContext(t.ctx, query, args...); t.err == nil {
		rows, t.err = result.RowsAffected()
	}
	return rows
}

// get scans the first row, and reports whether there was one.
func (t *tx) get(into []any, query string, args ...any) bool {
	if t.err != nil {
		return false
	}
	err := t.sql.QueryRowContext(t.ctx, query, args...).Scan(into...)
	if !errors.Is(err, sql.ErrNoRows) {
		t.err = err
	}
	return err == nil
}

// lock shuts out other transactions that lock the same name. On SQLite all are shut out already.
func (t *tx) lock(name string) {
	if t.postgres {
		t.exec(`SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, "glovebox "+name)
	}
}

type beginner interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

// write commits what do did, unless it returns an error. The commit survives a crash of the process.
func (s *Store) write(ctx context.Context, do func(*tx) error) error {
	return s.transact(ctx, s.writer, do)
}

// writeSynced is write for what must survive a power cut too, which on SQLite costs a sync more.
func (s *Store) writeSynced(ctx context.Context, do func(*tx) error) error {
	if s.postgres {
		return s.write(ctx, do)
	}
	conn, err := s.writer.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, err := conn.ExecContext(ctx, `PRAGMA synchronous = FULL`); err != nil {
		return err
	}
	err = s.transact(ctx, conn, do)
	_, _ = conn.ExecContext(context.WithoutCancel(ctx), `PRAGMA synchronous = NORMAL`) // failure only leaves it slower
	return err
}

func (s *Store) transact(ctx context.Context, db beginner, do func(*tx) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// Once begun it runs to its end: a commit that is cancelled may or may not have happened.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), queryTimeout)
	defer cancel()
	var options sql.TxOptions
	if s.postgres {
		options.Isolation = sql.LevelReadCommitted // a statement after a lock must see what its last holder wrote
	}
	begun, err := db.BeginTx(ctx, &options)
	if err != nil {
		return err
	}
	t := &tx{ctx: ctx, sql: begun, postgres: s.postgres}
	if err = do(t); t.err != nil {
		err = t.err
	}
	if err != nil {
		_ = begun.Rollback() // the cause matters more, and nothing was committed
		return err
	}
	return begun.Commit()
}

// count runs one statement on its own and returns the number of rows changed.
func (s *Store) count(ctx context.Context, query string, args ...any) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	result, err := s.writer.ExecContext(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (s *Store) exec(ctx context.Context, query string, args ...any) error {
	_, err := s.count(ctx, query, args...)
	return err
}

// change is exec for a statement that must find its row.
func (s *Store) change(ctx context.Context, query string, args ...any) error {
	rows, err := s.count(ctx, query, args...)
	if err == nil && rows == 0 {
		return ErrNotFound
	}
	return err
}

// drain repeats a statement that deletes a bounded batch, so that other writers get their turn.
func (s *Store) drain(ctx context.Context, query string, args ...any) error {
	for {
		if rows, err := s.count(ctx, query, args...); err != nil || rows == 0 {
			return err
		}
	}
}

// all returns a query's rows. fields says where in a T the columns go.
func all[T any](ctx context.Context, db *sql.DB, fields func(*T) []any, query string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	list := []T{}
	for rows.Next() {
		var v T
		if err := rows.Scan(fields(&v)...); err != nil {
			return nil, err
		}
		list = append(list, v)
	}
	return list, rows.Err()
}

// one returns a query's only row, or ErrNotFound.
func one[T any](ctx context.Context, db *sql.DB, fields func(*T) []any, query string, args ...any) (v T, err error) {
	list, err := all(ctx, db, fields, query, args...)
	if err != nil {
		return v, err
	}
	if len(list) == 0 {
		return v, ErrNotFound
	}
	return list[0], nil
}

func scalar[T any](v *T) []any { return []any{v} }
