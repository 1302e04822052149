package egress

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	bufferBytes   = 128 << 10
	lingerTimeout = 2 * time.Second
)

var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// pump copies through a large pooled buffer, which ReadFrom and WriteTo would bypass.
func pump(dst io.Writer, src io.Reader) error {
	buffer := buffers.Get().(*[bufferBytes]byte)
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{dst}, struct{ io.Reader }{src}, buffer[:])
	return err
}

// closeWrite ends one direction. A multiplexed stream does that on Close.
func closeWrite(c io.Closer) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// stream is a connection that can be looked into without being consumed.
type stream struct {
	net.Conn
	head []byte
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.head) == 0 {
		return s.Conn.Read(p)
	}
	n := copy(p, s.head)
	s.head = s.head[n:]
	return n, nil
}

// peek returns the unread bytes, once there are at least n.
func (s *stream) peek(n int) ([]byte, error) {
	for len(s.head) < n {
		var chunk [2048]byte
		got, err := s.Conn.Read(chunk[:])
		if s.head = append(s.head, chunk[:got]...); err != nil && len(s.head) < n {
			return s.head, err
		}
	}
	return s.head, nil
}

func (s *stream) CloseWrite() error { return closeWrite(s.Conn) }

// client is a connection from a sandbox, which passes nothing once ctx ends.
// Closing a multiplexed stream doesn't wake its readers; a past deadline does,
// so none may be set after that one.
type client struct {
	net.Conn
	ctx    context.Context
	cancel context.CancelFunc
	mu     sync.Mutex
}

func (c *client) Read(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(p)
	if os.IsTimeout(err) {
		// http.Server ends a read by deadline after each request, and TLS
		// survives only the standard error for that, not yamux's.
		err = os.ErrDeadlineExceeded
	}
	return n, err
}

func (c *client) Write(p []byte) (int, error) {
	if c.ctx.Err() != nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(p)
}

func (c *client) SetDeadline(t time.Time) error      { return c.set(c.Conn.SetDeadline, t) }
func (c *client) SetReadDeadline(t time.Time) error  { return c.set(c.Conn.SetReadDeadline, t) }
func (c *client) SetWriteDeadline(t time.Time) error { return c.set(c.Conn.SetWriteDeadline, t) }

func (c *client) set(deadline func(time.Time) error, t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		t = time.Unix(1, 0)
	}
	return deadline(t)
}

func (c *client) CloseWrite() error { return closeWrite(c.Conn) }

// Close wakes all that wait on c. Serve closes the connection beneath.
func (c *client) Close() error {
	c.cancel()
	return c.SetDeadline(time.Time{})
}

// linger discards what a client is still sending, for a moment. One that is
// blocked in an upload would otherwise never read its refusal.
func linger(conn net.Conn) {
	_ = closeWrite(conn)
	end := time.Now().Add(lingerTimeout)
	err := conn.SetReadDeadline(end)
	for buffer := make([]byte, 16<<10); err == nil && time.Now().Before(end); {
		_, err = conn.Read(buffer)
	}
}
