package network

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// connect sends the proxy a CONNECT as it is written, which no client's own parsing would.
const connect = `
import socket
def connect(target):
    with socket.create_connection(("127.0.0.1", 17469)) as s:
        s.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        return s.recv(12)[9:] == b"200"
`

func TestWhatIsRefused(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, m := newMock(t, on)
		network := strings.Replace(m.Network("api.test", "open.test"), "allow: [", "allow: [inner.test:{http}, ", 1)
		h.Configure(m.Fill(network + "  askable: ['unlisted.test:{http}']\n" + secret + "policy: " + h.Write("policy.yaml", `
default: allow
rules:
  - {name: read-only, on: egress, when: 'egress.host == "api.test" && egress.method != "GET"', effect: deny}
  - {name: look, on: egress, when: 'egress.visible && egress.path == "/asks"', effect: ask}
`)))
		c := h.Serve()
		shell := func(command string) *testkit.Result { return c.Shell(m.Fill(command)) }
		c.Python(connect + m.Fill(`print([name for name in ["unlisted.test", "badopen.test", "open.test.unlisted.test", "open.test@unlisted.test", "inner.test",
			"127.0.0.1", "127.1", "2130706433", "0x7f.0.0.1", "0177.0.0.1", "[::ffff:127.0.0.1]", "localhost"] if connect(name + ":{http}")])`)).
			Prints("[]")
		c.Python(m.Fill(`socket.create_connection(("127.0.0.1", {http}), 5)`)).Is("failed")
		shell("curl -s http://inner.test:{http}").Holds("allow_private")
		shell(
			"git ls-remote ssh://git@unlisted.test/repo; curl -sp -x $HTTP_PROXY http://unlisted.test:22",
		).Is("failed").
			Holds("HTTPS")
		if count := m.Connections.Load(); count != 0 {
			t.Fatalf("%d connections got through", count)
		}
		c.Python(m.Fill(`connect("OPEN.test.:{http}")`)).Prints("True")

		shell(
			"curl -sS --connect-to unlisted.test:{https}:open.test:{https} https://unlisted.test:{https}",
		).Is("failed").
			Lacks("hello")
		shell("curl -sS --connect-to unlisted.test:{https}:open.test:{https} https://open.test:{https}").Prints("hello")
		shell(
			`curl -s -H "Host: unlisted.test" -H "Authorization: Bearer $TOKEN" https://api.test:{https}`,
		).Holds("refused").
			Lacks("hello")
		shell(
			"curl -fsSL 'http://open.test:{http}/redirect?to=http://unlisted.test:{http}/'",
		).Is("failed").
			Holds(m.Fill("unlisted.test:{http} was refused"), "request_access")
		shell(
			`curl -sL --location-trusted -H "Authorization: Bearer $TOKEN" 'https://api.test:{https}/redirect?to=https://open.test:{https}/'`,
		).Prints("hello")
		shell(`curl -s -H "Authorization: Bearer $TOKEN" http://api.test:{http}`).Is("ok")
		shell(`curl -s -X DELETE -H "Authorization: Bearer $TOKEN" https://api.test:{https}`).Holds("read-only").Lacks("hello")
		h.Recorded("egress", "the refusal", func(r *audit.Record) bool {
			return r.Effect == "deny" && r.Egress.Host == "unlisted.test" && r.Call != ""
		})

		const asks = "curl -s http://open.test:{http}/asks"
		shell(asks).Holds("needs approval").Lacks("hello")
		h.Must("approvals", "allow", strings.Fields(h.Must("approvals", "list"))[0])
		shell(asks).Prints("hello")
		shell(asks).Lacks("hello")

		c = h.ServeWith(h.Mint("reader", "--tool", "fetch_url", "--host", m.Fill("open.test:{https}")), nil)
		fetch := func(url string) *testkit.Result { return c.Call("fetch_url", "url", m.Fill(url)) }
		fetch("https://open.test:{https}/redirect?to=/").Is("ok").Holds("hello")
		fetch("https://open.test:{https}/redirect?to=https://unlisted.test:{https}/").Is("denied").Holds("unlisted.test")
		fetch("https://api.test:{https}/").Is("denied")
	})
}

