package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	chunkBytes     = 1 << 20
	maxCheckpoints = 1000
	// A checkpoint that is not yet whole expires this long after its last chunk, so a crash leaks nothing.
	stalled = 15 * time.Minute

	selectCheckpoints = `SELECT owner, name, labels, size, created, expires, id FROM checkpoints WHERE whole AND expires > $1`
)

// A Checkpoint describes a sandbox's saved files.
type Checkpoint struct {
	Owner   string    `json:"owner"`
	Caller  Caller    `json:"-"` // whose quota it counts against; set only to save
	Name    string    `json:"name"`
	Labels  []string  `json:"labels,omitempty"`
	Size    int64     `json:"size"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"` // zero: never
}

func (c *Checkpoint) fields(id *string) []any {
	return []any{&c.Owner, &c.Name, asJSON(&c.Labels), &c.Size, asTime(&c.Created), asTime(&c.Expires), id}
}

// SaveCheckpoint stores data and sets Size and Created. An older checkpoint of that owner and name
// stays until this one is whole. quota is the bytes that the caller's checkpoints may hold, those
// being saved included and the one being replaced not; zero leaves no room.
func (s *Store) SaveCheckpoint(ctx context.Context, c Checkpoint, data io.Reader, quota int64) (Checkpoint, error) {
	id := rand.Text()
	c.Size, c.Created = 0, instant(s.now().UnixMicro())
	err := s.saveChunks(ctx, id, &c, data, quota)
	if err == nil {
		err = s.writeSynced(ctx, func(t *tx) error {
			t.lock("checkpoints " + c.Caller.key())
			t.exec(`UPDATE checkpoints SET whole = FALSE, expires = 0 WHERE owner = $1 AND name = $2 AND whole`, c.Owner, c.Name)
			return stillSaving(
				t.exec(
					`UPDATE checkpoints SET whole = TRUE, expires = $1 WHERE id = $2 AND expires > $3`,
					deadline(c.Expires),
					id,
					s.now().UnixMicro(),
				),
			)
		})
	}
	// What this tidying misses is left to Sweep.
	ctx = context.WithoutCancel(ctx)
	if err != nil {
		_ = s.exec(ctx, `UPDATE checkpoints SET expires = 0 WHERE id = $1 AND NOT whole`, id)
		c = Checkpoint{}
	}
	_ = s.purgeCheckpoints(ctx)
	return c, err
}

func (s *Store) saveChunks(ctx context.Context, id string, c *Checkpoint, data io.Reader, quota int64) error {
	labels, _ := json.Marshal(c.Labels) // strings always encode
	err := s.exec(ctx, `INSERT INTO checkpoints VALUES ($1, $2, $3, $4, $5, 0, $6, $7, FALSE)`,
		id, c.Owner, c.Caller.key(), c.Name, labels, c.Created.UnixMicro(), c.Created.Add(stalled).UnixMicro())
	var chunk bytes.Buffer
	for more := true; more && err == nil; {
		chunk.Reset()
		// Not io.ReadFull, whose ErrUnexpectedEOF would hide the same error from a broken source.
		n, readErr := chunk.ReadFrom(io.LimitReader(data, chunkBytes))
		if readErr != nil {
			return readErr
		}
		err = s.write(ctx, func(t *tx) error {
			t.lock("checkpoints " + c.Caller.key())
			now := s.now()
			if err := stillSaving(t.exec(`UPDATE checkpoints SET size = size + $1, expires = $2 WHERE id = $3 AND expires > $4`,
				n, now.Add(stalled).UnixMicro(), id, now.UnixMicro())); err != nil {
				return err
			}
			if err := t.checkQuota(c, quota, now); err != nil || n == 0 {
				return err
			}
			t.exec(`INSERT INTO chunks VALUES ($1, $2, $3)`, id, c.Size, chunk.Bytes())
			return nil
		})
		c.Size, more = c.Size+n, n == chunkBytes
	}
	return err
}

func stillSaving(rows int64) error {
	if rows == 0 {
		return fmt.Errorf("the checkpoint got no data for %v and was dropped; save it again", stalled)
	}
	return nil
}

