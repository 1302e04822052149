package store

import (
	"context"
	"time"
)

// A Lease says which server holds a sandbox's stream. Handle names the sandbox to its back end,
// and passes from holder to holder.
type Lease struct {
	Key     string    `json:"key"`
	Server  string    `json:"server"`
	Address string    `json:"address"`
	Handle  string    `json:"handle"`
	Expires time.Time `json:"expires"`
}

const selectLeases = `SELECT key, server, address, handle, expires FROM leases`

func (l *Lease) fields() []any {
	return []any{&l.Key, &l.Server, &l.Address, &l.Handle, asTime(&l.Expires)}
}

// Acquire takes the lease if it is free, expired, or held by server or stealFrom. Either way it
// returns the holder afterwards.
func (s *Store) Acquire(
	ctx context.Context,
	key, server, address string,
	ttl time.Duration,
	stealFrom string,
) (holder Lease, err error) {
	err = s.write(ctx, func(t *tx) error {
		now := s.now()
		t.exec(`INSERT INTO leases VALUES ($1, $2, $3, '', $4)
			ON CONFLICT (key) DO UPDATE SET server = excluded.server, address = excluded.address, expires = excluded.expires
			WHERE leases.expires <= $5 OR leases.server IN ($2, $6)`, key, server, address, now.Add(ttl).UnixMicro(), now.UnixMicro(), stealFrom)
		t.get(holder.fields(), selectLeases+` WHERE key = $1`, key)
		return nil
	})
	if err != nil {
		return Lease{}, err
	}
	return holder, nil
}

// SetHandle returns ErrNotFound if the server has lost the lease.
func (s *Store) SetHandle(ctx context.Context, key, server, handle string) error {
	return s.change(ctx, `UPDATE leases SET handle = $1 WHERE key = $2 AND server = $3`, handle, key, server)
}

// Renew extends all leases of a server that no other has taken, and returns their keys.
func (s *Store) Renew(ctx context.Context, server string, ttl time.Duration) (keys []string, err error) {
	return all(
		ctx,
		s.writer,
		scalar[string],
		`UPDATE leases SET expires = $1 WHERE server = $2 RETURNING key`,
		s.now().Add(ttl).UnixMicro(),
		server,
	)
}

// Release forgets the lease and its handle, if the server still holds it.
func (s *Store) Release(ctx context.Context, key, server string) error {
	return s.exec(ctx, `DELETE FROM leases WHERE key = $1 AND server = $2`, key, server)
}

// Leases includes expired ones, whose sandboxes may still be taken over. Sweep leaves them for an hour.
func (s *Store) Leases(ctx context.Context) ([]Lease, error) {
	return all(ctx, s.reader, (*Lease).fields, selectLeases+` ORDER BY key`)
}
