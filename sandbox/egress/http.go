package egress

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// origin is where all the requests inside a tunnel must go.
type origin struct {
	scheme string
	Target
}

// serveHTTP serves requests on conn until it ends. Outside a tunnel bound is
// nil. spare is a connection to bound that has already been made, or nil.
func (v *connection) serveHTTP(conn net.Conn, bound *origin, spare *remote) {
	out := v.newOutlet(spare)
	defer out.close()
	closed := make(chan struct{})
	server := &http.Server{
		Handler:                      &handler{v, bound, out},
		BaseContext:                  func(net.Listener) context.Context { return v.ctx },
		MaxHeaderBytes:               maxHeaderBytes,
		ReadHeaderTimeout:            handshakeTimeout,
		IdleTimeout:                  idleTimeout,
		DisableGeneralOptionsHandler: true,
		ErrorLog:                     log.New(io.Discard, "", 0),
	}
	served := &servedConn{stream{Conn: conn}, sync.OnceFunc(func() { close(closed) })}
	_ = server.Serve(&oneListener{served: served, addr: conn.LocalAddr(), closed: closed})
}

// servedConn tells when an http.Server, or whoever hijacked from it, is done.
type servedConn struct {
	stream
	done func()
}

func (c *servedConn) Close() error {
	defer c.done()
	return c.Conn.Close()
}

// oneListener yields one connection, and fails once that is closed.
type oneListener struct {
	served net.Conn
	addr   net.Addr
	closed chan struct{}
}

func (l *oneListener) Accept() (net.Conn, error) {
	if conn := l.served; conn != nil {
		l.served = nil
		return conn, nil
	}
	<-l.closed
	return nil, net.ErrClosed
}

func (l *oneListener) Close() error   { return nil }
func (l *oneListener) Addr() net.Addr { return l.addr }

type handler struct {
	*connection
	bound *origin
	out   *outlet
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect && h.bound == nil {
		h.connect(w, r)
		return
	}
	to, err := h.route(r)
	if err != nil {
		w.Header().Set("Connection", "close")
		http.Error(w, h.refuse(to.Target, err).Error(), http.StatusForbidden)
		return
	}
	h.forward(w, r, to)
}

func (h *handler) route(r *http.Request) (to origin, err error) {
	switch {
	case h.bound != nil:
		to, err = *h.bound, h.bound.checkHost(r.Host)
	case r.URL.Host == "":
		err = errors.New("this is a proxy: send an absolute URL, or CONNECT")
	default:
		to.scheme = r.URL.Scheme
		to.Target, err = targetOf(r.URL)
	}
	if err == nil {
		to.Target, err = to.withRequest(r.Method, r.URL)
	}
	if err == nil {
		err = h.full
	}
	return to, err
}

func (h *handler) connect(w http.ResponseWriter, r *http.Request) {
	var opened *tunnel
	t, err := parseAuthority(r.RequestURI, 0)
	if err != nil {
		err = h.refuse(t, err)
	} else {
		opened, err = h.openTunnel(r.Context(), t)
	}
	in, done := hijack(w)
	defer done()
	if err != nil {
		writeError(in, err)
		return
	}
	io.WriteString(in, "HTTP/1.1 200 Connection established\r\n\r\n")
	opened.serve(in)
}

// hijack takes a connection from its server, which waits until done is called.
func hijack(w http.ResponseWriter) (in *stream, done func()) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		panic(err) // an HTTP/1 connection can always be taken once
	}
	served := conn.(*servedConn)
	head, _ := buffered.Peek(buffered.Reader.Buffered())
	return &stream{Conn: served.Conn, head: head}, served.done
}

func (h *handler) forward(w http.ResponseWriter, r *http.Request, to origin) {
	body := &upload{body: r.Body}
	body.whole.Store(r.ContentLength == 0)
	reply, err := h.out.send(
		r.Context(),
		request{origin: to, url: r.URL, header: r.Header, body: body, length: r.ContentLength, fill: true},
	)
	// Left alone, the server would consume an upload that is still on its way out.
	control := http.NewResponseController(w)
	if !body.whole.Load() {
		_ = control.EnableFullDuplex()
		w.Header().Set("Connection", "close")
	}
	if err != nil {
		http.Error(w, err.Error(), statusOf(err))
		return
	}
	if reply.StatusCode == http.StatusSwitchingProtocols {
		h.upgrade(w, reply)
		return
	}
	defer context.AfterFunc(r.Context(), h.hangUp)() // frees a write to a client that has left
	w.Header()["Content-Type"] = nil                 // guess none
	maps.Copy(w.Header(), reply.Header)
	w.WriteHeader(reply.StatusCode)
	if reply.ContentLength < 0 {
		_ = control.Flush() // an event stream may start with a long wait
	}
	if reply.finish(reply.copyTo(flushing{w, control})) != nil {
		h.hangUp() // so that a cut body doesn't end like a whole one
		return
	}
	for name, values := range reply.Trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
}

func (h *handler) upgrade(w http.ResponseWriter, reply *reply) {
	in, done := hijack(w)
	defer done()
	_ = in.SetDeadline(time.Time{})
	head := bufio.NewWriter(in)
	io.WriteString(head, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n")
	_ = reply.Header.Write(head)
	io.WriteString(head, "\r\n")
	err := head.Flush()
	if socket, ok := reply.Body.(io.ReadWriteCloser); ok && err == nil {
		err = relay(h.ctx, in, socket, reply.meter, nil)
	}
	_ = reply.finish(err)
}

// upload is a request's body, which the transport reads on its own goroutine.
type upload struct {
	body  io.Reader
	whole atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	if u.whole.Load() {
		return 0, io.EOF // by now the server may have closed it
	}
	n, err := u.body.Read(p)
	u.whole.Store(err == io.EOF)
	return n, err
}

type flushing struct {
	io.Writer
	control *http.ResponseController
}

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.Writer.Write(p)
	if err == nil {
		err = f.control.Flush()
	}
	return n, err
}

func statusOf(err error) int {
	if errors.Is(err, ErrRefused) {
		return http.StatusForbidden
	}
	return http.StatusBadGateway
}

// writeError puts the cause in the status line too: of a failed CONNECT, most
// clients show no more than that.
func writeError(w io.Writer, err error) {
	text := err.Error() + "\n"
	fmt.Fprintf(
		w,
		"HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		statusOf(err),
		printable(err.Error(), 600),
		len(text),
		text,
	)
}
