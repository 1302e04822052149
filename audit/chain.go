package audit

import (
	"errors"
	"fmt"
	"io"
	"time"
)

// A writer never returns to a file that it has left alone for staleAfter. So
// once a file has been still for deadAfter, anyone may prune it without asking
// whether its writer lives.
const (
	staleAfter = 24 * time.Hour
	deadAfter  = 2 * staleAfter
)

// A tip is the end of a chain.
type tip struct {
	seq        uint64
	hash       digest
	unsealed   int
	checkpoint string
	written    time.Time // by the wall clock, which also runs while a laptop sleeps
}

// A chain is the state of the chain being written. Writer.mu guards it, and is
// held on entry to every method in this file.
type chain struct {
	tip
	id         string
	registered bool

	segment       Segment
	number        int
	size          int64
	overhead      int64 // the preamble, which must not by itself fill a segment
	needsPreamble bool  // the segment has no preamble yet

	synced  uint64
	syncing bool
	err     error // why the chain ended
}

func (c *chain) stale() bool { return time.Since(c.written) > staleAfter }

// canOverrun reports whether the segment may grow past its size into its reserve, while a full disk has no room
// for the next one.
func (c *chain) canOverrun() bool {
	f, ok := c.segment.(*file)
	return ok && c.err == nil && !c.stale() && f.room() > 0
}

// A batch is lines that join a chain together or not at all.
type batch struct {
	tip
	w    *Writer
	id   string
	at   string
	data []byte
	err  error
}

func (w *Writer) begin(c *chain) batch {
	b := batch{tip: c.tip, w: w, id: c.id, data: w.scratch[:0]}
	b.written = time.Now().UTC().Truncate(time.Microsecond)
	b.at = stamp(b.written)
	return b
}

// add appends a record, and returns the hash before it and its size.
func (b *batch) add(body []byte) (prev digest, size int) {
	if b.unsealed >= maxUnsealed {
		b.seal(kindSeal)
	}
	prev, start := b.hash, len(b.data)
	b.seq++
	b.unsealed++
	b.data, b.hash = appendLine(b.data, b.id, b.seq, b.at, body, prev)
	return prev, len(b.data) - start
}

func (b *batch) seal(kind string) {
	key, err := b.w.signer(0)
	if err != nil {
		b.err = err
		return
	}
	b.checkpoint = statement{Kind: kind, Chain: b.id, Seq: b.seq, Hash: b.hash.String(), Time: b.at}.sign(key)
	b.seq++
	b.unsealed = 0
	b.data, b.hash = appendLine(b.data, b.id, b.seq, b.at, sealBody(b.checkpoint), b.hash)
}

func (w *Writer) write(c *chain, b *batch) error {
	if b.err != nil {
		return b.err
	}
	if cap(b.data) <= 64<<10 {
		w.scratch = b.data
	}
	n, err := c.segment.Write(b.data)
	if err == nil && n < len(b.data) {
		err = io.ErrShortWrite
	}
	if err != nil {
		if cut := c.segment.Truncate(c.size); cut != nil {
			w.abandon(c, errors.Join(err, cut, c.segment.Sync()))
		}
		return err
	}
	c.tip = b.tip
	c.size += int64(n)
	return nil
}

func (w *Writer) seal(c *chain, kind string) error {
	b := w.begin(c)
	b.seal(kind)
	return w.write(c, &b)
}

