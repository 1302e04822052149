package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"modernc.org/sqlite"
)

const (
	readers         = 4
	postgresWriters = 8
	longestWait     = 10 * time.Second // with a lock or a connection
	sqliteBusy      = 5
)

func (s *Store) openSQLite(ctx context.Context, home string) error {
	path, err := filepath.Abs(filepath.Join(home, "state.db"))
	if err != nil {
		return err
	}
	if err := createPrivate(path); err != nil {
		return err
	}
	options := url.Values{"_txlock": {"immediate"}, "_pragma": {
		fmt.Sprintf("busy_timeout(%d)", longestWait.Milliseconds()),
		"synchronous(NORMAL)",
		"secure_delete(ON)", // expired output must not linger in free pages
		"journal_size_limit(16777216)",
	}}
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: options.Encode()}
	reader, err := sql.Open("sqlite", uri.String())
	if err != nil {
		return err
	}
	writer, err := sql.Open("sqlite", uri.String())
	if err != nil {
		return errors.Join(err, reader.Close())
	}
	s.reader, s.writer = pool(reader, readers), pool(writer, 1)

	// Two processes that switch a new file to WAL at once get BUSY without waiting.
	for end := time.Now().Add(longestWait); ; time.Sleep(2 * time.Millisecond) {
		_, err := s.writer.ExecContext(ctx, `PRAGMA journal_mode = WAL`)
		if err == nil {
			return nil
		}
		if e, ok := errors.AsType[*sqlite.Error](err); !ok || e.Code()&0xff != sqliteBusy || time.Now().After(end) {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
}

// createPrivate sets the mode that SQLite copies to its side files. It never opens a file that
// exists, as closing one would drop the locks that this process holds on it.
func createPrivate(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return f.Close()
}

func (s *Store) openPostgres(ctx context.Context, dsn string) error {
	config, err := pgx.ParseConfig(dsn)
	if err != nil {
		// The parser's error quotes the dsn, and can miss the password in a malformed one.
		return errors.New(
			"the PostgreSQL connection string is malformed or names a file that can't be read; write postgres://USER:PASSWORD@HOST/DATABASE",
		)
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = longestWait
	}
	// A replica that vanishes in a transaction must not keep a budget locked.
	const idle = "idle_in_transaction_session_timeout"
	if config.RuntimeParams[idle] == "" {
		config.RuntimeParams[idle] = fmt.Sprint(longestWait.Milliseconds())
	}
	s.reader, s.writer = pool(stdlib.OpenDB(*config), readers), pool(stdlib.OpenDB(*config), postgresWriters)
	err = s.writer.PingContext(ctx)
	if e, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return fmt.Errorf("connecting to PostgreSQL: %w", e.Unwrap())
	}
	return err
}

func pool(db *sql.DB, size int) *sql.DB {
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	return db
}