func (t *tx) checkQuota(c *Checkpoint, quota int64, now time.Time) error {
	var count, size int64
	t.get([]any{&count, &size}, `SELECT count(*), CAST(coalesce(sum(size), 0) AS BIGINT) FROM checkpoints
		WHERE subject IN ($1, $2) AND expires > $3 AND NOT (whole AND owner = $4 AND name = $5)`,
		c.Caller.key(), c.Caller.Subject, now.UnixMicro(), c.Owner, c.Name)
	if size > quota || count > maxCheckpoints {
		return fmt.Errorf(
			"%w: there is room for %d checkpoints of %d bytes in all; save less, or reuse a name",
			ErrQuota,
			maxCheckpoints,
			max(quota, 0),
		)
	}
	return nil
}

// OpenCheckpoint returns a checkpoint or ErrNotFound. The reader uses ctx, and fails rather than
// ends early if the checkpoint is replaced meanwhile.
func (s *Store) OpenCheckpoint(ctx context.Context, owner, name string) (Checkpoint, io.Reader, error) {
	r := &chunkReader{ctx: ctx, store: s}
	c, err := one(
		ctx,
		s.reader,
		func(c *Checkpoint) []any { return c.fields(&r.id) },
		selectCheckpoints+` AND owner = $2 AND name = $3`,
		s.now().UnixMicro(),
		owner,
		name,
	)
	if err != nil {
		return Checkpoint{}, nil, err
	}
	r.size = c.Size
	return c, r, nil
}

// Checkpoints lists a caller's checkpoints, whichever of its tokens owns them, the latest first.
func (s *Store) Checkpoints(ctx context.Context, c Caller) ([]Checkpoint, error) {
	return all(ctx, s.reader, func(c *Checkpoint) []any { return c.fields(new(string)) },
		selectCheckpoints+` AND subject IN ($2, $3) ORDER BY created DESC`, s.now().UnixMicro(), c.key(), c.Subject)
}

// RemoveCheckpoint deletes a checkpoint, if there is one.
func (s *Store) RemoveCheckpoint(ctx context.Context, owner, name string) error {
	if err := s.exec(
		ctx,
		`UPDATE checkpoints SET expires = 0 WHERE owner = $1 AND name = $2 AND whole`,
		owner,
		name,
	); err != nil {
		return err
	}
	return s.purgeCheckpoints(ctx)
}

// StoredBytes is the size of a caller's checkpoints and outputs. An output that went before an
// older one still counts until that one goes.
func (s *Store) StoredBytes(ctx context.Context, c Caller) (int64, error) {
	return one(ctx, s.reader, scalar[int64], `SELECT
		(SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM checkpoints WHERE subject IN ($1, $3) AND expires > $2) + coalesce(
		(SELECT start + size FROM outputs WHERE subject = $1 AND expires > $2 ORDER BY start DESC LIMIT 1) -
		(SELECT start FROM outputs WHERE subject = $1 AND expires > $2 ORDER BY start LIMIT 1), 0)`, c.key(), s.now().UnixMicro(), c.Subject)
}

func (s *Store) purgeCheckpoints(ctx context.Context) error {
	now := s.now().UnixMicro()
	// Settled first, so that no save or reader with a slower clock can count on what is being deleted.
	if err := s.exec(ctx, `UPDATE checkpoints SET whole = FALSE, expires = 0 WHERE expires <= $1`, now); err != nil {
		return err
	}
	if err := s.drain(ctx, `DELETE FROM chunks WHERE (checkpoint, start) IN
		(SELECT checkpoint, start FROM chunks WHERE checkpoint IN (SELECT id FROM checkpoints WHERE expires = 0) LIMIT 4)`); err != nil {
		return err
	}
	return s.exec(
		ctx,
		`DELETE FROM checkpoints WHERE expires = 0 AND NOT EXISTS (SELECT 1 FROM chunks WHERE checkpoint = checkpoints.id)`,
	)
}

type chunkReader struct {
	ctx           context.Context
	store         *Store
	id            string
	fetched, size int64
	rest          []byte
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 {
		if r.fetched >= r.size {
			return 0, io.EOF
		}
		chunk, err := one(
			r.ctx,
			r.store.reader,
			scalar[[]byte],
			`SELECT data FROM chunks WHERE checkpoint = $1 AND start = $2`,
			r.id,
			r.fetched,
		)
		if errors.Is(err, ErrNotFound) {
			err = errors.New("the checkpoint expired or was replaced while it was read; try again")
		}
		if err != nil {
			return 0, err
		}
		r.rest, r.fetched = chunk, r.fetched+int64(len(chunk))
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
