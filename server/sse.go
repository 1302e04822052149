package server

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// stream is a client of the SSE transport.
type stream struct {
	*connection
	owner string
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
		case <-time.After(20 * time.Second):
		case <-ctx.Done():
			return
		case <-t.stopping.Done():
			return
		}
	}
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
			t.receive(s.connection, who.token, "sse", message, release)
			w.WriteHeader(http.StatusAccepted)
			return
		}
	}
	release()
	refuse(w, http.StatusNotFound, "not_found", "there is no such session; open /sse again")
}
