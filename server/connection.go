package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"runtime"
	"sync"

	"github.com/mark3labs/mcp-go/mcp"
)

// maxInFlight bounds one connection's requests. Past it a request is refused at once, so that a cancellation
// or an answer behind it is never held up.
const maxInFlight = 256

var errCancelled = errors.New("the client cancelled the request")

// connection is a client with one lasting way to reach it: stdio, or an SSE stream.
type connection struct {
	session
	ctx      context.Context // ends with the connection, which cancels its calls
	send     func(message any) error
	inFlight chan struct{}
	handlers sync.WaitGroup
	// cancels is filled in the order of arrival. mcp-go learns of a request only once its goroutine runs, and
	// would lose a cancellation that comes right behind it.
	cancels sync.Map
}

func newConnection(ctx context.Context, send func(any) error) *connection {
	return &connection{session: session{id: rand.Text()}, ctx: ctx, send: send, inFlight: make(chan struct{}, maxInFlight)}
}

// receive handles a request in the background, and anything else at once. done is called when it is over. It
// never writes to the client itself: a refusal is for the caller to send.
func (s *Server) receive(c *connection, x *exchange, e *envelope, message []byte, done func()) (refusal any) {
	if !e.isRequest() {
		defer done()
		if cancel, open := c.cancels.Load(
			string(e.Params.RequestID),
		); open &&
			e.Method == string(mcp.MethodNotificationCancelled) {
			(*cancel.(*context.CancelCauseFunc))(errCancelled)
		}
		return s.handle(c.ctx, &c.session, x, e, message)
	}
	select {
	case c.inFlight <- struct{}{}:
	default:
		done()
		return busy(e.ID)
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	c.cancels.LoadOrStore(string(e.ID), &cancel)
	c.handlers.Go(func() {
		growStack()
		defer done()
		defer cancel(nil)
		answer := s.handle(ctx, &c.session, x, e, message)
		c.cancels.CompareAndDelete(string(e.ID), &cancel)
		<-c.inFlight
		if answer != nil && !errors.Is(context.Cause(ctx), errCancelled) {
			_ = c.send(answer)
		}
	})
	return nil
}

// growStack takes at once the stack that a call needs. Doubling it on the way down copies every frame, several
// times, which took 5% of the server's time in a repeat call.
//
//go:noinline
func growStack() {
	var frame [20 << 10]byte
	runtime.KeepAlive(&frame)
}

func busy(id json.RawMessage) any {
	return failure(id, mcp.INTERNAL_ERROR, "too many requests are under way on this connection; try again in a second")
}
