package remote

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestMetricsTracesAndLog(t *testing.T) {
	t.Parallel()
	var spans testkit.Log
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/traces" {
			_, _ = io.Copy(&spans, r.Body)
		}
	}))
	defer collector.Close()
	h := testkit.NewHost(t, testkit.Raced)
	h.Configure("telemetry: {traces: " + collector.URL + "}")
	h.Env = append(h.Env, "GLOVEBOX_LOG=debug")
	site := h.ServeHTTP()
	c := site.Client(h.Mint("marker-subject"))
	c.Shell("echo marker-output").Is("ok")
	c.Shell("exit 3").Is("failed")
	c.Shell("sleep 100", "timeout_seconds", 0.1).Is("timeout")
	c.Call("marker_tool")
	for series, want := range map[string]float64{
		`sandbox_executions_total{status="ok"}`: 1, `sandbox_executions_total{status="failed"}`: 1, `sandbox_execution_seconds_count`: 4,
		`sandbox_violations_total{type="timeout"}`: 1, `active_sandboxes`: 1,
		`sandbox_decisions_total{effect="allow",on="call"}`: 3, `sandbox_decisions_total{effect="deny",on="call"}`: 1,
	} {
		if got := testkit.Metric(t, site.Metrics, series); got != want {
			t.Errorf("%s is %v, want %v", series, got, want)
		}
	}
	metrics := send(t, "GET", site.Metrics, "", "").is(200, "sandbox_pool_ready", "sandbox_egress_bytes_total").text
	testkit.Check(t, site.Server.Process.Signal(syscall.SIGTERM))
	testkit.Check(t, site.Wait())
	// In protobuf, a span's name is field 5 with its length.
	for _, stage := range []string{"call", "token", "decode", "policy", "admission", "budget", "record", "run"} {
		holds(t, spans.String(), "\x2a"+string(rune(len(stage)))+stage)
	}
	if strings.Contains(metrics+spans.String(), "marker") {
		t.Error("a caller's text is in the metrics or the spans")
	}
	holds(t, site.Log.String(), `"call":"`+h.Records("outcome")[0].Call+`"`)
}
