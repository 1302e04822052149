package console

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

func TestListensOnLoopbackOnly(t *testing.T) {
	h := newHome(t)
	o := Options{Desk: h.desk, Volume: h.index.volume, Verify: h.verifier.verify}
	for _, addr := range []string{":0", "0.0.0.0:0", "[::]:0", "192.0.2.1:0", "console.test:0", "127.0.0.1"} {
		if _, err := Listen(addr, o); err == nil || !strings.Contains(err.Error(), "loopback only") {
			t.Errorf("Listen(%q): %v", addr, err)
		}
	}
	if _, err := Listen(h.listener.Addr().String(), o); err == nil || !strings.Contains(err.Error(), "--listen") {
		t.Errorf("on a port that is taken: %v", err)
	}
	other := must(Listen("localhost:0", o))
	defer other.listener.Close()
	if !strings.HasPrefix(other.URL(), "http://127.0.0.1:") || other.key == h.key {
		t.Errorf("a second run has the address %s", other.URL())
	}
}

func TestRequestsNeedTheKeyAndTheOrigin(t *testing.T) {
	h := newHome(t)
	body := `{"target":"` + h.ask(store.Approval{Summary: "x"}) + `"}`
	token := must(
		capabilities.Mint(
			signer,
			capabilities.Claims{
				Issuer:   "i",
				Subject:  "s",
				Audience: "a",
				TTL:      time.Hour,
				Grant:    capabilities.Grant{Tools: []string{"*"}},
			},
		),
	)
	for _, c := range []struct {
		want    int
		headers []string
	}{
		{401, []string{keyHeader, ""}},
		{401, []string{keyHeader, h.key[1:]}},
		{401, []string{keyHeader, token, "Authorization", "Bearer " + token}},
		{403, []string{"Host", "rebound.test", "Origin", "http://rebound.test"}},
		{403, []string{"Host", "localhost.rebound.test:7469"}},
		{403, []string{"Origin", "https://other.test"}},
		{403, []string{"Origin", "http://127.0.0.1:1"}},
		{403, []string{"Origin", "null"}},
		{403, []string{"Sec-Fetch-Site", "cross-site"}},
		{403, []string{"Sec-Fetch-Site", "same-site"}},
	} {
		for _, route := range strings.Split("GET pulse,GET calls,GET calls/x,GET charts,GET approvals,POST allow,POST deny,POST stop,POST lift,POST revoke,POST revoke-subject,POST verify", ",") {
			method, path, _ := strings.Cut(route, " ")
			if got, _ := h.send(method, "/api/"+path, body, c.headers...); got != c.want {
				t.Errorf("%s with %s: %d, want %d", route, c.headers[0], got, c.want)
			}
		}
	}
	equal(t, h.pending(), 1)

	// Through a tunnel, the browser sees another port.
	status, _ := h.send(
		"POST",
		"/api/allow",
		body,
		"Host",
		"localhost:9000",
		"Origin",
		"http://localhost:9000",
		"Sec-Fetch-Site",
		"same-origin",
	)
	equal(t, status, 200)
	equal(t, h.pending(), 0)
}

func TestBadRequestsAreExplained(t *testing.T) {
	h := newHome(t)
	for _, c := range []struct {
		method, path, body string
		status             int
		says               string
	}{
		{"GET", "/api/allow", "", 405, ""},
		{"POST", "/api/allow", "{", 400, "target"},
		{"POST", "/api/revoke-subject", `{"target":"` + strings.Repeat("a", maxBodyBytes) + `"}`, 400, "at most"},
		{"POST", "/api/allow", `{"target":"gone"}`, 404, "expired"},
		{"POST", "/api/stop", `{}`, 404, "ended"},
		{"POST", "/api/revoke", `{"target":"abc"}`, 400, "64 hex"},
		{"GET", "/api/calls?before=x", "", 400, "newest"},
		{"GET", "/api/charts?period=1y", "", 400, "30d"},
		{"GET", "/api/calls/none", "", 404, "audit show"},
		{"GET", "/..%2fconsole.go", "", 404, ""},
	} {
		if status, text := h.send(c.method, c.path, c.body); status != c.status || !strings.Contains(text, c.says) {
			t.Errorf("%s %s: %d %s", c.method, c.path, status, text)
		}
	}
}

func TestPageFilesCarryThePolicyAndNoKey(t *testing.T) {
	h := newHome(t)
	for _, file := range must(page.ReadDir("page")) {
		response := must(http.Get(h.address + "/" + file.Name()))
		response.Body.Close()
		_, text := h.send("GET", "/"+file.Name(), "", keyHeader, "")
		if response.StatusCode != 200 || response.Header.Get("Content-Security-Policy") != contentPolicy ||
			strings.HasPrefix(response.Header.Get("Content-Type"), ";") || strings.Contains(text, h.key) {
			t.Errorf("%s: %d %v", file.Name(), response.StatusCode, response.Header)
		}
	}
}

func TestVerifierRunsOneCheckAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		v := &verifier{verify: func(context.Context) (*audit.Report, error) {
			time.Sleep(time.Second)
			runs++
			if runs > 1 {
				return nil, errors.New("no keys")
			}
			return &audit.Report{Records: 7, Problems: make([]audit.Finding, 500)}, nil
		}}
		after := func(d time.Duration) verification {
			time.Sleep(d)
			return v.state(t.Context(), verifyEvery)
		}
		equal(t, after(0), verification{Running: true})
		equal(t, after(0), verification{Running: true})
		if s := after(time.Minute); s.Running || s.Problems.Count != 500 || len(s.Problems.First) != maxFindings {
			t.Errorf("after the check: %+v", s)
		}
		equal(t, after(verifyEvery).Running, true)
		if s := after(time.Minute); s.Error != "no keys" || s.Records != 0 {
			t.Errorf("a failed check left %+v", s)
		}
	})
}

func issuedTo(subject string, at time.Time, links []string) *capabilities.Authority {
	a := &capabilities.Authority{Issuer: "i", Subject: subject, IssuedAt: at}
	for _, id := range links {
		a.Links = append(a.Links, capabilities.Link{ID: id})
	}
	return a
}
