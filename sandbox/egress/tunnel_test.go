package egress

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
)

// clientHello returns the first record of a handshake.
func clientHello(serverName string) []byte {
	near, far := net.Pipe()
	defer far.Close()
	go func() {
		_ = tls.Client(near, &tls.Config{ServerName: serverName, InsecureSkipVerify: true}).Handshake()
	}()
	record := make([]byte, 16<<10)
	return record[:must(far.Read(record))]
}

// fragments puts each byte of a hello into a record of its own.
func fragments(record []byte) (records []byte) {
	for _, b := range record[5:] {
		records = append(records, handshakeRecord, 3, 1, 0, 1, b)
	}
	return records
}

func TestAHelloMustNameTheTarget(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "a.test", "a.test:993", "api.test", outside.String())
	for _, port := range []uint16{80, 443, 993} {
		r.mock(port, echo)
	}
	for _, authority := range []string{"a.test:80", "a.test:443", "a.test:993"} {
		for _, good := range [][]byte{clientHello("A.test"), fragments(clientHello("a.test"))} {
			conn := r.tunnel(authority)
			must(conn.Write(good))
			expect(t, conn, string(good))
			conn.Close()
		}
	}
	passed := len(r.settle())
	for _, authority := range []string{"a.test:80", "a.test:443", "a.test:993", "api.test:443"} {
		for _, bad := range [][]byte{clientHello("b.test"), fragments(clientHello("b.test")), clientHello(""), []byte("\x16\x03\x01\x00\x04\x01\x00\x00\x00")} {
			conn := r.tunnel(authority)
			must(conn.Write(bad))
			is(t, string(must(io.ReadAll(conn))), string(unrecognizedName))
		}
	}
	conn := r.tunnel(outside.String() + ":443")
	must(conn.Write(clientHello("b.test")))
	expect(t, conn, string(unrecognizedName))
	for _, transfer := range r.settle()[passed:] {
		has(t, transfer.Refused, "TLS")
		is(t, transfer.Sent, 0)
	}
	has(t, r.log(&r.refusals), "server name is b.test")
}

func TestWebPortsCarryOnlyTheWeb(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "*")
	r.web(hello)
	for _, authority := range []string{"a.test:80", "a.test:443", "api.test:443"} {
		for text, cause := range map[string]string{
			"SSH-2.0-x\r\n":                                         "only TLS and HTTP",
			"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n":                      "the path",
			"GET / HTTP/1.1\r\nHost: b.test\r\n\r\n":                "Host header names b.test",
			"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n":   "Host header names b.test",
			"CONNECT " + authority + " HTTP/1.1\r\nHost: x\r\n\r\n": "CONNECT is not carried",
		} {
			conn := r.tunnel(authority)
			io.WriteString(conn, text)
			has(t, answer(conn), "403 ", authority, cause)
		}
	}
	conn := tls.Client(r.tunnel("api.test:443"), r.trust("api.test"))
	io.WriteString(conn, "GET / HTTP/1.1\r\nHost: api.test\r\n\r\n")
	is(t, answer(conn), "200 GET api.test/")
	io.WriteString(conn, "GET / HTTP/1.1\r\nHost: api.test:8443\r\n\r\n")
	has(t, answer(conn), "403 ", "Host header")
}

func TestOtherPortsCarryAnything(t *testing.T) {
	r := newRig(t, Options{}, "a.test:25")
	r.mock(25, func(conn net.Conn) {
		io.WriteString(conn, "220 first\r\n")
		all, _ := io.ReadAll(conn)
		_, _ = conn.Write(all)
	})
	conn := r.tunnel("a.test:25")
	expect(t, conn, "220 first\r\n")
	io.WriteString(conn, "\x16 not TLS")
	_ = conn.CloseWrite()
	is(t, string(must(io.ReadAll(conn))), "\x16 not TLS")
	transfer := r.settle()[0]
	is(t, [2]int64{transfer.Sent, transfer.Received}, [2]int64{9, 20})
}

func TestSOCKSCarriesOnlyTCP(t *testing.T) {
	r := newRig(t, Options{}, "*")
	expect(t, r.send("\x05\x01\x02"), "\x05\xff")
	expect(t, r.send("\x05\x01\x00\x05\x03\x00\x03\x06a.test\x00\x50"), "\x05\x00\x05\x07")
	expect(t, r.send("\x05\x01\x00\x05\x01\x00\x03\x08a.test\x00x\x00\x50"), "\x05\x00\x05\x02")
	is(t, len(r.settle()), 0)
	has(t, r.log(&r.refusals), "UDP", "malformed host")
}

