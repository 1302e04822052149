package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"time"

	"github.com/glovebox-mcp/glovebox/gate"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// A call for a sandbox that another replica holds goes there with the caller's own token, and takes that
// replica's whole gate. So the route gives nobody more than /mcp does.
const (
	replicaPath = "/replica/call"
	// replicaHeader names the replica that is meant, whose address may have passed to another since.
	replicaHeader = "Glovebox-Replica"
)

// replicaLine is one line of a forwarded call's answer: progress, and at last the reply.
type replicaLine struct {
	Progress string      `json:",omitempty"`
	Reply    *gate.Reply `json:",omitempty"`
}

type peers struct {
	scheme    string
	transport *http.Transport
}

// newPeers reaches replicas by address, so over TLS it takes this server's own certificate and no other.
func newPeers(certificate *tls.Certificate) *peers {
	p := &peers{
		scheme: "http",
		transport: &http.Transport{
			DialContext:       (&net.Dialer{Timeout: 2 * time.Second, KeepAlive: 3 * time.Second}).DialContext,
			DisableKeepAlives: true,
		},
	}
	if certificate != nil {
		p.scheme, p.transport.TLSClientConfig = "https", &tls.Config{
			InsecureSkipVerify: true,
			VerifyPeerCertificate: func(chain [][]byte, _ [][]*x509.Certificate) error {
				if len(chain) == 0 || !bytes.Equal(chain[0], certificate.Certificate[0]) {
					return errors.New("the replica has another certificate")
				}
				return nil
			},
		}
	}
	return p
}

var errUnreached = errors.New("the replica did not take the call")

func neverSent(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial" || errors.Is(err, errUnreached)
}

// dispatch has the call answered here, or by the replica that holds its sandbox. A call that may have reached
// a replica is never made again.
func (s *Server) dispatch(
	ctx context.Context,
	request gate.Request,
	forward func(*workspace.Replica) (*gate.Reply, error),
) *gate.Reply {
	for range 4 {
		reply := s.gate.Call(ctx, request)
		holder := reply.Elsewhere
		if holder == nil {
			return reply
		}
		reply, err := forward(holder)
		if err == nil {
			return reply
		} else if !neverSent(err) || ctx.Err() != nil {
			break
		}
		request.Unreachable = holder.Server
	}
	const message = "the replica that held the sandbox was lost, so the call may or may not have run; the next call takes the sandbox over"
	return &gate.Reply{
		Status:     tools.Unavailable,
		Text:       "unavailable: " + message,
		Structured: map[string]any{"status": tools.Unavailable, "message": message},
	}
}

func (p *peers) call(ctx context.Context, to *workspace.Replica, request gate.Request) (*gate.Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	post, err := http.NewRequestWithContext(ctx, http.MethodPost, p.scheme+"://"+to.Address+replicaPath, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	post.Header = http.Header{
		"Authorization": {"Bearer " + request.Token},
		"Content-Type":  {"application/json"},
		replicaHeader:   {to.Server},
	}
	response, err := p.transport.RoundTrip(post)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusMisdirectedRequest {
		return nil, errUnreached
	}
	for lines := json.NewDecoder(io.LimitReader(response.Body, 64<<20)); ; {
		var line replicaLine
		if err := lines.Decode(&line); err != nil || line.Reply != nil {
			return line.Reply, err
		}
		if request.Progress != nil && line.Progress != "" {
			request.Progress(line.Progress)
		}
	}
}

// relay passes an upload or download on as it is. It returns no reply, since the replica has answered.
func (p *peers) relay(w http.ResponseWriter, r *http.Request, to *workspace.Replica) (err error) {
	if r.Header.Get(replicaHeader) != "" {
		w.WriteHeader(http.StatusMisdirectedRequest)
		return nil
	}
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(steady(w, r, 1<<62))
	proxy := httputil.ReverseProxy{
		Transport: p.transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: p.scheme, Host: to.Address})
			r.Out.Header.Del("Origin")
			r.Out.Header.Set(replicaHeader, to.Server)
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, failure error) { err = failure },
	}
	proxy.ServeHTTP(w, r)
	return err
}

func (t *site) fromReplica(w http.ResponseWriter, r *http.Request, who caller) {
	if r.Header.Get(replicaHeader) != t.gate.Server {
		w.WriteHeader(http.StatusMisdirectedRequest)
		return
	}
	message, release, ok := t.readMessage(w, r, who)
	if !ok {
		return
	}
	defer release()
	var request gate.Request
	if tooDeep(message) || json.Unmarshal(message, &request) != nil {
		refuse(w, http.StatusBadRequest, "invalid_request", "this is not a forwarded call")
		return
	}
	lines := json.NewEncoder(w)
	request.Token, request.Transport = who.token, "replica"
	request.Progress = func(message string) {
		_ = lines.Encode(replicaLine{Progress: message})
		_ = http.NewResponseController(w).Flush()
	}
	if reply := t.gate.Call(r.Context(), request); reply.Elsewhere != nil {
		w.WriteHeader(http.StatusMisdirectedRequest)
	} else {
		_ = lines.Encode(replicaLine{Reply: reply})
	}
}
