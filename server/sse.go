package server

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/gate"
)

// stream is a client of the SSE transport.
type stream struct {
	*connection
	owner  string
	latest atomic.Pointer[caller] // whose token came last
	// posting is held for reading while a message is taken in, so that the stream can wait for all its calls.
	posting sync.RWMutex
}

// openStream holds the client's event stream. Its end cancels the client's calls.
func (t *site) openStream(w http.ResponseWriter, r *http.Request, who caller) {
	release, ok := t.loads.take(w, who.tenant, 0)
	if !ok {
		return
	}
	defer release()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	events := &eventWriter{w: w}
	var writing sync.Mutex
	write := func(send func() error) error {
		writing.Lock()
		defer writing.Unlock()
		err := send()
		if err != nil {
			cancel()
		}
		return err
	}
	s := &stream{owner: who.Owner, connection: newConnection(ctx, func(message any) error {
		return write(func() error { return events.send(message) })
	})}
	s.latest.Store(&who)
	t.streams.Store(s.id, s)
	defer func() {
		t.streams.Delete(s.id)
		s.posting.Lock()
		defer s.posting.Unlock()
		s.handlers.Wait()
		cancel()
	}()
	base, _ := url.Parse(t.url)
	for event := "event: endpoint\ndata: " + base.Path + "/message?sessionId=" + s.id; write(func() error { return events.write(event) }) == nil; event = ": still here" {
		select {
		case <-time.After(min(20*time.Second, max(time.Until(s.latest.Load().Expires), time.Second))):
			if t.tokenEnded(s) {
				return
			}
		case <-ctx.Done():
			return
		case <-t.stopping.Done():
			return
		}
	}
}

// tokenEnded reports whether an idle stream's last token has expired or been revoked.
func (t *site) tokenEnded(s *stream) bool {
	if len(s.inFlight) > 0 {
		return false
	}
	_, err := t.gate.Authenticate(s.ctx, s.latest.Load().token, "sse")
	return errors.Is(err, gate.ErrUnauthenticated)
}

func (t *site) postToStream(w http.ResponseWriter, r *http.Request, who caller) {
	message, release, ok := t.readMessage(w, r, who)
	if !ok {
		return
	}
	found, _ := t.streams.Load(r.URL.Query().Get("sessionId"))
	if s, _ := found.(*stream); s != nil && s.owner == who.Owner && s.posting.TryRLock() {
		defer s.posting.RUnlock()
		if s.ctx.Err() == nil {
			s.latest.Store(&who)
			e, refusal := readEnvelope(message)
			if refusal == nil {
				refusal = t.receive(
					s.connection,
					&exchange{token: who.token, transport: "sse", notify: s.send},
					e,
					message,
					release,
				)
			} else {
				release()
			}
			if refusal != nil {
				_ = s.send(refusal)
			}
			w.WriteHeader(http.StatusAccepted)
			return
		}
	}
	release()
	refuse(w, http.StatusNotFound, "not_found", "there is no such session; open /sse again")
}