func TestConnectionsAreCappedAndCut(t *testing.T) {
	r := newRig(t, Options{MaxConnections: 3, Secrets: []Secret{token}}, "*", "a.test:7")
	r.mock(7, echo)
	var waiting atomic.Int32
	r.web(func(w http.ResponseWriter, q *http.Request) {
		waiting.Add(1)
		for q.URL.Path == "/endless" && q.Context().Err() == nil {
			w.Write(make([]byte, 64<<10))
		}
		<-q.Context().Done()
	})
	idle := r.tunnel("a.test:7")
	r.send("GET http://a.test/endless HTTP/1.1\r\nHost: a.test\r\n\r\n") // never read
	fetched := make(chan error)
	go func() { _, err := r.Fetch(t.Context(), "", "https://api.test", nil, nil, 1); fetched <- err }()
	r.until("both requests", func() bool { return waiting.Load() == 2 })

	is(t, r.Open(), 3)
	has(t, answer(r.connect("a.test:7")), "403 ", "a.test:7", "max_connections")
	has(t, answer(r.send("GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")), "403 ", "max_connections")
	_, err := r.Fetch(t.Context(), "", "https://a.test", nil, nil, 1)
	has(t, err.Error(), "max_connections")
	io.WriteString(idle, "not delayed")
	expect(t, idle, "not delayed")

	r.Cut()
	has(t, (<-fetched).Error(), "canceled")
	is(t, string(must(io.ReadAll(idle))), "")
	is(t, len(r.settle()), 3)
	again := r.tunnel("a.test:7")
	io.WriteString(again, "usable")
	expect(t, again, "usable")
}

func TestASpentBudgetCutsTransfers(t *testing.T) {
	for _, link := range []string{"http://a.test", "https://a.test", "https://api.test"} {
		r := newRig(t, Options{Secrets: []Secret{token}}, "*")
		r.budget = 1 << 20
		r.web(func(w http.ResponseWriter, _ *http.Request) { w.Write(make([]byte, 8<<20)) })
		got, _ := get(r.client("http"), link)
		is(t, got[:4], "cut:")
		is(t, len(got) <= 1<<20+spendEvery, true)
		is(t, r.settle()[0].Refused, errBudget.Error())
	}
}

func TestUpstreamProxy(t *testing.T) {
	r := newRig(
		t,
		Options{Secrets: []Secret{token}, Upstream: must(url.Parse("http://me:hunter2@proxy.test:3128"))},
		"*",
		"a.test:25",
	)
	r.web(func(w http.ResponseWriter, q *http.Request) {
		io.WriteString(w, "direct"+q.Header.Get("Proxy-Authorization"))
	})
	var lines []string
	r.mock(3128, func(conn net.Conn) {
		q, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil {
			return
		}
		var web string
		r.locked(func() { lines, web = append(lines, q.Method+" "+q.RequestURI), r.mocks[443] })
		switch {
		case basicPair(q.Header.Get("Proxy-Authorization")) != "me:hunter2" || strings.HasPrefix(q.Host, "no."):
			io.WriteString(conn, "HTTP/1.1 407 No\r\nContent-Length: 7\r\n\r\nhunter2")
		case q.Method != http.MethodConnect:
			io.WriteString(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nforwarded")
		case q.Host == "a.test:25":
			io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n220 first")
		default:
			io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
			splice(conn, must(net.Dial("tcp", web)))
		}
	})
	r.resolves("unknown.test")
	r.resolves("db.internal")
	r.resolves("mixed.test", outside.String(), "10.0.0.1")
	for _, c := range [][3]string{
		{"http", "http://a.test/p?q", "200 forwarded"}, {"socks5h", "http://b.test", "200 forwarded"},
		{"http", "https://unknown.test", "200 direct"}, {"http", "https://api.test", "200 direct"},
	} {
		got, _ := get(r.client(c[0]), c[1])
		is(t, got, c[2])
	}
	expect(t, r.tunnel("a.test:25"), "220 first")
	has(t, answer(r.connect("db.internal:443")), "403 ", "allow_private")
	has(t, answer(r.connect("mixed.test:443")), "403 ", "allow_private")
	is(
		t,
		r.log(&lines),
		"GET http://a.test/p?q GET http://b.test/ CONNECT unknown.test:443 CONNECT api.test:443 CONNECT a.test:25",
	)
	for _, link := range []string{"http://no.test", "https://no.test"} {
		got, _ := get(r.client("http"), link)
		has(t, got, "upstream proxy answered 407")
		is(t, strings.Contains(got, "hunter2"), false)
	}
	is(t, strings.Trim(strings.ReplaceAll(r.log(&r.dialled), "203.0.113.7:3128", ""), " "), "")
}
