package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/gate"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

const receiptHeader = "Glovebox-Receipt"

func fileRequest(tool string, r *http.Request, who caller) gate.Request {
	arguments, _ := json.Marshal(map[string]string{"path": r.PathValue("path"), "sandbox": r.URL.Query().Get("sandbox")})
	return gate.Request{Tool: tool, Arguments: arguments, Token: who.token, Transport: "http"}
}

func (t *site) upload(w http.ResponseWriter, r *http.Request, who caller) {
	limit := t.config.MaxUpload
	if r.ContentLength > int64(limit) {
		refuseBody(w, &http.MaxBytesError{}, "a file can be at most "+limit.String())
		return
	}
	request := fileRequest("upload_file", r, who)
	body := &uploadBody{Reader: steady(w, r, int64(limit))}
	request.Upload = body
	reply := t.transfer(w, r, request)
	if reply == nil {
		return
	}
	if fault := body.fault.Load(); fault != nil {
		w.Header().Set(receiptHeader, reply.Receipt)
		refuseBody(w, *fault, "a file can be at most "+limit.String())
		return
	}
	t.writeReply(w, r, who, request.Tool, reply)
}

// uploadBody keeps the client's own fault, which the gate would report as the sandbox's.
type uploadBody struct {
	io.Reader
	fault atomic.Pointer[error]
}

func (b *uploadBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		b.fault.CompareAndSwap(nil, &err)
	}
	return n, err
}

// transfer returns nil when another replica has answered.
func (t *site) transfer(w http.ResponseWriter, r *http.Request, request gate.Request) *gate.Reply {
	return t.dispatch(
		r.Context(),
		request,
		func(to *workspace.Replica) (*gate.Reply, error) { return nil, t.peers.relay(w, r, to) },
	)
}

func (t *site) download(w http.ResponseWriter, r *http.Request, who caller) {
	request, sent := fileRequest("download_file", r, who), false
	request.Download = func(content io.Reader, _ int64) error {
		sent = true
		// The receipt follows the content, as it covers the outcome.
		w.Header().Set("Trailer", receiptHeader)
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Disposition", "attachment")
		_, err := io.Copy(w, content)
		return err
	}
	switch reply := t.transfer(w, r, request); {
	case reply == nil:
	case !sent:
		t.writeReply(w, r, who, request.Tool, reply)
	case reply.Status == tools.OK:
		w.Header().Set(receiptHeader, reply.Receipt)
	default:
		panic(http.ErrAbortHandler) // a file that was cut short must not look whole
	}
}

var httpStatus = map[tools.Status]int{
	tools.OK: http.StatusOK, tools.Denied: http.StatusForbidden, tools.Invalid: http.StatusBadRequest,
	tools.Limit: http.StatusInsufficientStorage, tools.Unavailable: http.StatusServiceUnavailable,
}

func (t *site) writeReply(w http.ResponseWriter, r *http.Request, who caller, tool string, reply *gate.Reply) {
	status := cmp.Or(httpStatus[reply.Status], http.StatusUnprocessableEntity)
	w.Header().Set(receiptHeader, reply.Receipt)
	if reply.RetryAfter > 0 {
		status = http.StatusTooManyRequests
		w.Header().Set("Retry-After", strconv.Itoa(int((reply.RetryAfter+time.Second-1)/time.Second)))
	}
	if !who.Grant.AllowsTool(tool) {
		t.challenge(w, r, status, "insufficient_scope", reply.Text)
		return
	}
	writeJSON(w, status, reply.Structured)
}