func TestConnectionsAreCappedAndEndWithTheirAuthority(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, m := newMock(t, on)
		h.Configure(m.Network("open.test") + "  max_connections: 3\n")
		host := m.Fill("open.test:{https}")
		token := h.Mint("ada", "--host", host)
		c := h.ServeWith(token, nil)
		// Nothing reads these pipes, so all three downloads stall.
		c.Shell("for i in 1 2 3; do curl -s https://"+host+"/endless | sleep 600 & done; wait", "background", true).Is("running")
		m.awaitOpen(3)
		c.Python("print('x' * 10000)").Is("ok")
		c.Shell("curl -sS https://" + host).Is("failed").Holds("connections")
		c.Call("fetch_url", "url", "https://"+host).Is("ok")
		h.Must("token", "revoke", token)
		m.awaitOpen(0)

		c = h.ServeWith(h.Mint("bob", "--host", host, "--egress-bytes", "1m"), nil)
		c.Shell("curl -sS -o /dev/null https://"+host+"/endless", "timeout_seconds", 40)
		m.awaitOpen(0)
		h.Recorded("egress", "the cut", func(r *audit.Record) bool {
			return r.Caller.Subject == "bob" && r.Egress.Received > 1<<19 && r.Egress.Received < 2<<20
		})
		c.Shell("true").Is("denied").Holds("budget")
	})
}

func TestAConnectionEndsWithTheAccessThatAllowedIt(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Raced}, func(t *testing.T, on testkit.Target) {
		h, m := newMock(t, on)
		host := m.Fill("open.test:{https}")
		h.Configure(m.Network("open.test") + "  askable: ['" + host + "']")
		c := h.ServeWith(h.Mint("ada", "--askable", host), nil)
		h.Approved(c, "request_access", "hosts", []string{host}, "reason", "a download").Is("ok")
		c.Shell("curl -s -o /dev/null https://"+host+"/endless", "background", true).Is("running")
		m.awaitOpen(1)

		// The shortest access lasts a minute, so its end is brought forward in the store.
		cfg := config.Default()
		cfg.Home = h.Home
		home, err := state.Open(t.Context(), cfg, func(what string, err error) { t.Errorf("%s: %v", what, err) })
		testkit.Check(t, err)
		defer home.Close()
		testkit.Check(
			t,
			home.Store.GrantAccess(
				t.Context(),
				h.Records("decision")[0].Caller.Owner,
				store.Access{Kind: "host", Value: host, Expires: time.Now().Add(time.Second)},
			),
		)
		m.awaitOpen(0)
		h.Recorded("egress", "the cut", func(r *audit.Record) bool { return strings.Contains(r.Reason, "has expired") })
	})
}

func TestACompanysCAAndProxyAreUsedOnlyWhenConfigured(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, m := newMock(t, on)
		var relayed atomic.Int64
		upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Host != m.Fill("127.0.0.1:{https}") || r.Header.Get("Proxy-Authorization") == "" {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			relayed.Add(1)
			far, err := net.Dial("tcp", r.Host)
			if err != nil {
				return
			}
			near, _, _ := http.NewResponseController(w).Hijack()
			defer near.Close()
			io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
			go func() {
				_, _ = io.Copy(far, near)
				far.Close()
			}()
			_, _ = io.Copy(near, far)
		}))
		t.Cleanup(upstream.Close)
		const password = "made-up-proxy-password"
		url, proxy := m.Fill("https://open.test:{https}"), strings.Replace(upstream.URL, "//", "//me:"+password+"@", 1)

		h.Env = append(h.Env, "HTTPS_PROXY="+proxy)
		h.Configure(strings.Replace(m.Network("open.test"), m.CA, "", 1))
		c := h.Serve()
		c.Shell("curl -sS " + url).Is("failed").Holds("certificate")
		c.Call("fetch_url", "url", url).Holds("certificate")
		if relayed.Load() != 0 {
			t.Error("the server's own proxy setting was used")
		}

		h.Configure(m.Network("open.test") + "  upstream_proxy: " + proxy)
		c = h.Serve()
		c.Shell("curl -sS " + url).Prints("hello")
		c.Call("fetch_url", "url", url).Is("ok")
		if relayed.Load() != 2 || len(h.Holding(password)) != 1 {
			t.Errorf("%d connections were relayed; the password is in %v", relayed.Load(), h.Holding(password))
		}
	})
}
