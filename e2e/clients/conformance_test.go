package clients

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// needFixtures are the checks that call tools which only the suite's own example server has.
var needFixtures = []string{"sep-2575-server-rejects-undeclared-capability", "sep-2575-missing-capability-http-400"}

func TestConformance(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	target, _ := url.Parse(h.ServeHTTP().URL)
	// The runner sends no token. Host and Origin pass through as they are.
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = testkit.Bearer(h.Mint("conformance"))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// An answer that comes while the proxy still reads the request's body would have it drop the connection.
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)

	run := func(t *testing.T, program, runner, scenario string, flags ...string) {
		results := t.TempDir()
		output := h.Exec(h.Program(program, append([]string{nodeFile(t, "node_modules/"+runner+"/dist/index.js"),
			"server", "--url", front.URL + "/mcp", "--scenario", scenario, "--output-dir", results}, flags...)...))
		files, _ := filepath.Glob(filepath.Join(results, "*", "checks.json"))
		if len(files) != 1 {
			t.Fatalf("%s left no results: %+v", scenario, output)
		}
		content, err := os.ReadFile(files[0])
		testkit.Check(t, err)
		var checks []struct{ ID, Status, ErrorMessage string }
		testkit.Check(t, json.Unmarshal(content, &checks))
		passed := 0
		for _, check := range checks {
			if check.Status == "SUCCESS" {
				passed++
			} else if check.Status == "FAILURE" && !slices.Contains(needFixtures, check.ID) {
				t.Errorf("%s, %s: %s", scenario, check.ID, check.ErrorMessage)
			}
		}
		t.Logf("%s: %d of %d checks succeeded", scenario, passed, len(checks))
		if passed == 0 {
			t.Errorf("%s checked nothing: %s", scenario, content)
		}
	}
	t.Run("2025-11-25", func(t *testing.T) {
		for _, scenario := range []string{"server-initialize", "ping", "tools-list", "server-sse-multiple-streams", "dns-rebinding-protection"} {
			run(t, testkit.Program(t, "node"), "@modelcontextprotocol/conformance", scenario)
		}
	})
	t.Run("2026-07-28", func(t *testing.T) {
		node22 := os.Getenv("GLOVEBOX_TEST_NODE22")
		testkit.Need(t, node22 != "", "Node 22 in GLOVEBOX_TEST_NODE22")
		for _, scenario := range []string{"tools-list", "server-sse-multiple-streams", "dns-rebinding-protection", "http-header-validation", "server-stateless"} {
			run(t, node22, "conformance-next", scenario, "--spec-version", "2026-07-28", "--timeout", "300000")
		}
	})
}
