package server

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"golang.org/x/sync/semaphore"
)

const (
	// exitGrace is how long calls may finish after the client's input has ended, and then how long one write to
	// the client may block.
	exitGrace = 1500 * time.Millisecond
	// maxStdioBytes bounds the requests that have been taken and whose answers are not yet written.
	maxStdioBytes = 24 << 20
	// stdioStall is the longest that reading pauses for one message.
	stdioStall = 10 * time.Second
)

// ServeStdio serves one client until its input ends, its output fails or ctx is cancelled. It returns even if a
// read of in or a write to out never does. token is asked for each message, so that it can be renewed.
func (s *Server) ServeStdio(ctx context.Context, in io.Reader, out io.Writer, token func() string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	o := newOutput(ctx, out, cancel)
	defer o.close()
	c := &stdioConnection{
		Server:     s,
		connection: newConnection(ctx, o.send),
		output:     o,
		token:      token,
		budget:     newBudget(maxStdioBytes),
	}
	ended := make(chan error, 1)
	go func() { ended <- c.read(in) }()
	var err error
	select {
	case err = <-ended:
		time.AfterFunc(exitGrace, cancel)
	case <-ctx.Done():
	}
	c.receiving.Lock()
	defer c.receiving.Unlock()
	c.handlers.Wait()
	return err
}

type stdioConnection struct {
	*Server
	*connection
	output *output
	token  func() string
	budget *budget
	// receiving keeps a call from starting once ServeStdio waits for the calls.
	receiving sync.Mutex
}

// read never waits on the client's reading for long, or it would not see the input end.
func (c *stdioConnection) read(in io.Reader) error {
	reader := bufio.NewReaderSize(in, 64<<10)
	for c.ctx.Err() == nil {
		l, err := readLine(reader, int(c.config.MaxBody))
		if refusal := c.take(l); refusal != nil {
			if err := c.output.queue(refusal); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *stdioConnection) take(l line) (refusal any) {
	if l.tail != nil {
		return failure(
			findID(l.text, l.tail),
			mcp.INVALID_REQUEST,
			"the message is larger than "+c.config.MaxBody.String()+"; write the file in parts with append",
		)
	}
	if len(l.text) == 0 {
		return nil
	}
	e, refusal := readEnvelope(l.text)
	if refusal != nil {
		return refusal
	}
	done := func() {}
	if e.isRequest() {
		size := max(int64(len(l.text)), minLoad)
		if !c.budget.take(c.ctx, size) {
			return busy(e.ID)
		}
		done = func() { c.budget.release(size) }
	}
	c.receiving.Lock()
	defer c.receiving.Unlock()
	if c.ctx.Err() != nil {
		return nil
	}
	return c.receive(c.connection, &exchange{token: c.token(), transport: "stdio", notify: c.send}, e, l.text, done)
}

// A line is one message. Of one over the limit, text is only the start, and tail is the end.
type line struct{ text, tail []byte }

// readLine holds at most limit bytes and two of the reader's buffers. An error comes with what was read before it.
func readLine(reader *bufio.Reader, limit int) (l line, err error) {
	var parts [][]byte
	var previous, last []byte
	size := 0
	for err = bufio.ErrBufferFull; errors.Is(err, bufio.ErrBufferFull); {
		var part []byte
		part, err = reader.ReadSlice('\n')
		previous, last = last, bytes.Clone(part)
		if size <= limit {
			parts = append(parts, last)
		}
		size += len(part)
	}
	l.text = parts[0]
	if size > limit {
		l.tail = append(previous, last...)
	} else if len(parts) > 1 {
		l.text = bytes.Join(parts, nil)
	}
	l.text = bytes.TrimSpace(bytes.TrimPrefix(l.text, []byte("\ufeff")))
	return l, err
}

// A budget pauses its one taker until there is room. The calls that hold the room may be waiting for a
// cancellation or an answer that is still unread. So once a request has waited for stdioStall, it and all others that
// don't fit are refused, until the calls have made room for one of its size.
type budget struct {
	room      *semaphore.Weighted
	stalledOn int64 // the size of the request that waited in vain, or 0
}

func newBudget(size int64) *budget { return &budget{room: semaphore.NewWeighted(size)} }

func (b *budget) take(ctx context.Context, size int64) bool {
	if b.stalledOn > 0 && b.room.TryAcquire(b.stalledOn) {
		b.room.Release(b.stalledOn)
		b.stalledOn = 0
	}
	if fits := b.room.TryAcquire(size); fits || b.stalledOn > 0 {
		return fits
	}
	ctx, cancel := context.WithTimeout(ctx, stdioStall)
	defer cancel()
	if b.room.Acquire(ctx, size) != nil {
		b.stalledOn = size
		return false
	}
	return true
}

func (b *budget) release(size int64) { b.room.Release(size) }