// ready returns a registered chain whose segment has room.
func (w *Writer) ready() (*chain, error) {
	for {
		var err error
		switch c := w.chain; {
		case w.closed:
			err = errClosed
		case c == nil:
			err = w.start()
		case !c.registered:
			if w.opts.Register != nil {
				err = w.opts.Register(c.id)
				if err != nil {
					err = fmt.Errorf("register the chain: %w", err)
				}
			}
			c.registered = err == nil
		case c.size == 0 || !c.stale() && (c.needsPreamble || c.size-c.overhead < w.opts.SegmentBytes):
			return c, nil
		case c.syncing:
			w.idle.Wait()
		case c.canOverrun() && !c.segment.(*file).reserveForNext():
			return c, nil
		default:
			err = w.rotate(c)
			if isFull(err) && c.canOverrun() {
				return c, nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

// start opens a chain. It is on disk before it is registered, so that a crash
// between the two never looks like a deleted chain.
func (w *Writer) start() error {
	c := &chain{tip: tip{hash: noDigest}, id: newChainID(time.Now()), number: 1, needsPreamble: true}
	first := w.lost
	first.Type = typeStart
	body, err := encodeBody(first)
	if err != nil {
		return err
	}
	b := w.begin(c)
	b.add(body)
	b.seal(kindSeal)
	if b.err != nil {
		return b.err
	}
	segment, err := createWith(w.opts.Volume, segmentName(c.id, 1), b.data)
	if err != nil {
		return err
	}
	c.tip, c.segment, c.synced = b.tip, shareable(segment), b.seq
	c.size, c.overhead = int64(len(b.data)), int64(len(b.data))
	w.chain = c
	if f, ok := segment.(*file); ok {
		f.startReserving()
		if f.room() > 0 { // else this file system may have no locks to go by
			go f.freeAbandonedReserves()
		}
	}
	return nil
}

// createWith makes a file that holds data and is on disk, or leaves none.
func createWith(v Volume, name string, data []byte) (Segment, error) {
	s, err := v.Create(name)
	if err != nil {
		return nil, err
	}
	_, err = s.Write(data)
	if err == nil {
		err = s.Sync()
	}
	if err != nil {
		s.Close()
		_ = v.Remove(name) // if it stays, it reads as torn
		return nil, err
	}
	return s, nil
}

// rotate moves on to the next segment. The last is whole on disk before the next exists.
func (w *Writer) rotate(c *chain) error {
	if c.unsealed > 0 && !c.stale() {
		if err := w.seal(c, kindSeal); err != nil {
			return err
		}
	}
	if c.synced < c.seq {
		if err := c.segment.Sync(); err != nil {
			w.abandon(c, err)
			return err
		}
		c.synced = c.seq
	}
	name := segmentName(c.id, c.number+1)
	next, err := w.opts.Volume.Create(name)
	if err != nil {
		_ = w.opts.Volume.Remove(name) // a half-made file would block every retry
		return err
	}
	c.segment.Close() // frees its reserve for the next
	if f, ok := next.(*file); ok {
		f.startReserving()
	}
	c.segment, c.size, c.overhead, c.needsPreamble = shareable(next), 0, 0, true
	c.number++
	return nil
}

// syncThrough returns once record seq is on disk. One caller syncs, without
// the lock, for all who wrote before it began.
func (w *Writer) syncThrough(c *chain, seq uint64) error {
	for c.synced < seq {
		if c.syncing {
			w.idle.Wait()
			continue
		}
		if c.err != nil {
			return c.err
		}
		segment, through := c.segment, c.seq
		c.syncing = true
		w.mu.Unlock()
		err := segment.Sync()
		w.mu.Lock()
		c.syncing = false
		w.idle.Broadcast()
		switch {
		case c.err != nil: // abandoned meanwhile, and left for us to close
			segment.Close()
		case err != nil: // the kernel may have dropped the pages, and a retry would not say so
			w.abandon(c, err)
		default:
			c.synced = through
		}
	}
	return nil
}

// abandon ends a chain for good. The next record starts another.
func (w *Writer) abandon(c *chain, why error) {
	if c.err != nil {
		return
	}
	c.err, w.chain, w.lost = why, nil, Record{Name: c.id, Reason: why.Error()}
	if c.synced < c.seq {
		w.syncedAtFailure.Store(c.id, c.synced)
	}
	if !c.syncing {
		c.segment.Close()
	}
}
