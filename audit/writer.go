package audit

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	defaultSegmentBytes = 64 << 20
	syncDelay           = 50 * time.Millisecond
	sealDelay           = time.Second
)

var errClosed = errors.New("the audit log is closed")

// Options configures a Writer. Volume and Key are required. The functions must not call the Writer.
type Options struct {
	Volume Volume
	// Key is asked again at each seal, so a rotated key takes effect at once.
	Key func() (ed25519.PrivateKey, error)
	// SegmentBytes is the size past which a new file is begun. 0 means 64 MiB.
	SegmentBytes int64
	// Retain is the age past which whole files are pruned. 0 keeps all.
	Retain time.Duration
	// Register notes a new chain elsewhere. No record is accepted until it succeeds.
	Register func(chain string) error
	// Anchored is given a checkpoint that is on disk: off the path of any
	// call, at most once a second, and at Close.
	Anchored func(chain, checkpoint string)
	// Failed is given the error of a write or sync that no caller waits for: the
	// sync after an Append, a seal, or a record of pruning. A seal that fails is
	// tried again, and reported, each second.
	Failed func(error)
}

// Position says where a record is, and how many bytes its line takes.
type Position struct {
	Chain string
	Seq   uint64
	Hash  string
	Bytes int
}

// A Writer appends to a chain of its own. It is safe for concurrent use.
type Writer struct {
	opts Options
	key  atomic.Pointer[signingKey]
	// syncedAtFailure holds, by id, the last record on disk of each chain that ended with later ones unsynced.
	syncedAtFailure sync.Map

	mu        sync.Mutex
	idle      sync.Cond // signalled when a sync ends
	chain     *chain    // nil before the first record, and after a failure
	lost      Record    // what the next chain's start says about the one before
	preamble  []Record
	scratch   []byte
	syncTimer *time.Timer // nil unless due
	sealTimer *time.Timer // nil unless due
	closed    bool

	maintenance sync.Mutex // orders anchoring, pruning and Close; taken before mu
	anchored    time.Time
	pruned      time.Time
}

type signingKey struct {
	ed25519.PrivateKey
	fetched time.Time
}

// NewWriter returns a Writer that touches nothing until its first record.
func NewWriter(o Options) *Writer {
	if o.SegmentBytes <= 0 {
		o.SegmentBytes = defaultSegmentBytes
	}
	w := &Writer{opts: o}
	w.idle.L = &w.mu
	return w
}

// Preamble sets the records that open each later file, so that pruning and
// export never part calls from their config and policy. They replace earlier
// ones of the same Type. To note a change in the open file, Append it as well.
// If that fails, no record is accepted until the preamble is written before it.
func (w *Writer) Preamble(records ...Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.preamble = slices.DeleteFunc(w.preamble, func(old Record) bool {
		return slices.ContainsFunc(records, func(r Record) bool { return r.Type == old.Type })
	})
	w.preamble = append(w.preamble, records...)
}

// Commit writes r and returns once it is on disk. Concurrent calls share one
// sync. After an error r may or may not be in the log, and must not be acted on.
func (w *Writer) Commit(r *Record) (Position, error) { return w.record(r, true) }

// Append writes r at once and syncs it within 100 ms.
func (w *Writer) Append(r *Record) (Position, error) { return w.record(r, false) }

func callerBody(r *Record) ([]byte, error) {
	odd := func(c rune) bool { return (c < 'a' || c > 'z') && c != '_' }
	if r.Type == "" || r.Type == typeSeal || r.Type == typeStart || strings.ContainsFunc(r.Type, odd) {
		return nil, fmt.Errorf("%q can't be the type of an audit record", r.Type)
	}
	return encodeBody(*r)
}

