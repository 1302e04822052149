package store

import (
	"context"
	"fmt"
	"strings"
)

// migrations[n] leads from version n to n+1. One that has been released is never edited.
var migrations = []string{`
CREATE TABLE counters (name TEXT PRIMARY KEY, n BIGINT NOT NULL);
CREATE TABLE marks (kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, at BIGINT NOT NULL, generation BIGINT NOT NULL,
	PRIMARY KEY (kind, name, value));
CREATE INDEX marks_by_generation ON marks (generation);
CREATE TABLE violations (subject TEXT PRIMARY KEY, n BIGINT NOT NULL);

CREATE TABLE budgets (link TEXT PRIMARY KEY, calls BIGINT NOT NULL, cpu BIGINT NOT NULL, egress BIGINT NOT NULL, expires BIGINT NOT NULL);
CREATE TABLE recent_calls (link TEXT NOT NULL, slot BIGINT NOT NULL, at BIGINT NOT NULL, PRIMARY KEY (link, slot));

CREATE TABLE approvals (id TEXT PRIMARY KEY, owner TEXT NOT NULL, subject TEXT NOT NULL, key BLOB NOT NULL, tool TEXT NOT NULL,
	rule TEXT NOT NULL, summary BLOB NOT NULL, detail BLOB NOT NULL, operator BOOLEAN NOT NULL, state TEXT NOT NULL,
	decider TEXT NOT NULL, created BIGINT NOT NULL, expires BIGINT NOT NULL, secret TEXT NOT NULL);
CREATE INDEX approvals_by_owner ON approvals (owner);
CREATE INDEX approvals_by_subject ON approvals (subject, state);

CREATE TABLE checkpoints (id TEXT PRIMARY KEY, owner TEXT NOT NULL, subject TEXT NOT NULL, name TEXT NOT NULL, labels BLOB NOT NULL,
	size BIGINT NOT NULL, created BIGINT NOT NULL, expires BIGINT NOT NULL, whole BOOLEAN NOT NULL);
CREATE UNIQUE INDEX checkpoints_by_name ON checkpoints (owner, name) WHERE whole;
CREATE INDEX checkpoints_by_subject ON checkpoints (subject);
CREATE TABLE chunks (checkpoint TEXT NOT NULL, start BIGINT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (checkpoint, start));

CREATE TABLE outputs (call TEXT PRIMARY KEY, subject TEXT NOT NULL, start BIGINT NOT NULL, size BIGINT NOT NULL,
	expires BIGINT NOT NULL, data BLOB NOT NULL);
CREATE INDEX outputs_by_subject ON outputs (subject, start);
CREATE INDEX outputs_by_expiry ON outputs (expires);

CREATE TABLE live (server TEXT NOT NULL, owner TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL, expires BIGINT NOT NULL,
	data BLOB NOT NULL, PRIMARY KEY (server, owner, name));
CREATE TABLE stops (server TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (server, id));
CREATE TABLE leases (key TEXT PRIMARY KEY, server TEXT NOT NULL, address TEXT NOT NULL, handle TEXT NOT NULL, expires BIGINT NOT NULL);
CREATE INDEX leases_by_server ON leases (server);

CREATE TABLE chains (id TEXT PRIMARY KEY, checkpoint TEXT NOT NULL);
CREATE TABLE audit_files (name TEXT PRIMARY KEY, synced BIGINT NOT NULL);
CREATE TABLE audit_parts (name TEXT NOT NULL REFERENCES audit_files, start BIGINT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (name, start));

CREATE TABLE pins (server TEXT NOT NULL, tool TEXT NOT NULL, definition BLOB NOT NULL, proposed BLOB NOT NULL, PRIMARY KEY (server, tool));
`}

const selectVersion = `SELECT version FROM schema_version`

// migrate applies the missing steps, all or none.
func (s *Store) migrate(ctx context.Context, steps []string) error {
	// The usual start takes no lock. Any error here is met again, and reported, below.
	if version, err := one(ctx, s.writer, scalar[int], selectVersion); err == nil && version == len(steps) {
		return nil
	}
	return s.write(ctx, func(t *tx) error {
		t.lock("schema")
		t.exec(`CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)`)
		var version uint
		if !t.get([]any{&version}, selectVersion) {
			t.exec(`INSERT INTO schema_version VALUES (0)`)
		}
		if version > uint(len(steps)) {
			return fmt.Errorf("it has version %d, and this Glovebox knows only up to %d; upgrade Glovebox", version, len(steps))
		}
		for _, step := range steps[version:] {
			if s.postgres {
				step = strings.ReplaceAll(step, " BLOB", " BYTEA")
			}
			t.exec(step)
		}
		t.exec(`UPDATE schema_version SET version = $1`, len(steps))
		return nil
	})
}
