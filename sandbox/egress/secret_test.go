package egress

import (
	"bytes"
	"compress/gzip"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/sanitize"
)

var (
	placeholder = Placeholder("TOKEN")
	maskSecrets = must(sanitize.New(sanitize.Options{Secrets: map[string]string{"TOKEN": secretValue}})).MaskSecrets
	stars       = strings.Repeat("*", len(secretValue))
)

func TestASecretIsFilledInOnlyWhereItBelongs(t *testing.T) {
	other := Secret{Name: "OTHER", Value: "not-this-sandbox's", Hosts: []string{"api.test"}}
	r := newRig(t, Options{Secrets: []Secret{token, other}}, "*")
	seen := make(chan string, 1)
	r.web(func(_ http.ResponseWriter, q *http.Request) {
		seen <- q.Header.Get("Authorization") + q.Header.Get("X-Key") + q.Header.Get("X-Other") + q.URL.RawQuery
	})
	for _, c := range []struct{ link, header, value, want string }{
		{"https://api.test", "Authorization", "Bearer " + placeholder, "Bearer " + secretValue},
		{"https://api.test", "X-Key", placeholder, secretValue},
		{"https://api.test", "Authorization", basic(url.UserPassword("me", placeholder)), basic(url.UserPassword("me", secretValue))},
		{"https://api.test", "Authorization", Placeholder("OTHER"), Placeholder("OTHER")},
		{"https://api.test?" + placeholder, "X-Other", placeholder, placeholder + placeholder},
		{"http://api.test", "X-Key", placeholder, placeholder},
		{"https://a.test", "X-Key", placeholder, placeholder},
	} {
		client := r.client("http")
		got, _ := get(client, c.link, c.header, c.value)
		is(t, got, "200 ")
		is(t, <-seen, c.want)
		client.CloseIdleConnections()
		done := r.settle()
		is(t, slices.Equal(done[len(done)-1].Secrets, []string{"TOKEN"}), !strings.Contains(c.want, "glovebox"))
	}
	is(t, strings.Contains(fmt.Sprint(r.env, r.settle()), secretValue), false)
}

func TestASecretNeedsVerifiedTLS(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}, ExtraCAs: must(newAuthority([]string{"test"}, time.Now())).pem}, "*")
	r.web(func(http.ResponseWriter, *http.Request) { t.Error("the request arrived") })
	got, _ := get(r.client("http"), "https://api.test", "X-Key", placeholder)
	has(t, got, "502 ", "certificate", "extra_cas")
	is(t, len(r.settle()[0].Secrets), 0)
}

func TestAnEchoedSecretIsMasked(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "*")
	r.web(func(w http.ResponseWriter, q *http.Request) {
		value := q.Header.Get("Authorization")
		switch q.URL.Path {
		case "/everywhere":
			w.Header().Set("X-Echo", value)
			w.Header().Set("X-"+secretValue, "in a name")
			w.WriteHeader(http.StatusEarlyHints)
			for _, b := range []byte(value) {
				w.Write([]byte{b})
				_ = http.NewResponseController(w).Flush()
			}
			w.Header().Set(http.TrailerPrefix+"X-Late", value)
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			zip := gzip.NewWriter(w)
			io.WriteString(zip, q.Header.Get("Accept-Encoding")+" "+value)
			zip.Close()
		case "/br":
			w.Header().Set("Content-Encoding", "br")
			io.WriteString(w, value)
		case "/range":
			http.ServeContent(w, q, "", time.Time{}, strings.NewReader(secretValue))
		case "/short":
			w.Header().Set("Content-Length", "99")
			io.WriteString(w, "a\n"+secretValue[:10])
		case "/garbage":
			conn, _, _ := http.NewResponseController(w).Hijack()
			io.WriteString(conn, secretValue+"\r\n\r\n")
			conn.Close()
		}
	})
	client := r.client("http")
	credential := strings.TrimRight(basic(url.UserPassword("abc", secretValue)), "=")
	for value, want := range map[string]string{
		"Bearer " + placeholder:                     "Bearer " + stars,
		basic(url.UserPassword("abc", placeholder)): "Basic " + strings.Repeat("*", len(credential)-len("Basic ")),
	} {
		got, response := get(client, "https://api.test/everywhere", "Authorization", value)
		is(t, got, "200 "+want)
		is(t, response.Header.Get("X-Echo"), want)
		is(t, response.Trailer.Get("X-Late"), want)
		is(t, response.Header.Get("X-"+secretValue), "")
	}
	for path, want := range map[string]string{
		"https://api.test/gzip":    "200 identity " + stars,
		"https://api.test/range":   "200 " + stars,
		"http://api.test/range":    "200 " + stars,
		"https://a.test/range":     "206 " + secretValue[:4], // what the guard prevents
		"https://api.test/short":   "cut: a\n",
		"https://api.test/garbage": "502 Glovebox could not reach api.test:443: " + errUnreadable.Error() + "\n",
	} {
		got, _ := get(client, path, "Authorization", placeholder, "Accept-Encoding", "br, gzip", "Range", "bytes=0-3")
		is(t, got, want)
	}
	got, _ := get(client, "https://api.test/br", "Authorization", placeholder)
	has(t, got, "403 ", "Content-Encoding")
}