func (w *Writer) record(r *Record, durable bool) (Position, error) {
	body, err := callerBody(r)
	if err != nil {
		return Position{}, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	pos, err := w.put(r, body)
	if err != nil && w.chain != nil && slices.ContainsFunc(w.preamble, func(p Record) bool { return p.Type == r.Type }) {
		w.chain.needsPreamble = true // no call may be recorded under a config or policy that is not
	}
	if err == nil && durable {
		err = w.syncThrough(w.chain, pos.Seq)
	} else if err == nil && w.syncTimer == nil {
		w.syncTimer = time.AfterFunc(syncDelay, w.syncLater)
	}
	if err != nil {
		return Position{}, fmt.Errorf("write the audit log: %w", err)
	}
	return pos, nil
}

// put writes a record, after the preamble and seal that are due before it.
func (w *Writer) put(r *Record, body []byte) (Position, error) {
	c, err := w.ready()
	if err != nil {
		return Position{}, err
	}
	b := w.begin(c)
	if c.needsPreamble {
		for i := range w.preamble {
			opening, err := callerBody(&w.preamble[i])
			if err != nil {
				return Position{}, err
			}
			b.add(opening)
		}
	}
	overhead := len(b.data)
	prev, size := b.add(body)
	if err := w.write(c, &b); err != nil {
		return Position{}, err
	}
	c.needsPreamble = false
	c.overhead += int64(overhead)
	w.sealSoon()
	r.Version, r.Chain, r.Seq, r.Time = version, c.id, c.seq, c.written
	r.Prev, r.Hash = prev.String(), c.hash.String()
	return Position{Chain: c.id, Seq: c.seq, Hash: r.Hash, Bytes: size}, nil
}

// Receipt signs how the call decided at the given position ended. It
// refuses a decision that a failed sync may have lost.
func (w *Writer) Receipt(decision Position, call, status, outputHash string) (string, error) {
	if decision.Seq == 0 || len(decision.Hash) != len(digest{}) {
		return "", errors.New("a receipt needs the position of a recorded decision")
	}
	if synced, failed := w.syncedAtFailure.Load(decision.Chain); failed && decision.Seq > synced.(uint64) {
		return "", errors.New("the call's decision did not reach the disk, so it has no receipt")
	}
	key, err := w.signer(sealDelay)
	if err != nil {
		return "", err
	}
	return statement{
		Kind: kindReceipt, Chain: decision.Chain, Seq: decision.Seq, Hash: decision.Hash, Time: stamp(time.Now()),
		Call: call, Status: status, Output: outputHash,
	}.sign(key), nil
}

// signer returns the key, as it was at most maxAge ago.
func (w *Writer) signer(maxAge time.Duration) (ed25519.PrivateKey, error) {
	if k := w.key.Load(); k != nil && time.Since(k.fetched) < maxAge {
		return k.PrivateKey, nil
	}
	key, err := w.opts.Key()
	if err != nil {
		return nil, fmt.Errorf("load the audit key: %w", err)
	}
	if len(key) != ed25519.PrivateKeySize {
		return nil, errors.New("the audit key is not an Ed25519 key")
	}
	w.key.Store(&signingKey{key, time.Now()})
	return key, nil
}

// report passes on an error that has no caller to return to.
func (w *Writer) report(doing string, err error) {
	if err != nil && w.opts.Failed != nil {
		w.opts.Failed(fmt.Errorf("%s the audit log: %w", doing, err))
	}
}

func (w *Writer) syncLater() {
	var err error
	w.mu.Lock()
	w.syncTimer = nil
	if c := w.chain; c != nil {
		err = w.syncThrough(c, c.seq) // a failure ends the chain, and the next one records why
	}
	w.mu.Unlock()
	w.report("sync", err)
}

func (w *Writer) sealSoon() {
	if w.sealTimer == nil && !w.closed {
		w.sealTimer = time.AfterFunc(sealDelay, w.sealLater)
	}
}

func (w *Writer) sealLater() {
	w.mu.Lock()
	w.sealTimer = nil
	chain, checkpoint, err := w.checkpoint(kindSeal)
	if err != nil && w.chain != nil {
		w.sealSoon()
	}
	w.mu.Unlock()
	w.report("seal", err)

	// If the last round's maintenance still runs, come back rather than queue behind it.
	again := !w.maintenance.TryLock()
	if !again {
		defer w.maintenance.Unlock()
		again = time.Since(w.anchored) < sealDelay
	}
	w.mu.Lock()
	closed := w.closed
	if again && err == nil {
		w.sealSoon()
	}
	w.mu.Unlock()
	if !again && !closed && err == nil {
		w.anchor(chain, checkpoint)
		w.prune()
	}
}

// checkpoint seals what is unsealed and syncs it. It returns nothing if no chain is open.
func (w *Writer) checkpoint(kind string) (chain, checkpoint string, err error) {
	for w.chain != nil && w.chain.syncing && kind == kindClose {
		w.idle.Wait()
	}
	c := w.chain
	if c == nil {
		return "", "", nil
	}
	if c.unsealed > 0 || kind == kindClose {
		if c.stale() {
			c, err = w.ready()
			if err != nil {
				return "", "", err
			}
		}
		if err := w.seal(c, kind); err != nil {
			return "", "", err
		}
	}
	w.closed = w.closed || kind == kindClose // before the sync lets anyone else write
	checkpoint = c.checkpoint
	if err := w.syncThrough(c, c.seq); err != nil || !c.registered {
		return "", "", err
	}
	return c.id, checkpoint, nil
}

func (w *Writer) anchor(chain, checkpoint string) {
	if w.opts.Anchored != nil && checkpoint != "" {
		w.anchored = time.Now()
		w.opts.Anchored(chain, checkpoint)
	}
}

// Close ends the chain with a seal that says so. Later records are refused.
func (w *Writer) Close() error {
	w.maintenance.Lock()
	defer w.maintenance.Unlock()
	w.mu.Lock()
	used := w.chain != nil
	w.mu.Unlock()
	if used {
		w.prune() // a short-lived process has had no other chance
	}

	w.mu.Lock()
	chain, checkpoint, err := w.checkpoint(kindClose)
	w.closed = true
	for _, t := range []*time.Timer{w.syncTimer, w.sealTimer} {
		if t != nil {
			t.Stop()
		}
	}
	if c := w.chain; c != nil {
		// Even without its seal, what was accepted must last.
		err = errors.Join(err, w.syncThrough(c, c.seq))
		w.abandon(c, errClosed)
	}
	w.mu.Unlock()
	if err != nil {
		return fmt.Errorf("close the audit log: %w", err)
	}
	w.anchor(chain, checkpoint)
	return nil
}
