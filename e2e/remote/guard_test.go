package remote

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestChallengesOriginsAndHosts(t *testing.T) {
	t.Parallel()
	h, site := serve(t, testkit.Raced, "http: {origins: [https://app.example.test], hosts: [box.example.test]}")
	good, revoked := h.Mint("ann"), h.Mint("ann")
	h.Must("token", "revoke", revoked)
	elsewhere := h.Must("token", "mint", "--tool", "*", "--config", h.Write("other.yaml", "tokens: {audience: other}"))
	toolless := h.Must("token", "mint")
	for _, route := range []string{"POST /mcp", "GET /mcp", "GET /sse", "POST /message", "PUT /files/a", "GET /files/a"} {
		method, path, _ := strings.Cut(route, " ")
		if a := send(
			t,
			method,
			site.URL+path+"?access_token="+good,
			"",
			"",
		).is(401, `Bearer resource_metadata="`+site.URL); strings.Contains(a.Header.Get("WWW-Authenticate"), "error=") ||
			!a.Close {
			t.Errorf("%s with no token must name no error, and lose its connection: %v", route, a.Header)
		}
		for _, bad := range []string{"nonsense", good[:len(good)-4], revoked, elsewhere} {
			send(t, method, site.URL+path, bad, "").is(401, `error="invalid_token"`)
		}
		send(t, method, site.URL+path, toolless, "").is(403, `error="insufficient_scope"`)
		for _, origin := range []string{"https://evil.example.test", "null", "https://app.example.test.evil.test"} {
			send(t, method, site.URL+path, good, "", "Origin", origin).is(403, "http.origins")
		}
		send(
			t,
			method,
			site.URL+path,
			good,
			"",
			"Host",
			"evil.example.test",
			"Origin",
			"http://evil.example.test",
		).is(403, "http.hosts")
	}
	url, metadata := site.URL+"/mcp", site.URL+"/.well-known/oauth-protected-resource"
	if send(
		t,
		"POST",
		url,
		good,
		ping,
		"Origin",
		"https://app.example.test",
	).is(200, "Access-Control-Allow-Origin:[https://app.example.test]").
		Close {
		t.Error("a good token lost its connection")
	}
	send(t, "OPTIONS", url, "", "", "Origin", "https://app.example.test").is(204)
	send(t, "POST", url, good, ping, "Host", "box.example.test:8443").is(200)
	send(t, "GET", metadata+"/mcp", "", "", "Host", "box.example.test").is(200, `"resource":"http://box.example.test/mcp"`)
	send(t, "GET", metadata+"/sse", "", "").is(200, `"resource":"`+site.URL+`/sse"`)
	send(t, "GET", site.URL+"/sse", "", "").is(401, metadata+"/sse")
	send(t, "GET", site.URL+"/healthz", "", "", "Host", "probe.example.test").is(200)
	send(t, "GET", site.URL+"/readyz", "", "").is(200)
	send(t, "GET", site.URL+"/metrics", good, "").is(404)

	for _, version := range []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"} {
		send(t, "POST", url, good, strings.Replace(initialize, "2025-11-25", version, 1)).is(200, `"protocolVersion":"`+version)
	}
	send(t, "POST", url, good, ping, "Mcp-Protocol-Version", "1999-01-01").is(400)
	send(t, "POST", url, good, ping, "Content-Type", "text/plain").is(415)
	send(t, "POST", url, good, "["+ping+"]").is(400, "one JSON-RPC message")
	send(t, "POST", url, good, `{"jsonrpc":"2.0","id":1,"method":"tasks/list"}`).is(200, "-32601")
	for _, arguments := range []string{`{"code":"1","code":"2"}`, `{"code":"1","Code":"2"}`} {
		send(
			t,
			"POST",
			url,
			good,
			`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"run_code","arguments":`+arguments+`}}`,
		).is(200, `"status":"invalid"`)
	}
	if strings.Contains(site.Log.String(), good) {
		t.Error("the log holds a token")
	}
}

func TestBadTokensAreCountedNotKept(t *testing.T) {
	t.Parallel()
	h, site := serve(t, testkit.Native, "")
	const flood = 500
	for range flood {
		send(t, "POST", site.URL+"/mcp", rand.Text(), ping).is(401)
	}
	testkit.Check(t, site.Server.Process.Signal(syscall.SIGTERM))
	testkit.Check(t, site.Wait())
	written, counted := len(h.Records("decision")), 0
	for _, record := range h.Records("refusals") {
		counted += int(record.Count)
	}
	if written > flood/4 || written+counted != flood {
		t.Fatalf("of %d refusals, %d were written and %d counted", flood, written, counted)
	}
}

func TestHostileRequests(t *testing.T) {
	t.Parallel()
	h, site := serve(t, testkit.Native, "")
	token := h.QuickMint("ann", time.Hour)
	send(t, "POST", site.URL+"/mcp", token, ping).is(200)
	silent, err := site.Dial(token)
	testkit.Check(t, err)
	defer silent.Close()
	io.WriteString(silent, "POST /mcp HTTP/1.1\r\nHost: local")
	before := testkit.Kilobytes(site.Server.Process.Pid, "VmHWM")
	for _, hostile := range testkit.HostileRequests() {
		site.Refuses(token, hostile)
	}
	if grown := testkit.Kilobytes(site.Server.Process.Pid, "VmHWM") - before; grown > 60<<10 {
		t.Errorf("the server's peak memory grew by %.0f KiB", grown)
	}
	if _, err := io.ReadAll(silent); err != nil {
		t.Errorf("a client that stalled in its headers was not dropped: %v", err)
	}
	send(t, "POST", site.URL+"/mcp", token, ping).is(200)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testkit.Check(t, err)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	site := h.ServeHTTP(
		"--tls-cert",
		h.Write("cert.pem", string(certificate)),
		"--tls-key",
		h.Write("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))),
	)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	secure := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	testkit.Connect(t, &mcp.StreamableClientTransport{Endpoint: strings.Replace(site.URL, "http", "https", 1) + "/mcp",
		HTTPClient: &http.Client{Transport: bearerOver{secure, h.Mint("ann")}}}, nil).Shell("echo private").Prints("private")
	if plain := send(t, "GET", site.URL+"/healthz", "", ""); plain.err == nil && plain.StatusCode == 200 {
		t.Error("the TLS listener answered plain HTTP")
	}
	if refused := h.CLI("serve", "--http", "0.0.0.0:0"); refused.Code != 2 || !strings.Contains(refused.Stderr, "--plain-http") {
		t.Errorf("plain HTTP off loopback: %+v", refused)
	}
}

type bearerOver struct {
	*http.Transport
	token string
}

func (b bearerOver) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+b.token)
	return b.Transport.RoundTrip(r)
}
