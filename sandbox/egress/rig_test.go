package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

const secretValue = "s3cret-Value+4711"

var (
	errUnlisted = errors.New("not allowed: ask with request_access")
	errBudget   = errors.New("the budget is spent")
	// outside stands for the internet. The rig's dialer leads it to loopback mocks.
	outside = netip.MustParseAddr("203.0.113.7")
	mockCA  = must(newAuthority([]string{"test", outside.String()}, time.Now()))
	token   = Secret{Name: "TOKEN", Value: secretValue, Hosts: []string{"api.test"}, Headers: []string{"authorization", "x-key"}}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// rig is a Session behind a relay like the guest's, with a Judge, a resolver
// and a dialer that record. It connects to nothing but its own mocks.
type rig struct {
	*Session
	t       testing.TB
	address string // of the relay
	env     []string

	mu       sync.Mutex
	allow    []string
	budget   int64
	names    map[string][]netip.Addr // others resolve to outside
	mocks    map[uint16]string
	admitted []Target
	refusals []string
	done     []Transfer
	spent    int64
	resolved []string
	dialled  []string
}

func newRig(t testing.TB, o Options, allow ...string) *rig {
	r := &rig{t: t, allow: allow, budget: 1 << 50, names: map[string][]netip.Addr{}, mocks: map[uint16]string{}}
	o.Resolve, o.Dial = r.resolve, r.dial
	if o.ExtraCAs == nil {
		o.ExtraCAs = mockCA.pem
	}
	p := must(New(o))
	env, ca := p.Environment([]string{"TOKEN"})
	r.Session, r.env = p.Session(r, []string{"TOKEN"}, ca), env

	config := yamux.DefaultConfig()
	config.LogOutput, config.MaxStreamWindowSize = io.Discard, 1<<20
	near, far := net.Pipe()
	guest, host := must(yamux.Client(near, config)), must(yamux.Server(far, config))
	go func() {
		for conn, err := host.Accept(); err == nil; conn, err = host.Accept() {
			go r.Serve(conn)
		}
	}()
	r.address = listen(t, func(conn net.Conn) {
		if up, err := guest.Open(); err == nil {
			splice(conn, up)
		}
	})
	t.Cleanup(func() {
		r.Cut()
		r.settle()
		guest.Close()
		host.Close()
	})
	return r
}

func splice(a, b net.Conn) {
	var group sync.WaitGroup
	group.Go(func() { _ = pump(a, b); _ = closeWrite(a) })
	group.Go(func() { _ = pump(b, a); _ = closeWrite(b) })
	group.Wait()
	b.Close()
}

func listen(t testing.TB, serve func(net.Conn)) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() { defer conn.Close(); serve(conn) }()
		}
	}()
	return l.Addr().String()
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) Admit(_ context.Context, t Target) (Permit, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !hostname.Matches(r.allow, t.Host, t.Port) {
		return nil, errUnlisted
	}
	r.admitted = append(r.admitted, t)
	return r, nil
}

func (r *rig) Refuse(_ Target, why string) { r.locked(func() { r.refusals = append(r.refusals, why) }) }
func (r *rig) Done(t Transfer)             { r.locked(func() { r.done = append(r.done, t) }) }

func (r *rig) Spend(n int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spent += n; r.spent > r.budget {
		return errBudget
	}
	return nil
}

func (r *rig) resolve(_ context.Context, host string) ([]netip.Addr, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resolved = append(r.resolved, host)
	if addresses, ok := r.names[host]; ok {
		return addresses, nil
	}
	return []netip.Addr{outside}, nil
}

func (r *rig) dial(_ context.Context, address netip.AddrPort) (net.Conn, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dialled = append(r.dialled, address.String())
	if mock := r.mocks[address.Port()]; mock != "" && address.Addr() == outside {
		return net.Dial("tcp", mock)
	}
	return nil, errors.New("no mock there")
}

func (r *rig) resolves(name string, addresses ...string) {
	r.locked(func() {
		r.names[name] = nil
		for _, a := range addresses {
			r.names[name] = append(r.names[name], netip.MustParseAddr(a))
		}
	})
}

