package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/glovebox-mcp/glovebox/internal/jsonscan"
)

const (
	maxDepth = 64
	// maxValues bounds decoding, where a value of two bytes takes dozens.
	maxValues = 100_000
	// maxEchoedID keeps refusals small, since they may queue.
	maxEchoedID = 1 << 10
	// answerTimeout is how long a question waits for the client's user.
	answerTimeout = 10 * time.Minute
)

// session is one client's side of the protocol. Its id is unique to its caller, so that one caller's
// cancellation or answer never reaches another's request.
type session struct {
	id     string
	client atomic.Pointer[client] // nil before initialize
}

func (s *session) Initialize()                                         {}
func (s *session) Initialized() bool                                   { return true }
func (s *session) NotificationChannel() chan<- mcp.JSONRPCNotification { return nil }
func (s *session) SessionID() string                                   { return s.id }

// questions holds the channel of each open question, by its session and id.
var questions sync.Map

// RequestElicitation puts a question to a client older than 2026-07-28. No answer is a no.
func (s *session) RequestElicitation(ctx context.Context, request mcp.ElicitationRequest) (*mcp.ElicitationResult, error) {
	id, answers := rand.Text(), make(chan json.RawMessage, 1)
	key := s.id + `"` + id + `"`
	questions.Store(key, answers)
	defer questions.Delete(key)
	result := &mcp.ElicitationResult{ElicitationResponse: mcp.ElicitationResponse{Action: mcp.ElicitationResponseActionCancel}}
	if exchangeOf(
		ctx,
	).notify(map[string]any{"jsonrpc": mcp.JSONRPC_VERSION, "id": id, "method": mcp.MethodElicitationCreate, "params": request.Params}) !=
		nil {
		return result, nil
	}
	select {
	case answer := <-answers:
		_ = json.Unmarshal(answer, result)
	case <-ctx.Done():
	case <-time.After(answerTimeout):
	}
	return result, nil
}

// envelope is as much of a message as a transport needs.
type envelope struct {
	ID     json.RawMessage `json:"id"`
	Method string          `json:"method"`
	Result json.RawMessage `json:"result"`
	Params struct {
		Capabilities json.RawMessage `json:"capabilities"`
		ClientInfo   json.RawMessage `json:"clientInfo"`
		RequestID    json.RawMessage `json:"requestId"`
		Meta         struct {
			Version any `json:"io.modelcontextprotocol/protocolVersion"`
		} `json:"_meta"`
	} `json:"params"`
}

func (e *envelope) isRequest() bool { return e.Method != "" && e.ID != nil }

// findID gives the id of a request that can't be decoded, from its two ends, or nil.
func findID(head, tail []byte) json.RawMessage {
	id := jsonscan.Member(head, tail, "id")
	if id == nil || !strings.ContainsRune(`"-0123456789`, rune(id[0])) {
		return nil
	}
	return id
}

func failure(id json.RawMessage, code int, message string) any {
	if len(id) > maxEchoedID {
		id = nil
	}
	return map[string]any{"jsonrpc": mcp.JSONRPC_VERSION, "id": id, "error": map[string]any{"code": code, "message": message}}
}

// readEnvelope reads a message's envelope, or else gives the error to answer with.
func readEnvelope(message []byte) (e *envelope, refusal any) {
	if tooDeep(message) {
		return nil, failure(
			findID(message, message),
			mcp.INVALID_REQUEST,
			"the message is nested more than 64 deep, or holds more than 100,000 values",
		)
	}
	e = &envelope{}
	if err := json.Unmarshal(message, e); err != nil && e.Method == "" {
		if json.Valid(message) {
			return nil, failure(nil, mcp.INVALID_REQUEST, "send one JSON-RPC message at a time, as an object")
		}
		return nil, failure(nil, mcp.PARSE_ERROR, "the message is not valid JSON")
	}
	return e, nil
}

// tooDeep reports whether a message's nesting, or its number of values, is past what may be decoded.
func tooDeep(message []byte) bool {
	err := jsonscan.Check(message, jsonscan.Rules{MaxDepth: maxDepth, MaxValues: maxValues})
	return errors.Is(err, jsonscan.ErrTooDeep) || errors.Is(err, jsonscan.ErrTooMany)
}

// handle processes one message, and gives its answer if it has one.
func (s *Server) handle(ctx context.Context, from *session, x *exchange, e *envelope, message []byte) (answer any) {
	defer func() {
		if cause := recover(); cause != nil {
			s.gate.Log.Error().Bytes("stack", debug.Stack()).Msgf("panic of type %T", cause)
			answer = failure(e.ID, mcp.INTERNAL_ERROR, "a fault in Glovebox; its log has more")
		}
	}()
	switch e.Method {
	case "":
		if answers, open := questions.LoadAndDelete(from.id + string(e.ID)); open {
			answers.(chan json.RawMessage) <- e.Result
		}
		return nil
	case string(mcp.MethodInitialize):
		from.client.Store(new(e.client()))
	}
	if response := s.protocol.HandleMessage(
		s.protocol.WithContext(context.WithValue(ctx, exchangeKey{}, x), from),
		message,
	); response != nil {
		return response
	}
	return nil
}
