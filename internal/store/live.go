package store

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Live describes a running sandbox to the console and to other replicas, until Expires.
type Live struct {
	Owner       string    `json:"owner"`
	Name        string    `json:"name"`
	ID          string    `json:"id"`
	Subject     string    `json:"subject"`
	Server      string    `json:"server"`
	Address     string    `json:"address"`
	Backend     string    `json:"backend"`
	Handle      string    `json:"handle"`
	Labels      []string  `json:"labels"`
	Started     time.Time `json:"started"`
	LastUsed    time.Time `json:"last_used"`
	Expires     time.Time `json:"expires"`
	Calls       int64     `json:"calls"`
	CPUMillis   int64     `json:"cpu_millis"`
	MemoryBytes int64     `json:"memory_bytes"`
	Stop        bool      `json:"stop"` // set by RequestStop alone
}

const rowsPerInsert = 100

// Publish replaces a server's rows, and returns the IDs among them that it is asked to stop.
// Requests have a table of their own, so that none is lost to a Publish that runs beside it.
func (s *Store) Publish(ctx context.Context, server string, rows []Live) (stop []string, err error) {
	err = s.write(ctx, func(t *tx) error {
		t.lock("live " + server)
		t.exec(`DELETE FROM live WHERE server = $1`, server)
		for batch := range slices.Chunk(rows, rowsPerInsert) {
			values, args := []string{}, []any{server}
			for _, row := range batch {
				row.Server = server
				data, err := json.Marshal(row)
				if err != nil {
					return err
				}
				n := len(args)
				values = append(values, fmt.Sprintf("($1, $%d, $%d, $%d, $%d, $%d)", n+1, n+2, n+3, n+4, n+5))
				args = append(args, row.Owner, row.Name, row.ID, row.Expires.UnixMicro(), data)
			}
			t.exec(`INSERT INTO live VALUES `+strings.Join(values, ", ")+` ON CONFLICT DO NOTHING`, args...)
		}
		t.exec(`DELETE FROM stops WHERE server = $1 AND id NOT IN (SELECT id FROM live WHERE server = $1)`, server)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.StopRequests(ctx, server)
}

// LiveSandboxes lists the rows of all servers.
func (s *Store) LiveSandboxes(ctx context.Context) ([]Live, error) {
	return all(ctx, s.reader, func(l *Live) []any { return []any{asJSON(l), &l.Stop} },
		`SELECT data, stops.id IS NOT NULL FROM live LEFT JOIN stops ON stops.server = live.server AND stops.id = live.id
		WHERE expires > $1 ORDER BY owner, name, live.server`, s.now().UnixMicro())
}

// RequestStop asks the server that runs a sandbox to stop it, or returns ErrNotFound.
func (s *Store) RequestStop(ctx context.Context, id string) error {
	return s.change(ctx, `INSERT INTO stops SELECT DISTINCT server, id FROM live WHERE id = $1 AND expires > $2
		ON CONFLICT (server, id) DO UPDATE SET id = excluded.id`, id, s.now().UnixMicro())
}

// StopRequests lists the sandboxes that a server is asked to stop, until it stops publishing them.
func (s *Store) StopRequests(ctx context.Context, server string) ([]string, error) {
	return all(ctx, s.reader, scalar[string], `SELECT id FROM stops WHERE server = $1 ORDER BY id`, server)
}
