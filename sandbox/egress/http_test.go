package egress

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestAllowedRequestsShareOneConnection(t *testing.T) {
	for _, c := range []struct {
		proxy, link string
		permits     int
		want        Target
	}{
		{"http", "http://a.test", 3, Target{"a.test", 80, "GET", "/x/y", true}},
		{"http", "https://a.test", 1, Target{Host: "a.test", Port: 443}},
		{"http", "https://api.test", 3, Target{"api.test", 443, "GET", "/x/y", true}},
		{"socks5h", "http://a.test", 4, Target{"a.test", 80, "GET", "/x/y", true}},
		{"socks5h", "https://api.test", 3, Target{"api.test", 443, "GET", "/x/y", true}},
		{"socks5h", "https://203.0.113.7", 1, Target{Host: "203.0.113.7", Port: 443}},
	} {
		t.Run(c.proxy+" "+c.link, func(t *testing.T) {
			r := newRig(t, Options{Secrets: []Secret{token}}, "*")
			r.web(hello)
			client := r.client(c.proxy)
			for range 3 {
				got, _ := get(client, c.link+"//x%2Fy?q=1")
				is(t, got, "200 GET "+c.want.Host+"//x%2Fy?q=1")
			}
			client.CloseIdleConnections()
			r.until("the connection to close", func() bool { return r.Open() == 0 })
			done := r.settle()
			last, address := done[len(done)-1], fmt.Sprint(outside, ":", c.want.Port)
			is(t, len(done), c.permits)
			is(t, last.Target, c.want)
			is(t, last.Address, address)
			is(t, last.Sent > 0 && last.Received > 0, true)
			is(t, r.log(&r.dialled), address)
		})
	}
}

func TestAnUnlistedHostIsNeverResolved(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "*.a.test")
	for _, host := range []string{"a.test", "bada.test", "x.a.test.evil.test", "api.test"} {
		got, _ := get(r.client("http"), "http://"+host)
		has(t, got, "403 ", host+":80", errUnlisted.Error())
		got, _ = get(r.client("http"), "https://"+host)
		has(t, got, host+":443", errUnlisted.Error())
	}
	has(t, answer(r.connect("x.a.test:22")), "403 ", "x.a.test:22")
	got, _ := get(r.client("socks5h"), "https://a.test")
	has(t, got, "not allowed")
	is(t, r.log(&r.resolved)+r.log(&r.dialled), "")

	has(t, answer(r.connect("X.A.test.:443")), "502 ", "could not reach x.a.test:443")
	is(t, r.log(&r.resolved), "x.a.test")
}

func TestARedirectIsJudgedAnew(t *testing.T) {
	r := newRig(t, Options{}, "a.test")
	r.web(func(w http.ResponseWriter, q *http.Request) {
		http.Redirect(w, q, "http://b.test:8080/", http.StatusFound)
	})
	got, _ := get(r.client("http"), "https://a.test")
	has(t, got, "403 ", "b.test:8080", "request_access")
	is(t, r.log(&r.resolved), "a.test")
}

func TestMalformedRequestsAreRefusedBeforeAdmit(t *testing.T) {
	r := newRig(t, Options{}, "*")
	lines := []string{
		"CONNECT 2130706433:443",
		"CONNECT 0x7f.1:443",
		"CONNECT 0177.0.0.1:443",
		"CONNECT 127.1:443",
		"CONNECT [fe80::1%25eth0]:443",
		"CONNECT a.test",
		"CONNECT a.test:0",
		"CONNECT a.test:65979",
		"CONNECT a.test@b.test:443",
		"GET /",
		"OPTIONS *",
		"GET ftp://a.test/",
		"TRACE http://a.test/",
		"GET http://a.test/ok/../no",
		"GET http://a.test/ok/%2e%2E%2fno",
		"GET http://a.test/ok/..;/no",
		"GET http://a.test/ok%5c..%5cno",
		"GET http://a.test/%00",
		"GET http://a.test/" + strings.Repeat("x", maxPathBytes),
	}
	for _, line := range lines {
		has(t, answer(r.send(line+" HTTP/1.1\r\nHost: a.test\r\n\r\n"))+line, "403 Glovebox refused")
	}
	has(t, answer(r.send("\x04\x01\x00\x50")), "403 ", "SOCKS5")
	has(t, answer(r.send("GET http://a.test/ HTTP/1.1\r\nX: "+strings.Repeat("x", 2*maxHeaderBytes))), "431 ")
	r.until("each refusal", func() bool { return len(r.refusals) == len(lines)+1 })
	is(t, len(r.settle()), 0)
}

