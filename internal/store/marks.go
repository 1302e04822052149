package store

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"
)

// Marks are the facts that every call consults, so each process holds them all in memory. A write
// gives its mark a higher generation than all before it, and a refresh fetches only newer ones.
const (
	markLink      = "link"      // name is a revoked link
	markSubject   = "subject"   // name's tokens issued until at are revoked
	markSuspended = "suspended" // name is suspended, unless at is 0
	markAccess    = "access"    // the owner name has value, "KIND:VALUE", until at

	maxAge         = 250 * time.Millisecond
	refreshTimeout = 5 * time.Second
)

type markKey struct{ kind, name string }

type mark struct {
	markKey
	value          string
	at, generation int64
}

type marks struct {
	mu         sync.Mutex
	checked    time.Time
	err        error // of the last refresh
	generation int64
	standing   map[markKey]int64
	access     map[string]map[string]int64 // by owner, then value
}

// mark holds the counter's row until the commit, so generations become visible in order. They follow
// the clock so that they still rise after the database is restored from a backup.
func (t *tx) mark(m mark, now time.Time) {
	t.get([]any{&m.generation}, `INSERT INTO counters VALUES ('marks', $1)
		ON CONFLICT (name) DO UPDATE SET n = CASE WHEN excluded.n > counters.n THEN excluded.n ELSE counters.n + 1 END RETURNING n`, now.UnixMicro())
	t.exec(`INSERT INTO marks VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (kind, name, value) DO UPDATE SET at = excluded.at, generation = excluded.generation
		WHERE marks.kind <> '`+markSubject+`' OR excluded.at > marks.at`, // a clock that is behind must not undo a revocation
		m.kind, m.name, m.value, m.at, m.generation)
}

// writeMarks makes what do marks show in this process at once.
func (s *Store) writeMarks(ctx context.Context, do func(*tx) error) error {
	err := s.writeSynced(ctx, do)
	s.marks.mu.Lock()
	defer s.marks.mu.Unlock()
	s.marks.checked = time.Time{}
	return err
}

func (s *Store) setMark(ctx context.Context, m mark) error {
	if m.name == "" {
		return fmt.Errorf("no %s was named", m.kind)
	}
	return s.writeMarks(ctx, func(t *tx) error {
		t.mark(m, s.now())
		return nil
	})
}

// readMarks calls read with marks that were at most maxAge old when the caller came.
func (s *Store) readMarks(ctx context.Context, read func(*marks) error) error {
	arrived, m := s.now(), &s.marks
	m.mu.Lock()
	defer m.mu.Unlock()
	if arrived.Sub(m.checked) >= maxAge {
		m.checked = s.now()
		if m.err = s.refreshMarks(ctx); m.err != nil {
			m.checked = s.now() // those who queued meanwhile fail now, not each after a timeout
		}
	}
	if m.err != nil {
		return fmt.Errorf("the state store can't be read: %w", m.err)
	}
	return read(m)
}

func (s *Store) refreshMarks(ctx context.Context) error {
	// All callers share the result, so one of them going away must not spoil it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), refreshTimeout)
	defer cancel()
	m := &s.marks
	news, err := all(ctx, s.reader, func(n *mark) []any { return []any{&n.kind, &n.name, &n.value, &n.at, &n.generation} },
		`SELECT kind, name, value, at, generation FROM marks WHERE generation > $1`, m.generation)
	if err != nil || len(news) == 0 {
		return err
	}
	if m.standing == nil {
		m.standing, m.access = map[markKey]int64{}, map[string]map[string]int64{}
	}
	for _, n := range news {
		m.generation = max(m.generation, n.generation)
		switch {
		case n.kind != markAccess:
			m.standing[n.markKey] = n.at
		case m.access[n.name] == nil:
			m.access[n.name] = map[string]int64{n.value: n.at}
		default:
			m.access[n.name][n.value] = n.at
		}
	}
	now := s.now().UnixMicro()
	for owner, values := range m.access {
		maps.DeleteFunc(values, func(_ string, expires int64) bool { return expires <= now })
		if len(values) == 0 {
			delete(m.access, owner)
		}
	}
	return nil
}
