package server

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/glovebox-mcp/glovebox/internal/config"
)

func TestBodyLimits(t *testing.T) {
	const limit, chunked, json = 4 << 10, -1, "application/json"
	spaces := func(n int) io.Reader { return strings.NewReader(strings.Repeat(" ", n)) }
	for name, c := range map[string]struct {
		kind   string
		length int64
		body   io.Reader
		status int
	}{
		"at the limit":          {json + "; charset=utf-8", limit, spaces(limit), http.StatusOK},
		"chunked, at the limit": {json, chunked, spaces(limit), http.StatusOK},
		"over it, left unread":  {json, limit + 1, iotest.ErrReader(io.ErrUnexpectedEOF), http.StatusRequestEntityTooLarge},
		"chunked, over it":      {json, chunked, spaces(limit + 1), http.StatusRequestEntityTooLarge},
		"not JSON":              {"text/plain", 1, spaces(1), http.StatusUnsupportedMediaType},
		"cut short":             {json, 9, iotest.ErrReader(io.ErrUnexpectedEOF), http.StatusBadRequest},
		"stalled":               {json, 9, iotest.ErrReader(os.ErrDeadlineExceeded), http.StatusRequestTimeout},
	} {
		s := testSite(config.HTTP{MaxBody: limit})
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/mcp", c.body)
		r.ContentLength = c.length
		r.Header.Set("Content-Type", c.kind)
		message, release, ok := s.readMessage(w, r, caller{tenant: "ann"})
		if w.Code != c.status || ok != (c.status == http.StatusOK) || ok && len(message) != limit {
			t.Errorf("%s: got %d with %d bytes: %s", name, w.Code, len(message), w.Body)
		}
		if ok {
			release()
		}
		if s.loads.total != 0 || len(s.loads.held) != 0 {
			t.Errorf("%s: %d bytes are still counted", name, s.loads.total)
		}
	}
}

func TestTenantsHoldOnlyTheirShare(t *testing.T) {
	var l loads
	take := func(tenant string, size int64, want bool) func() {
		t.Helper()
		w := httptest.NewRecorder()
		release, ok := l.take(w, tenant, size)
		if ok != want || !ok && (w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") == "") {
			t.Fatalf("%d bytes for %s: got %t, %d", size, tenant, ok, w.Code)
		}
		return release
	}
	release := take("ann", maxTenantLoad, true)
	take("ann", 1, false)
	release()
	for i := range maxTotalLoad / maxTenantLoad {
		take(fmt.Sprint(i), maxTenantLoad, true)
	}
	// On a full server, a tenant that holds nothing still gets one small request in.
	take("ann", minLoad+1, false)
	take("ann", 1, true)
	take("ann", 1, false)
}