// writes records each write apart.
type writes []string

func (w *writes) Write(p []byte) (int, error) { *w = append(*w, string(p)); return len(p), nil }

func TestPausesDoNotTellHowASecretStarts(t *testing.T) {
	for _, guess := range []string{secretValue[:5], base64.StdEncoding.EncodeToString([]byte(secretValue))[:10], "wrong"} {
		for _, want := range []string{"line\n|echo " + guess, guess + "\n|rest"} {
			var got writes
			must(
				0,
				(&masking{[]string{secretValue}, maskSecrets}).copy(&got, strings.NewReader(strings.ReplaceAll(want, "|", ""))),
			)
			is(t, strings.Join(got, "|"), want)
		}
	}
}

func TestEncodedFormsGoThroughMask(t *testing.T) {
	encoded := fmt.Sprintf("%x", secretValue)
	r := newRig(t, Options{Secrets: []Secret{token}, Mask: maskSecrets}, "*")
	r.web(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Hex", encoded)
		io.WriteString(w, encoded+" "+encoded[:6])
	})
	got, response := get(r.client("http"), "https://api.test")
	is(t, got, "200 "+stars+stars+" "+encoded[:6])
	is(t, response.Header.Get("X-Hex"), stars+stars)
}

func TestTheCAIsConstrainedAndRotates(t *testing.T) {
	p := must(New(Options{Secrets: []Secret{{Name: "A", Value: "v", Hosts: []string{"api.test", "*.b.test:8443"}}}}))
	now := time.Now()
	p.signers.now = func() time.Time { return now }
	env, ca := p.Environment(nil)
	is(t, len(ca) == 0 && !strings.Contains(fmt.Sprint(env), bundlePath), true)
	env, ca = p.Environment([]string{"A", "UNKNOWN"})
	has(t, fmt.Sprint(env), "A="+Placeholder("A"), "SSL_CERT_FILE="+bundlePath, "https_proxy="+proxyURL)

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	for host, valid := range map[string]bool{"api.test": true, "x.b.test": true, "other.test": false, "203.0.113.7": false, "2001:db8::1": false} {
		leaf := must(x509.ParseCertificate(must(p.signers.trustedBy(ca).leaf(host)).Certificate[0]))
		if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host}); (err == nil) != valid {
			t.Errorf("%s: %v", host, err)
		}
	}
	for _, c := range []struct {
		after         time.Duration
		same, trusted bool
	}{{23 * time.Hour, true, true}, {2 * time.Hour, false, true}, {7 * 24 * time.Hour, false, false}} {
		now = now.Add(c.after)
		_, next := p.Environment([]string{"A"})
		is(t, bytes.Equal(next, ca), c.same)
		is(t, p.signers.trustedBy(ca) != nil, c.trusted)
	}
}

func TestAnUnknownCAFailsClosed(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "*")
	r.proxy.signers.all = nil
	has(t, answer(r.connect("api.test:443")), "403 ", "reset_sandbox")
	is(t, r.log(&r.dialled), "")
}

func TestNewChecksItsOptions(t *testing.T) {
	secret := func(name, value string, hosts ...string) Options {
		return Options{Secrets: []Secret{{Name: name, Value: value, Hosts: hosts}}}
	}
	for cause, o := range map[string]Options{
		"environment variable": secret("A=B", "hunter2", "a.test"),
		"choose another":       secret("HTTPS_PROXY", "hunter2", "a.test"),
		"empty":                secret("A", "", "a.test"),
		"line break":           secret("A", "hunter2\n", "a.test"),
		"no hosts":             secret("A", "hunter2"),
		"any host":             secret("A", "hunter2", "*:443"),
		"twice":                {Secrets: []Secret{token, token}},
		"allow_private":        {AllowPrivate: []string{"a..test"}},
		"upstream_proxy":       {Upstream: must(url.Parse("socks5://me:hunter2@a.test:1080"))},
		"extra_cas":            {ExtraCAs: []byte("hunter2")},
		"max_connections":      {MaxConnections: -1},
	} {
		if _, err := New(o); err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", cause, err)
		}
	}
	key := "-----BEGIN PRIVATE" + " KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
	_, ca := must(New(Options{ExtraCAs: append([]byte(key), mockCA.pem...)})).Environment(nil)
	is(t, string(ca), string(mockCA.pem))
}
