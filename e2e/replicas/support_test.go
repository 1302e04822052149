// Package replicas tests several servers on one PostgreSQL, under the race detector and with no cluster.
package replicas

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const longestWait = 2 * time.Minute

// onNative is for tests that need no other back end.
func onNative(t *testing.T, test func(*testing.T)) {
	testkit.On(t, []testkit.Target{testkit.Raced}, func(t *testing.T, _ testkit.Target) { test(t) })
}

// newDatabase gives the URL of an empty schema that lasts as long as the test.
func newDatabase(t *testing.T) string {
	t.Helper()
	dsn := os.Getenv("GLOVEBOX_TEST_POSTGRES")
	testkit.Need(t, dsn != "", "PostgreSQL in GLOVEBOX_TEST_POSTGRES; `.ci/postgres start DIR` prints a value for it")
	admin, err := sql.Open("pgx", dsn)
	testkit.Check(t, err)
	schema := "test_" + strings.ToLower(rand.Text())
	_, err = admin.Exec("CREATE SCHEMA " + schema)
	testkit.Check(t, err)
	t.Cleanup(func() {
		_, err := admin.Exec("DROP SCHEMA " + schema + " CASCADE")
		testkit.Check(t, errors.Join(err, admin.Close()))
	})
	separator := "?"
	if !strings.Contains(dsn, "://") {
		separator = " "
	} else if strings.Contains(dsn, "?") {
		separator = "&"
	}
	return dsn + separator + "search_path=" + schema
}

// fleet is what two replicas have in common: a database, keys, the user's folders, and perhaps a home.
type fleet struct {
	hosts    [2]*testkit.Host
	database string
	token    string
}

func newFleet(t *testing.T, sharedHome bool) *fleet {
	t.Helper()
	f := &fleet{database: newDatabase(t)}
	first := testkit.NewHost(t, testkit.Raced)
	first.Write("app/main.txt", "original")
	first.Write("vault/figures.txt", "private")
	first.Must("keys", "generate")
	first.Must("keys", "generate", "--audit")
	f.hosts = [2]*testkit.Host{first, first}
	if !sharedHome {
		f.hosts[1] = testkit.NewHost(t, testkit.Raced)
		testkit.Check(t, os.MkdirAll(filepath.Join(f.hosts[1].Home, "keys"), 0o700))
		for _, name := range []string{"home/keys/token.json", "home/keys/audit.json"} {
			testkit.Check(t, os.WriteFile(f.hosts[1].Path(name), []byte(first.Read(name)), 0o600))
		}
	}
	for _, h := range f.hosts {
		h.Env = append(h.Env, "DATABASE="+f.database)
		h.Configure(f.config("confidential"))
	}
	f.token = first.Mint("agent", "--mount", "app:review", "--mount", "vault")
	return f
}

// config gives the vault these labels.
func (f *fleet) config(labels string) string {
	return fmt.Sprintf(
		"storage: {database_from_env: DATABASE}\nmounts: {app: {path: %q, mode: review}, vault: {path: %q, labels: [%s]}}",
		f.hosts[0].Path("app"),
		f.hosts[0].Path("vault"),
		labels,
	)
}

// unlabel takes the vault's label out of the second replica's config, once the first has started. A label that the
// second then knows of can only have come with the workspace.
func (f *fleet) unlabel() { f.hosts[1].Configure(f.config("")) }

func sameField(t *testing.T, got *testkit.Result, field, want string) {
	t.Helper()
	if got.Is("ok").Field(field) != want {
		t.Errorf("%s is %s, want %s", field, got.Field(field), want)
	}
}

// together has each client make calls at the same time as the others, and gives the results.
func together(t *testing.T, clients []*testkit.Client, calls int, tool string, pairs ...any) (results []*testkit.Result) {
	t.Helper()
	var callers sync.WaitGroup
	var mu sync.Mutex
	var failures error
	for _, c := range clients {
		callers.Go(func() {
			for range calls {
				result, err := c.Try(context.Background(), tool, pairs...)
				mu.Lock()
				results, failures = append(results, result), errors.Join(failures, err)
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	testkit.Check(t, failures)
	return results
}

func allText(results []*testkit.Result) (text string) {
	for _, result := range results {
		text += result.Text + "\n"
	}
	return text
}
