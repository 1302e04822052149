package server

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/mark3labs/mcp-go/mcp"
)

// mostInFlight bounds one connection's requests. Past it a request is refused at once, so that a cancellation
// or an answer behind it is never held up.
const mostInFlight = 256

// connection is a client with one lasting way to reach it: stdio, or an SSE stream.
type connection struct {
	session
	ctx      context.Context // ends with the connection, which cancels its calls
	send     func(message any) error
	inFlight chan struct{}
	handlers sync.WaitGroup
}

func newConnection(ctx context.Context, send func(any) error) *connection {
	return &connection{session: session{id: rand.Text()}, ctx: ctx, send: send, inFlight: make(chan struct{}, mostInFlight)}
}

// receive handles a request in the background, and anything else at once. done is called when it is over.
func (s *Server) receive(c *connection, token, transport string, message []byte, done func()) {
	e, refusal := peek(message)
	x := &exchange{token: token, transport: transport, notify: c.send}
	if refusal == nil && e.isRequest() {
		select {
		case c.inFlight <- struct{}{}:
			c.handlers.Go(func() {
				defer done()
				answer := s.handle(c.ctx, &c.session, x, e, message)
				<-c.inFlight
				if answer != nil {
					_ = c.send(answer)
				}
			})
			return
		default:
			refusal = failure(e.ID, mcp.INTERNAL_ERROR, "too many requests are under way on this connection; try again in a second")
		}
	}
	defer done()
	if refusal == nil {
		refusal = s.handle(c.ctx, &c.session, x, e, message)
	}
	if refusal != nil {
		_ = c.send(refusal)
	}
}
