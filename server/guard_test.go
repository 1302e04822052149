package server

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/config"
)

func testSite(c config.HTTP) *site {
	return &site{Server: &Server{config: c}, url: "https://box.example.test:8443", loopback: true}
}

func TestHostHeaders(t *testing.T) {
	for _, c := range []struct {
		host                 string
		onLoopback, onPublic bool
	}{
		{"localhost:8080", true, true},
		{"LOCALHOST", true, true},
		{"127.0.0.1:1", true, true},
		{"[::1]:1", true, true},
		{"[::1]", true, true},
		{"box.example.test", true, true},
		{"Listed.Example.Test:1", true, true},
		{"192.0.2.1:8443", false, true},
		{"other.example.test", false, false},
		{"localhost.example.test", false, false},
		{"127.0.0.1.example.test", false, false},
		{"sub.box.example.test", false, false},
		{"", false, false},
	} {
		s := testSite(config.HTTP{Hosts: []string{"listed.example.test"}})
		for loopback, want := range map[bool]bool{true: c.onLoopback, false: c.onPublic} {
			s.loopback = loopback
			if got := s.knownHost(c.host); got != want {
				t.Errorf("%q, listening on loopback %t: got %t", c.host, loopback, got)
			}
		}
	}
}

func TestOrigins(t *testing.T) {
	const passed, listed = http.StatusTeapot, "https://app.example.test"
	handler := testSite(config.HTTP{Origins: []string{"https://App.example.test/"}}).sameSite(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(passed) }))
	for _, c := range []struct {
		method, host, origin string
		status               int
		allowed, advice      string
	}{
		{"POST", "localhost:1", "", passed, "", ""},
		{"POST", "localhost:1", "http://localhost:1", passed, "", ""},
		{"POST", "localhost:1", listed, passed, listed, ""},
		{"OPTIONS", "localhost:1", listed, http.StatusNoContent, listed, ""},
		{"POST", "localhost:1", "http://localhost:2", http.StatusForbidden, "", "http.origins"},
		{"POST", "localhost:1", "null", http.StatusForbidden, "", "http.origins"},
		{"POST", "localhost:1", "http://app.example.test", http.StatusForbidden, "", "http.origins"},
		{"OPTIONS", "localhost:1", listed + ".other.test", http.StatusForbidden, "", "http.origins"},
		{"POST", "other.test", "http://other.test", http.StatusForbidden, "", "http.hosts"},
		{"POST", "other.test", listed, http.StatusForbidden, "", "http.hosts"},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(c.method, "/mcp", nil)
		r.Host = c.host
		r.Header.Set("Origin", c.origin)
		handler.ServeHTTP(w, r)
		if w.Code != c.status || w.Header().Get("Access-Control-Allow-Origin") != c.allowed ||
			!strings.Contains(w.Body.String(), c.advice) {
			t.Errorf("%+v: got %d %v %s", c, w.Code, w.Header(), w.Body)
		}
	}
}
