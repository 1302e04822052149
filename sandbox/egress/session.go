package egress

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// Session serves one sandbox. It is safe for concurrent use, and needs no closing.
type Session struct {
	proxy   *Proxy
	judge   Judge
	secrets []Secret
	bundle  []byte
	*slots
}

// slots are a sandbox's connections, whoever judges them.
type slots struct {
	mu      sync.Mutex
	open    map[*slot]struct{}
	serving int // Serve calls, with those being refused or closed
}

// slot is a place under the connection cap.
type slot struct{ cut context.CancelFunc }

// Session starts serving a sandbox that was given Environment(secrets), whose PEM is ca.
func (p *Proxy) Session(j Judge, secrets []string, ca []byte) *Session {
	return &Session{proxy: p, judge: j, secrets: p.held(secrets), bundle: ca, slots: &slots{open: map[*slot]struct{}{}}}
}

// For is the same session, with one cap and one Cut, for connections that another judge decides on.
func (s *Session) For(j Judge) *Session {
	judged := *s
	judged.judge = j
	return &judged
}

// Serve speaks HTTP, CONNECT or SOCKS5 on conn until it ends, and closes it.
// If conn has no CloseWrite method, its Close must be a half close.
func (s *Session) Serve(conn net.Conn) {
	defer conn.Close()
	// Past the cap a client is told so. Far past it, even that costs too much.
	defer s.addServing(-1)
	if s.addServing(1) > 2*s.proxy.opts.MaxConnections+defaultConnections {
		s.judge.Refuse(Target{}, s.capError().Error())
		return
	}
	defer linger(conn)

	ctx, cancel := context.WithCancel(context.Background())
	c := &client{Conn: conn, ctx: ctx, cancel: cancel}
	woken := make(chan struct{})
	context.AfterFunc(ctx, func() { c.Close(); close(woken) })
	defer func() { cancel(); <-woken }()

	release, full := s.take(cancel)
	defer release()
	v := &connection{Session: s, ctx: ctx, hangUp: cancel, full: full}
	in := &stream{Conn: c}
	_ = in.SetReadDeadline(time.Now().Add(handshakeTimeout))
	first, err := in.peek(1)
	switch {
	case err != nil:
	case first[0] == socksVersion:
		v.serveSOCKS(in)
	case isMethod(string(first[:1])):
		v.serveHTTP(in, nil, nil)
	default:
		writeError(in, s.refuse(Target{}, fmt.Errorf("the proxy speaks HTTP and SOCKS5 only: use %s", proxyURL)))
	}
}

// Cut ends all open connections and fetches. Later ones are served as before.
func (s *Session) Cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for held := range s.open {
		held.cut()
	}
	clear(s.open)
}

// Open counts the open connections and fetches.
func (s *Session) Open() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.open)
}

func (s *Session) addServing(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.serving += n
	return s.serving
}

// take claims a slot. release may be called even when there was none.
func (s *Session) take(cut context.CancelFunc) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.open) >= s.proxy.opts.MaxConnections {
		return func() {}, s.capError()
	}
	held := &slot{cut}
	s.open[held] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, held)
	}, nil
}

func (s *Session) capError() error {
	return fmt.Errorf(
		"this sandbox already has %d connections open (network.max_connections): close some first",
		s.proxy.opts.MaxConnections,
	)
}

// refuse turns a target away before Admit, and returns what to tell the client.
func (s *Session) refuse(t Target, why error) error {
	s.judge.Refuse(t, why.Error())
	return t.explain(refusal{why})
}

func (s *Session) admit(ctx context.Context, t Target) (*meter, error) {
	permit, err := s.judge.Admit(ctx, t)
	if err != nil {
		return nil, t.explain(refusal{err})
	}
	return &meter{permit: permit, transfer: Transfer{Target: t}}, nil
}

// terminates reports whether t is the host of one of the sandbox's secrets.
func (s *Session) terminates(t Target) bool {
	return slices.ContainsFunc(s.secrets, func(x Secret) bool { return hostname.Matches(x.Hosts, t.Host, t.Port) })
}

// connection is one from the sandbox.
type connection struct {
	*Session
	ctx    context.Context
	hangUp context.CancelFunc
	full   error // set when it is over the cap, and served only to be told so
}
