package remote

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// callAnew connects for one call: with a new session, or in the stateless revision.
func callAnew(site *testkit.Site, token string, stateless bool, code string) (string, error) {
	line, err := site.Dial(token)
	if err != nil {
		return "", err
	}
	defer line.Close()
	if stateless {
		return line.Python(testkit.Stateless, code)
	}
	response, _, err := line.Post("", initialize)
	if err != nil {
		return "", err
	}
	return line.Python("Connection: close\r\nMcp-Session-Id: "+response.Header.Get("Mcp-Session-Id")+"\r\n", code)
}

func TestAHundredTenants(t *testing.T) {
	const tenants, calls = 100, 200
	h, site := serve(t, testkit.Native, "")
	var all, started sync.WaitGroup
	starting := make(chan struct{}, 4)
	started.Add(tenants)
	for n := range tenants {
		name := fmt.Sprint("tenant-", n)
		tokens := []string{h.QuickMint(name, time.Hour), h.QuickMint(name, 2*time.Hour)}
		call := func(i int, code string) bool {
			got, err := callAnew(site, tokens[2*i/calls], n%2 == 0, code+"; print(name, count)")
			if want := fmt.Sprintln(name, i); err != nil || got != want {
				t.Errorf("want %q, got %q, %v", want, got, err)
			}
			return !t.Failed()
		}
		all.Go(func() {
			starting <- struct{}{}
			call(0, "name, count = '"+name+"', 0")
			<-starting
			started.Done()
			started.Wait()
			for i := 1; i < calls && call(i, "count += 1"); i++ {
			}
		})
	}
	all.Wait()
	testkit.Check(t, site.Server.Process.Signal(syscall.SIGTERM))
	testkit.Check(t, site.Wait())

	decided, done := map[string]string{}, map[string]int{}
	for _, record := range h.Records("") {
		if record.Type == "decision" {
			decided[record.Call] = record.Caller.Subject
		} else if record.Type == "outcome" && record.Status == "ok" && decided[record.Call] == record.Caller.Subject {
			done[record.Caller.Subject]++
		}
	}
	for n := range tenants {
		if count := done[fmt.Sprint("tenant-", n)]; count != calls || len(decided) != tenants*calls {
			t.Fatalf("the audit holds %d decisions, and %d whole calls of tenant %d", len(decided), count, n)
		}
	}
	h.Must("audit", "verify")
}

func TestAdmission(t *testing.T) {
	t.Parallel()
	h, site := serve(t, testkit.Raced, "admission: {per_caller: 1, max: 2, queue: 1}")
	ann, url := h.Mint("ann"), site.URL+"/mcp"
	stream := openStream(t, site, ann)
	send(t, "POST", stream.endpoint, ann, shellCall(1, held("first"), "")).is(202)
	testkit.Eventually(t, longestWait, "the first call is let in", func() bool { return len(h.Records("decision")) == 1 })
	send(t, "POST", stream.endpoint, ann, shellCall(2, "echo waited", "")).is(202)
	send(t, "POST", stream.endpoint, ann, shellCall(3, "echo waited", "")).is(202)
	stream.next(`"status":"unavailable"`, `"retry_after_seconds":1`)
	send(t, "PUT", site.URL+"/files/a", ann, "a").is(429, "Retry-After:[1]")
	send(t, "POST", stream.endpoint, ann, cancellation(1, "")).is(202)
	stream.next(`"stdout":"waited\n"`)

	send(t, "POST", stream.endpoint, ann, shellCall(4, held("second"), "")).is(202)
	testkit.Eventually(t, longestWait, "her place is taken again", func() bool { return len(h.Records("decision")) == 5 })
	send(t, "POST", url, h.Mint("bob"), shellCall(1, "echo served", "")).is(200, `"stdout":"served\n"`)
	stream.Close()
}

func TestDraining(t *testing.T) {
	t.Parallel()
	stop := func(t *testing.T, config string, release bool) (*testkit.Host, answer) {
		h := testkit.NewHost(t, testkit.Native)
		h.Write("shared/keep", "")
		h.Configure(config + "\nmounts: {shared: {path: ~/shared, mode: rw}}")
		site, token := h.ServeHTTP(), h.Mint("ann", "--mount", "shared:rw")
		idle := openStream(t, site, token)
		call := later(t, request("POST", site.URL+"/mcp", token, strings.NewReader(shellCall(1, held("shared/call"), ""))))
		testkit.Eventually(t, longestWait, "the call runs", func() bool { return h.Has("shared/call") })
		testkit.Check(t, site.Server.Process.Signal(syscall.SIGTERM))
		testkit.Eventually(t, longestWait, "it is not ready", func() bool {
			a := send(t, "GET", site.URL+"/readyz", "", "")
			return a.err != nil || a.StatusCode == 503
		})
		if line := idle.next(); line != "" {
			t.Errorf("an idle stream got %q", line)
		}
		if release {
			h.Write("shared/call.go", "")
		}
		testkit.Check(t, site.Wait())
		h.Must("audit", "verify")
		return h, <-call
	}
	t.Run("finishes", func(t *testing.T) {
		_, a := stop(t, "http: {drain: 5m}", true)
		a.is(200, "shared/call done")
	})
	t.Run("runs out", func(t *testing.T) {
		if h, a := stop(t, "http: {drain: 1s}", false); cancelled(h) != 1 {
			t.Errorf("the call has no outcome; its reply: %s %v", a.text, a.err)
		}
	})
}
