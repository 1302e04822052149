package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	maxOutputBytes = 256 << 20 // for each subject
	maxQueuedBytes = 64 << 20
	queuedOverhead = 256 // so that short texts can't queue without end
	batchDelay     = 100 * time.Millisecond
)

type output struct {
	call, text string
	expires    time.Time
}

type outputQueue struct {
	flushing sync.Mutex // held from taking a batch until it is written

	mu        sync.Mutex
	bySubject map[string][]output
	bytes     int
	timer     *time.Timer // nil while nothing is queued
	closed    bool
	err       error
}

// KeepOutput stores a call's output soon, replacing any that it had. It never waits: output that
// the database can't take or keep up with is dropped, which Failed and Close report. A caller's oldest
// output makes way beyond 256 MiB.
func (s *Store) KeepOutput(call string, c Caller, text string, expires time.Time) {
	q, subject := &s.outputs, c.key()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return
	}
	if q.bytes+len(text) > maxQueuedBytes {
		q.err = errors.New("it came faster than it could be written")
		s.Failed("keeping a call's output", q.err)
		return
	}
	if q.timer == nil {
		q.bySubject, q.timer = map[string][]output{}, time.AfterFunc(batchDelay, s.flushOutputs)
	}
	q.bySubject[subject] = append(q.bySubject[subject], output{call, text, expires})
	q.bytes += len(text) + queuedOverhead
}

// Output returns what was kept for a call, or ErrNotFound.
func (s *Store) Output(ctx context.Context, call string) (string, error) {
	s.flushOutputs()
	return one(
		ctx,
		s.reader,
		scalar[string],
		`SELECT data FROM outputs WHERE call = $1 AND expires > $2`,
		call,
		s.now().UnixMicro(),
	)
}

func (s *Store) flushOutputs() {
	q := &s.outputs
	q.flushing.Lock()
	defer q.flushing.Unlock()
	q.mu.Lock()
	batch := q.bySubject
	if q.timer != nil {
		q.timer.Stop()
	}
	q.bySubject, q.bytes, q.timer = nil, 0, nil
	q.mu.Unlock()
	for subject, list := range batch {
		if err := s.writeOutputs(subject, list, maxOutputBytes); err != nil {
			s.Failed("keeping calls' output", err)
			q.mu.Lock()
			q.err = err
			q.mu.Unlock()
		}
	}
}

// writeOutputs lays a subject's outputs end to end, so that what to evict follows from the last
// position, with no sum over all rows.
func (s *Store) writeOutputs(subject string, list []output, room int64) error {
	return s.write(context.Background(), func(t *tx) error {
		t.lock("outputs " + subject)
		var end int64
		t.get([]any{&end}, `SELECT start + size FROM outputs WHERE subject = $1 ORDER BY start DESC LIMIT 1`, subject)
		for _, o := range list {
			size := int64(max(len(o.text), 1))
			t.exec(`INSERT INTO outputs VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (call) DO UPDATE
				SET subject = excluded.subject, start = excluded.start, size = excluded.size, expires = excluded.expires, data = excluded.data`,
				o.call, subject, end, size, deadline(o.expires), []byte(o.text))
			end += size
		}
		t.exec(`DELETE FROM outputs WHERE subject = $1 AND start < $2`, subject, end-room)
		return nil
	})
}

func (s *Store) purgeOutputs(ctx context.Context) error {
	return s.drain(
		ctx,
		`DELETE FROM outputs WHERE call IN (SELECT call FROM outputs WHERE expires <= $1 LIMIT 256)`,
		s.now().UnixMicro(),
	)
}

func (s *Store) closeOutputs() error {
	q := &s.outputs
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	s.flushOutputs()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return fmt.Errorf("some output was not kept: %w", q.err)
	}
	return nil
}
