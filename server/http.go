package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	mcpserver "github.com/mark3labs/mcp-go/server"
	"golang.org/x/net/netutil"
)

const (
	maxConnections = 8192
	// stallTimeout is how long a client may send or take nothing in the middle of a request.
	stallTimeout = 5 * time.Second
)

// site is the server on one listener.
type site struct {
	*Server
	url      string // as clients know it
	loopback bool
	modern   *mcpserver.StreamableHTTPServer
	draining atomic.Bool
	stopping context.Context // ends streams that would otherwise never end
	streams  sync.Map        // the *stream of each SSE client, by id
	loads    loads
}

// ServeRemote serves remote callers until ctx is cancelled, and then lets their calls finish for a while.
func (s *Server) ServeRemote(ctx context.Context, listener net.Listener, certificate *tls.Certificate) error {
	calls, cancelCalls := context.WithCancel(context.WithoutCancel(ctx))
	defer cancelCalls()
	s.peers = newPeers(certificate)
	t := &site{
		Server:   s,
		stopping: ctx,
		url: strings.TrimSuffix(
			strings.TrimSuffix(cmp.Or(s.config.URL, s.peers.scheme+"://"+listener.Addr().String()), "/"),
			"/mcp",
		),
		loopback: listener.Addr().(*net.TCPAddr).IP.IsLoopback(),
		modern: mcpserver.NewStreamableHTTPServer(
			s.protocol,
			mcpserver.WithStateLess(true),
			mcpserver.WithDisableLocalhostProtection(true),
			mcpserver.WithMaxRequestBodyBytes(int64(s.config.MaxBody)),
		),
	}
	web := &http.Server{
		Handler: t.routes(), ReadHeaderTimeout: stallTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		BaseContext: func(net.Listener) context.Context { return calls }, ErrorLog: log.New(s.gate.Log, "", 0),
	}
	listener = netutil.LimitListener(listener, maxConnections)
	if certificate != nil {
		listener = tls.NewListener(
			listener,
			&tls.Config{Certificates: []tls.Certificate{*certificate}, MinVersion: tls.VersionTLS12},
		)
	}
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	t.draining.Store(true)
	s.gate.Log.Info().Msg("draining")
	drain, cancel := context.WithTimeout(calls, s.config.Drain.D())
	defer cancel()
	if web.Shutdown(drain) != nil {
		// Cancelled calls still get their outcome and their reply.
		cancelCalls()
		last, cancel := context.WithTimeout(context.Background(), 4*time.Second)
		defer cancel()
		if web.Shutdown(last) != nil {
			return web.Close()
		}
	}
	return nil
}

const metadataPath = "/.well-known/oauth-protected-resource"

func (t *site) routes() http.Handler {
	guarded := http.NewServeMux()
	guarded.Handle("/mcp", t.authenticated("http", t.streamable))
	guarded.Handle("GET /sse", t.authenticated("sse", t.openStream))
	guarded.Handle("POST /message", t.authenticated("sse", t.postToStream))
	guarded.Handle("PUT /files/{path...}", t.authenticated("http", t.upload))
	guarded.Handle("GET /files/{path...}", t.authenticated("http", t.download))
	if t.gate.State.Store.Shared() {
		guarded.Handle("POST "+replicaPath, t.authenticated("replica", t.fromReplica))
	}
	guarded.HandleFunc("GET "+metadataPath, t.metadata)
	guarded.HandleFunc("GET "+metadataPath+"/{resource...}", t.metadata)
	all := http.NewServeMux()
	all.Handle("/", t.sameSite(guarded))
	all.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { w.Write([]byte("ok\n")) })
	all.HandleFunc("GET /readyz", t.ready)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		if r.ContentLength != 0 {
			// A refusal must not wait for a body that never comes.
			_ = control.SetReadDeadline(time.Now().Add(stallTimeout))
		}
		// Connections are limited, so only a good token keeps one open.
		w.Header().Set("Connection", "close")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		all.ServeHTTP(&deadlineWriter{w, control}, r)
	})
}

func (t *site) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
	defer cancel()
	_, err := t.gate.Workspaces.Describe(ctx)
	if t.draining.Load() || errors.Join(err, t.gate.State.Store.Ping(ctx)) != nil {
		http.Error(w, "not ready", http.StatusServiceUnavailable)
		return
	}
	w.Write([]byte("ready\n"))
}

// deadlineWriter gives up on a client that stops reading.
type deadlineWriter struct {
	http.ResponseWriter
	control *http.ResponseController
}

func (w *deadlineWriter) Write(p []byte) (int, error) {
	_ = w.control.SetWriteDeadline(time.Now().Add(6 * stallTimeout))
	return w.ResponseWriter.Write(p)
}

func (w *deadlineWriter) Flush()                      { _ = w.control.Flush() }
func (w *deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
}

func refuse(w http.ResponseWriter, status int, code, description string) {
	writeJSON(w, status, map[string]string{"error": code, "error_description": description})
}
