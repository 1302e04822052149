package egress

import (
	"net"
	"sync"
	"time"
)

// batched joins the writes that come while an earlier one is under way. TLS writes 16 KiB at a time, and each
// write to a sandbox waits for a hand-over that costs as much as encrypting it.
type batched struct {
	net.Conn
	mu      sync.Mutex
	changed sync.Cond
	waiting []byte
	spare   []byte
	sending bool
	err     error
}

func newBatched(conn net.Conn) *batched {
	b := &batched{Conn: conn}
	b.changed.L = &b.mu
	return b
}

func (b *batched) Write(p []byte) (int, error) {
	const mostWaiting = 512 << 10
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) >= mostWaiting && b.err == nil {
		b.changed.Wait()
	}
	if b.err != nil {
		return 0, b.err
	}
	b.waiting = append(b.waiting, p...)
	if !b.sending {
		b.sending = true
		go b.send()
	}
	return len(p), nil
}

func (b *batched) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) > 0 && b.err == nil {
		batch := b.waiting
		b.waiting = b.spare[:0]
		b.changed.Broadcast()
		b.mu.Unlock()
		_, err := b.Conn.Write(batch)
		b.mu.Lock()
		b.spare, b.err = batch, err
	}
	b.sending = false
	b.changed.Broadcast()
}

// flush waits until all that was written has left, or can't.
func (b *batched) flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.sending {
		b.changed.Wait()
	}
}

// SetWriteDeadline spares earlier writes, as TLS sets one in the past when it has said goodbye.
func (b *batched) SetWriteDeadline(t time.Time) error {
	b.flush()
	return b.Conn.SetWriteDeadline(t)
}

func (b *batched) Close() error {
	b.flush()
	return b.Conn.Close()
}
