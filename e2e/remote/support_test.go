// Package remote tests the transports and all that faces remote callers, on the real binary.
package remote

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const (
	longestWait = 2 * time.Minute
	initialize  = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}`
	ping        = `{"jsonrpc":"2.0","id":"ping","method":"ping"}`
)

func serve(t *testing.T, on testkit.Target, config string) (*testkit.Host, *testkit.Site) {
	t.Helper()
	h := testkit.NewHost(t, on)
	h.Configure(config)
	return h, h.ServeHTTP()
}

func shellCall(id int, command, more string) string {
	return fmt.Sprintf(
		`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":"run_command","arguments":{"command":%q}%s}}`,
		id,
		command,
		more,
	)
}

func cancellation(id int, more string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d%s}}`, id, more)
}

// held is a command that makes the file NAME, waits for NAME.go, and then prints "NAME done".
func held(name string) string {
	return fmt.Sprintf("touch %[1]s; until [ -e %[1]s.go ]; do sleep 0.1; done; echo %[1]s done", name)
}

func awaitFile(c *testkit.Client, name string) {
	c.T.Helper()
	testkit.Eventually(
		c.T,
		longestWait,
		name+" exists",
		func() bool { return c.Call("read_file", "path", name).Field("status") == "ok" },
	)
}

func cancelled(h *testkit.Host) (count int) {
	for _, record := range h.Records("outcome") {
		if strings.Contains(record.Reason, "cancel") {
			count++
		}
	}
	return count
}

// request takes headers as name, value, name, value.
func request(method, url, token string, body io.Reader, headers ...string) *http.Request {
	r, err := http.NewRequest(method, url, body)
	if err != nil {
		panic(err)
	}
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json, text/event-stream")
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	return r
}

type answer struct {
	*http.Response
	t    *testing.T
	text string
	err  error
}

func do(t *testing.T, r *http.Request) answer {
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		return answer{t: t, err: err}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response, t, string(text), err}
}

func send(t *testing.T, method, url, token, body string, headers ...string) answer {
	return do(t, request(method, url, token, strings.NewReader(body), headers...))
}

func later(t *testing.T, r *http.Request) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- do(t, r) }()
	return done
}

// is checks the status, and that the headers or the body hold each part.
func (a answer) is(status int, parts ...string) answer {
	a.t.Helper()
	testkit.Check(a.t, a.err)
	all := fmt.Sprint(a.Header, a.text)
	if a.StatusCode != status {
		a.t.Fatalf("want %d, got %s %.1000s", status, a.Status, all)
	}
	holds(a.t, all, parts...)
	return a
}

func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("want %q in %.1500s", part, text)
		}
	}
}

// lines are what a server sends on stdout or on an event stream.
type lines struct {
	t    *testing.T
	from chan string
}

func readLines(t *testing.T, r io.Reader, prefix string) lines {
	l := lines{t, make(chan string, 1024)}
	go func() {
		defer close(l.from)
		for scanner := bufio.NewScanner(r); scanner.Scan(); {
			if line, found := strings.CutPrefix(scanner.Text(), prefix); found {
				l.from <- line
			}
		}
	}()
	return l
}

// next checks that the next line holds each part. It gives "" at the end.
func (l lines) next(parts ...string) (line string) {
	l.t.Helper()
	select {
	case line = <-l.from:
	case <-time.After(longestWait):
		l.t.Fatalf("no line came with %q", parts)
	}
	holds(l.t, line, parts...)
	return line
}

type eventStream struct {
	lines
	io.Closer
	endpoint string
}

func openStream(t *testing.T, site *testkit.Site, token string) eventStream {
	t.Helper()
	response, err := http.DefaultClient.Do(request("GET", site.URL+"/sse", token, nil))
	testkit.Check(t, err)
	t.Cleanup(func() { response.Body.Close() })
	events := readLines(t, response.Body, "data: ")
	return eventStream{events, response.Body, site.URL + events.next()}
}