func TestOnlyWhatWasJudgedIsForwarded(t *testing.T) {
	r := newRig(t, Options{}, "a.test")
	r.web(func(w http.ResponseWriter, q *http.Request) { fmt.Fprint(w, q.Method, " ", q.Host, " ", q.Header) })
	conn := r.send(
		"Delete http://A.test.:80/ HTTP/1.1\r\nHost: b.test\r\nConnection: X-Hop\r\nX-Hop: 1\r\nUpgrade: h2c\r\nProxy-Authorization: x\r\nX-Kept: 1\r\n\r\n",
	)
	is(t, answer(conn), "200 DELETE a.test map[X-Kept:[1]]")
	is(t, r.settle()[0].Method, "DELETE")
	io.WriteString(conn, "GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n")
	has(t, answer(conn), "403 ", "b.test:80")
}

func TestUploads(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "a.test", "api.test")
	r.web(func(w http.ResponseWriter, q *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		_, _ = io.Copy(w, q.Body)
	})
	data := bytes.Repeat([]byte("0123456789"), 300_000)
	client := r.client("http")
	for _, link := range []string{"http://a.test", "https://api.test"} {
		for _, body := range []io.Reader{bytes.NewReader(data), io.MultiReader(bytes.NewReader(data))} { // sized, then chunked
			response := must(client.Post(link, "text/plain", body))
			is(t, bytes.Equal(must(io.ReadAll(response.Body)), data), true)
			response.Body.Close()
		}
	}
	is(t, r.settle()[0].Sent > int64(len(data)), true)

	// A client that reads only after it has sent everything still gets its refusal.
	conn := r.send(
		fmt.Sprintf(
			"PUT http://b.test/ HTTP/1.1\r\nHost: b.test\r\nContent-Length: %d\r\n\r\n%s",
			5*len(data),
			bytes.Repeat(data, 5),
		),
	)
	has(t, answer(conn), "403 ")
}

func TestAStreamArrivesAsItIsSent(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "*")
	r.web(func(w http.ResponseWriter, q *http.Request) {
		io.WriteString(w, "data: 1\n\n")
		_ = http.NewResponseController(w).Flush()
		<-q.Context().Done()
	})
	for _, link := range []string{"http://a.test", "https://api.test"} {
		response := must(r.client("http").Get(link))
		expect(t, response.Body, "data: 1\n\n")
		response.Body.Close()
	}
	r.until("the clients' leaving to end both", func() bool { return r.Open() == 0 })
}

func TestWebSocket(t *testing.T) {
	r := newRig(t, Options{Secrets: []Secret{token}}, "*")
	const switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	r.mock(80, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1024))
		io.WriteString(conn, switching)
		echo(conn)
	})
	const upgrade = "/ HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
	conn := r.send("GET http://a.test" + upgrade)
	expect(t, conn, switching)
	io.WriteString(conn, "frame")
	expect(t, conn, "frame")
	has(t, answer(r.send("GET http://api.test"+upgrade)), "403 ", "WebSocket")
	has(t, answer(r.send("GET http://api.test/ HTTP/1.1\r\nHost: x\r\n\r\n")), "502 ")
}
