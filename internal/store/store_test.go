package store

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var ctx = context.Background()

// A database is a fresh store that a test may open many times, with a clock that only it moves.
type database struct {
	t         testing.TB
	home, dsn string
	micros    atomic.Int64
}

func onBoth(t *testing.T, test func(*testing.T, *database)) {
	t.Parallel()
	for _, kind := range []string{"sqlite", "postgres"} {
		t.Run(kind, func(t *testing.T) { test(t, newDatabase(t, kind)) })
	}
}

func newDatabase(t testing.TB, kind string) *database {
	d := &database{t: t, home: filepath.Join(t.TempDir(), "a home #1 100%")}
	d.micros.Store(time.Now().UnixMicro())
	if kind == "sqlite" {
		return d
	}
	if testing.Short() {
		t.Skip("-short leaves out PostgreSQL")
	}
	dsn := os.Getenv("GLOVEBOX_TEST_POSTGRES")
	if dsn == "" {
		const why = "GLOVEBOX_TEST_POSTGRES is not set; `.ci/postgres start DIR` prints a value for it"
		if os.Getenv("GLOVEBOX_TEST_REQUIRE") == "all" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
	admin, err := sql.Open("pgx", dsn)
	check(t, err)
	schema := "test_" + strings.ToLower(rand.Text())
	_, err = admin.Exec("CREATE SCHEMA " + schema)
	check(t, err)
	t.Cleanup(func() {
		_, err := admin.Exec("DROP SCHEMA " + schema + " CASCADE")
		check(t, errors.Join(err, admin.Close()))
	})
	switch {
	case !strings.Contains(dsn, "://"):
		dsn += " "
	case strings.Contains(dsn, "?"):
		dsn += "&"
	default:
		dsn += "?"
	}
	d.dsn = dsn + "search_path=" + schema
	return d
}

func (d *database) open() *Store {
	d.t.Helper()
	s, err := Open(ctx, d.home, d.dsn)
	check(d.t, err)
	s.now = d.now
	d.t.Cleanup(func() { _ = s.Close() })
	return s
}

func (d *database) now() time.Time           { return instant(d.micros.Load()) }
func (d *database) advance(by time.Duration) { d.micros.Add(by.Microseconds()) }

func check(t testing.TB, err error) {
	t.Helper()
	is(t, err, nil)
}

func is(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func rowsIn(s *Store, table string) int {
	return must(one(ctx, s.reader, scalar[int], "SELECT count(*) FROM "+table))
}

// race runs try n times at once and counts the successes.
func race(n int, try func(i int) bool) int {
	var wg sync.WaitGroup
	var won atomic.Int64
	for i := range n {
		wg.Go(func() {
			if try(i) {
				won.Add(1)
			}
		})
	}
	wg.Wait()
	return int(won.Load())
}

func TestFirstOpensAtOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		equal(t, race(6, func(int) bool {
			s, err := Open(ctx, d.home, d.dsn)
			if err != nil {
				t.Error(err)
				return false
			}
			return errors.Join(s.Ping(ctx), s.Close()) == nil
		}), 6)
		s := d.open()
		equal(t, s.Shared(), d.dsn != "")
		equal(t, rowsIn(s, "schema_version"), 1)
		if !s.Shared() && runtime.GOOS != "windows" {
			equal(t, must(one(ctx, s.reader, scalar[string], "PRAGMA journal_mode")), "wal")
			for _, name := range []string{"state.db", "state.db-wal"} {
				equal(t, must(os.Stat(filepath.Join(d.home, name))).Mode().Perm(), 0o600)
			}
		}
	})
}

func TestMigrations(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		check(t, s.RegisterChain(ctx, "kept"))
		next := append(slices.Clone(migrations), "CREATE TABLE added (data BLOB)")
		if s.migrate(ctx, append(slices.Clone(next), "not SQL")) == nil {
			t.Fatal("a broken step passed")
		}
		check(t, s.migrate(ctx, next)) // fails if the broken run left its table
		equal(t, rowsIn(s, "added"), 0)
		equal(t, rowsIn(s, "chains"), 1)
		if _, err := Open(ctx, d.home, d.dsn); err == nil || !strings.Contains(err.Error(), "upgrade Glovebox") {
			t.Fatalf("a newer store gave %v", err)
		}
	})
}

func TestErrorsHideTheDSN(t *testing.T) {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			c.Close()
		}
	}()
	at := l.Addr().String()
	for _, dsn := range []string{"postgres://me:hunter2@" + at + "/db", "postgres://me:hunter2%zz@" + at, "password='hunter2"} {
		if _, err := Open(ctx, t.TempDir(), dsn); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error without the password", err)
		}
	}
}

func TestChains(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		check(
			t,
			errors.Join(
				s.RegisterChain(ctx, "a"),
				s.RegisterChain(ctx, "b"),
				s.AnchorChain(ctx, "a", "1"),
				s.AnchorChain(ctx, "a", "2"),
				s.RegisterChain(ctx, "a"),
			),
		)
		equal(t, must(s.Chains(ctx)), map[string]string{"a": "2", "b": ""})
	})
}

func TestPins(t *testing.T) {
	onBoth(t, func(t *testing.T, d *database) {
		s := d.open()
		pin := func(definition string) bool { return must(s.PinTool(ctx, "wiki", "search", definition)) }
		equal(t, []bool{pin("one"), pin("two"), pin("one")}, []bool{true, false, true})
		is(t, s.AcceptPin(ctx, "wiki", "search", ""), ErrNotFound)
		equal(t, []bool{pin("two"), pin("three\x00")}, []bool{false, false})
		equal(t, must(s.Pins(ctx)), []Pin{{"wiki", "search", "one", "three\x00"}})
		is(t, s.AcceptPin(ctx, "wiki", "search", "two"), ErrNotFound)
		check(t, s.AcceptPin(ctx, "wiki", "search", "three\x00"))
		equal(t, []bool{pin("three\x00"), pin("one")}, []bool{true, false})
	})
}
