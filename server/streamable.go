package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"
)

// A session of Streamable HTTP is only its id: a nonce, what the client said of itself, and a check that
// ties both to the owner. So sessions cost no memory and work on every replica. The id need not be secret,
// since whatever it names is looked up under the owner that the request's own token gives.
func sessionID(owner, body string) string {
	return fmt.Sprintf("%s.%.8x", body, sha256.Sum256([]byte(owner+body)))
}

// sessionBody is NAME~NONCE-CANASK, with the name in base64url.
func sessionBody(c client) string {
	return fmt.Sprintf("%s~%s-%t", base64.RawURLEncoding.EncodeToString([]byte(c.name)), rand.Text(), c.canAsk)
}

// clientInSession reads a sessionBody. A client can make up its own, so the name is cleaned again.
func clientInSession(body string) client {
	c := client{canAsk: strings.HasSuffix(body, "-true")}
	if encoded, _, named := strings.Cut(body, "~"); named {
		name, _ := base64.RawURLEncoding.DecodeString(encoded)
		c.name = cleanName(string(name))
	}
	return c
}

func sessionOf(w http.ResponseWriter, r *http.Request, who caller, e *envelope) *session {
	id := r.Header.Get(mcp.HeaderSessionID)
	if e.Method == string(mcp.MethodInitialize) {
		id = sessionID(who.Owner, sessionBody(e.client()))
		w.Header().Set(mcp.HeaderSessionID, id)
	} else if id == "" {
		id = sessionID(who.Owner, rand.Text())
	}
	body, _, _ := strings.Cut(id, ".")
	if id != sessionID(who.Owner, body) {
		refuse(w, http.StatusNotFound, "not_found", "there is no such session; initialize again")
		return nil
	}
	s := &session{id: who.Owner + id}
	s.client.Store(new(clientInSession(body)))
	return s
}

func (t *site) streamable(w http.ResponseWriter, r *http.Request, who caller) {
	if r.Method != http.MethodPost {
		// Nothing is ever sent unasked, and a session has nothing to delete.
		w.Header().Set("Allow", http.MethodPost)
		refuse(w, http.StatusMethodNotAllowed, "invalid_request", "only POST is served here")
		return
	}
	message, release, ok := t.readMessage(w, r, who)
	if !ok {
		return
	}
	defer release()
	e, refusal := readEnvelope(message)
	if refusal != nil {
		writeJSON(w, http.StatusBadRequest, refusal)
		return
	}
	x := &exchange{token: who.token, transport: "http"}
	version := r.Header.Get(mcp.HeaderProtocolVersion)
	if inMessage, _ := e.Params.Meta.Version.(string); mcp.IsModernProtocol(version) || mcp.IsModernProtocol(inMessage) {
		t.stateless(w, r, x, e, message)
		return
	}
	if version != "" && !mcp.IsValidProtocolVersion(version) && e.Method != string(mcp.MethodInitialize) {
		writeJSON(w, http.StatusBadRequest, failure(e.ID, mcp.INVALID_REQUEST, "this protocol version is not supported"))
		return
	}
	from := sessionOf(w, r, who, e)
	if from == nil {
		return
	}
	events := &eventWriter{w: w}
	x.notify = events.send
	switch answer := t.handle(r.Context(), from, x, e, message); {
	case answer == nil:
		w.WriteHeader(http.StatusAccepted)
	case events.open:
		_ = events.send(answer)
	default:
		writeJSON(w, http.StatusOK, answer)
	}
}

// stateless serves 2026-07-28, whose header rules mcp-go checks.
func (t *site) stateless(w http.ResponseWriter, r *http.Request, x *exchange, e *envelope, message []byte) {
	if e.Method == string(mcp.MethodNotificationCancelled) {
		// With no session, mcp-go would cancel any caller's request of that id. A client cancels by hanging up.
		w.WriteHeader(http.StatusAccepted)
		return
	}
	ctx, cancel := context.WithCancel(context.WithValue(r.Context(), exchangeKey{}, x))
	defer cancel()
	if e.Method == string(mcp.MethodSubscriptionsListen) {
		defer context.AfterFunc(t.stopping, cancel)()
	}
	r = r.WithContext(ctx)
	r.Header.Del(mcp.HeaderSessionID) // it has not been checked against the caller
	r.Body = io.NopCloser(bytes.NewReader(message))
	t.modern.ServeHTTP(w, r)
}

// eventWriter turns a response into a stream of server-sent events at its first use.
type eventWriter struct {
	w    http.ResponseWriter
	open bool
}

func (e *eventWriter) write(event string) error {
	if !e.open {
		e.open = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("Cache-Control", "no-cache")
		e.w.Header().Set("X-Accel-Buffering", "no")
	}
	if _, err := io.WriteString(e.w, event+"\n\n"); err != nil {
		return err
	}
	return http.NewResponseController(e.w).Flush()
}

func (e *eventWriter) send(message any) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return e.write("event: message\ndata: " + string(data))
}