// mock serves a port of the outside.
func (r *rig) mock(port uint16, serve func(net.Conn)) {
	r.locked(func() { r.mocks[port] = listen(r.t, serve) })
}

// web serves ports 80 and 443 of the outside.
func (r *rig) web(h http.HandlerFunc) {
	for _, port := range []uint16{80, 443} {
		s := httptest.NewUnstartedServer(h)
		s.Config.ErrorLog = log.New(io.Discard, "", 0)
		if port == 443 {
			s.Listener = tls.NewListener(
				s.Listener,
				&tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
					if hello.ServerName == "" {
						return mockCA.leaf(outside.String())
					}
					return mockCA.leaf(hello.ServerName)
				}},
			)
		}
		s.Start()
		r.t.Cleanup(func() { s.CloseClientConnections(); s.Close() })
		r.locked(func() { r.mocks[port] = s.Listener.Addr().String() })
	}
}

func (r *rig) until(what string, ready func() bool) {
	r.t.Helper()
	for end, ok := time.Now().Add(20*time.Second), false; ; time.Sleep(time.Millisecond) {
		r.locked(func() { ok = ready() })
		if ok {
			return
		}
		if time.Now().After(end) {
			r.t.Fatalf("still waiting for %s", what)
		}
	}
}

// settle waits until each permit has ended, and checks that all bytes were spent.
func (r *rig) settle() (done []Transfer) {
	r.t.Helper()
	var unspent int64
	r.until("one Done for each Admit", func() bool {
		done, unspent = slices.Clone(r.done), -r.spent
		return len(r.done) == len(r.admitted)
	})
	for _, t := range done {
		unspent += t.Sent + t.Received
	}
	if unspent != 0 {
		r.t.Errorf("%d bytes were recorded and not spent", unspent)
	}
	return done
}

// log joins one of the rig's lists.
func (r *rig) log(list *[]string) (text string) {
	r.locked(func() { text = strings.Join(*list, " ") })
	return text
}

// trust is what a program in the sandbox would trust.
func (r *rig) trust(serverName string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(r.bundle)
	return &tls.Config{RootCAs: roots, ServerName: serverName}
}

func (r *rig) client(scheme string) *http.Client {
	transport := &http.Transport{
		Proxy:              http.ProxyURL(&url.URL{Scheme: scheme, Host: r.address}),
		TLSClientConfig:    r.trust(""),
		DisableCompression: true,
	}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 20 * time.Second}
}

// get takes headers as names and values, and returns the status and body, or the error.
func get(c *http.Client, link string, headers ...string) (string, *http.Response) {
	request := must(http.NewRequest(http.MethodGet, link, nil))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := c.Do(request)
	if err != nil {
		return "error: " + err.Error(), nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return fmt.Sprintf("cut: %s", body), response
	}
	return fmt.Sprintf("%d %s", response.StatusCode, body), response
}

// send opens a connection to the proxy and writes text.
func (r *rig) send(text string) *stream {
	conn := must(net.Dial("tcp", r.address))
	r.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	io.WriteString(conn, text)
	return &stream{Conn: conn}
}

func (r *rig) connect(authority string) *stream {
	return r.send("CONNECT " + authority + " HTTP/1.1\r\nHost: x\r\n\r\n")
}

func (r *rig) tunnel(authority string) *stream {
	r.t.Helper()
	conn := r.connect(authority)
	expect(r.t, conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	return conn
}

func expect(t testing.TB, conn io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); string(got) != want {
		t.Fatalf("read %q (%v), want %q", got[:n], err, want)
	}
}

// answer reads one response, as its status and body.
func answer(conn io.Reader) string {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return "error: " + err.Error()
	}
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, body)
}

func has(t testing.TB, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("got %.600q, want %q in it", got, want)
		}
	}
}

func is[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func hello(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s %s%s%s", r.Method, r.Host, r.RequestURI, body)
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }
