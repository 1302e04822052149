package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/glovebox-mcp/glovebox/audit"
)

const readAhead = 64 << 10

// AuditVolume keeps an audit log's files in the database, for replicas without a lasting disk.
// Each write is a row, which others can read at once.
func (s *Store) AuditVolume() audit.Volume { return volume{s} }

type volume struct{ store *Store }

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, ErrNotFound) {
		err = fs.ErrNotExist
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

func (v volume) Create(name string) (audit.Segment, error) {
	rows, err := v.store.count(context.Background(), `INSERT INTO audit_files VALUES ($1, 0) ON CONFLICT DO NOTHING`, name)
	if err == nil && rows == 0 {
		err = fs.ErrExist
	}
	if err != nil {
		return nil, pathError("create", name, err)
	}
	return &segment{store: v.store, name: name}, nil
}

func (v volume) Open(name string) (io.ReadSeekCloser, error) {
	r := &segmentReader{store: v.store, name: name}
	if err := r.measure(); err != nil {
		return nil, pathError("open", name, err)
	}
	return r, nil
}

func (v volume) List() ([]string, error) {
	return all(context.Background(), v.store.reader, scalar[string], `SELECT name FROM audit_files`)
}

func (v volume) Remove(name string) error {
	return pathError("remove", name, v.store.write(context.Background(), func(t *tx) error {
		t.exec(`DELETE FROM audit_parts WHERE name = $1`, name)
		if t.exec(`DELETE FROM audit_files WHERE name = $1`, name) == 0 {
			return ErrNotFound
		}
		return nil
	}))
}

type segment struct {
	store        *Store
	name         string
	size, synced int64
}

func (s *segment) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	insert := `INSERT INTO audit_parts SELECT $1, $2, $3`
	if s.store.postgres {
		// Like a file's write, this doesn't wait for the disk. Sync's commit flushes all before it.
		insert += ` WHERE set_config('synchronous_commit', 'off', TRUE) = 'off'`
	}
	if err := s.store.exec(context.Background(), insert, s.name, s.size, p); err != nil {
		return 0, pathError("write", s.name, err)
	}
	s.size += int64(len(p))
	return len(p), nil
}

// Sync counts the bytes written since the last one, as a restart of the database may have lost some.
func (s *segment) Sync() error {
	const update = `UPDATE audit_files SET synced = $1 WHERE name = $2 AND synced = $3
		AND (SELECT coalesce(sum(length(data)), 0) FROM audit_parts WHERE name = $2 AND start >= $3) = $4`
	ctx, args := context.Background(), []any{s.size, s.name, s.synced, s.size - s.synced}
	var rows int64
	var err error
	if s.store.postgres {
		rows, err = s.store.count(ctx, update, args...) // one round trip, not three
	} else {
		err = s.store.writeSynced(ctx, func(t *tx) error {
			rows = t.exec(update, args...)
			return nil
		})
	}
	if err == nil && rows == 0 {
		err = errors.New("the database no longer holds all that was written")
	}
	if err == nil {
		s.synced = s.size
	}
	return pathError("sync", s.name, err)
}

func (s *segment) Truncate(size int64) error {
	if size < s.synced || size > s.size {
		return pathError("truncate", s.name, errors.New("only what was written since the last sync can be taken back"))
	}
	err := s.store.write(context.Background(), func(t *tx) error {
		t.exec(`DELETE FROM audit_parts WHERE name = $1 AND start >= $2`, s.name, size)
		t.exec(`UPDATE audit_parts SET data = substr(data, 1, CAST($2 - start AS INTEGER))
			WHERE name = $1 AND start >= $3 AND start + length(data) > $2`, s.name, size, s.synced)
		return nil
	})
	if err == nil {
		s.size = size
	}
	return pathError("truncate", s.name, err)
}

func (s *segment) Close() error { return nil }

type segmentReader struct {
	store        *Store
	name         string
	offset, size int64
	ahead        []byte // fetched already, starting at offset
}

func (r *segmentReader) measure() (err error) {
	r.size, err = one(context.Background(), r.store.reader, scalar[int64], `SELECT coalesce(
		(SELECT start + length(data) FROM audit_parts WHERE name = $1 ORDER BY start DESC LIMIT 1), 0) FROM audit_files WHERE name = $1`, r.name)
	return err
}

func (r *segmentReader) Read(p []byte) (int, error) {
	if len(r.ahead) == 0 {
		if err := r.fetch(); err != nil {
			return 0, pathError("read", r.name, err)
		}
		if len(r.ahead) == 0 {
			return 0, io.EOF
		}
	}
	n := copy(p, r.ahead)
	r.ahead, r.offset = r.ahead[n:], r.offset+int64(n)
	return n, nil
}

// fetch leaves ahead empty only at the true end. A gap between rows is an error.
func (r *segmentReader) fetch() error {
	if r.offset >= r.size {
		if err := r.measure(); err != nil || r.offset >= r.size {
			return err
		}
	}
	type part struct {
		start int64
		data  []byte
	}
	parts, err := all(context.Background(), r.store.reader, func(p *part) []any { return []any{&p.start, &p.data} },
		`SELECT start, data FROM audit_parts WHERE name = $1 AND start < $2
		AND start >= (SELECT max(start) FROM audit_parts WHERE name = $1 AND start <= $3) ORDER BY start`, r.name, r.offset+readAhead, r.offset)
	if err != nil {
		return err
	}
	for _, p := range parts {
		if skip := r.offset + int64(len(r.ahead)) - p.start; skip >= 0 && skip < int64(len(p.data)) {
			r.ahead = append(r.ahead, p.data[skip:]...)
		}
	}
	if len(r.ahead) > 0 {
		return nil
	}
	if err := r.measure(); err != nil || r.offset >= r.size { // removed or truncated meanwhile
		return err
	}
	return fmt.Errorf("the bytes at offset %d are missing from the database", r.offset)
}

func (r *segmentReader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		if err := r.measure(); err != nil {
			return 0, pathError("seek", r.name, err)
		}
		offset += r.size
	}
	if offset < 0 {
		return 0, pathError("seek", r.name, fs.ErrInvalid)
	}
	r.offset, r.ahead = offset, nil
	return offset, nil
}

func (r *segmentReader) Close() error { return nil }
