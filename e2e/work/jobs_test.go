package work

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestALongCallBecomesAJobAndReportsProgress(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		var heard atomic.Int64
		c := testkit.NewHost(t, on).ServeWith("", &mcp.ClientOptions{
			ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
				if strings.Contains(r.Params.Message, "running for") {
					heard.Add(1)
				}
			}})
		call := &mcp.CallToolParams{
			Name:      "run_command",
			Arguments: map[string]any{"command": "mkfifo go; echo building; cat go", "timeout_seconds": 600},
		}
		call.SetProgressToken("build")
		raw, err := c.Session.CallTool(t.Context(), call)
		testkit.Check(t, err)
		fields, _ := raw.StructuredContent.(map[string]any)
		if fields["status"] != "running" || fields["stdout"] != "building\n" || heard.Load() < 2 {
			t.Fatalf("after %d notifications: %v", heard.Load(), fields)
		}
		c.Call("sandbox_info").Holds(fmt.Sprint(fields["job"]))
		c.Shell("echo built >go").Is("ok")
		c.Call("read_job", "job", fields["job"], "offset", fields["next_offset"], "wait_seconds", 40).Prints("built")
	})
}

func TestBackgroundJobs(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "")
		job := c.Shell("echo up; exec sleep 600", "background", true).Is("running").Field("job")
		testkit.Eventually(
			t,
			longestWait,
			"its output shows",
			func() bool { return c.Call("read_job", "job", job).Is("running").Field("stdout") == "up\n" },
		)
		c.Call("read_job", "job", job, "sandbox", "other").Is("failed").Holds("no such job")
		c.Call("stop_job", "job", job).Is("ok")
		c.Call("stop_job", "job", job).Is("ok")
		c.Shell("pgrep -x sleep").Is("failed")

		job = c.Shell("sleep 0.5; touch made; exit 4", "background", true).Field("job")
		c.Call("read_job", "job", job, "wait_seconds", 40).Is("failed").Holds("[exit_code] 4", "created /workspace/made")
		job = c.Shell("sleep 600", "background", true, "timeout_seconds", 1).Field("job")
		c.Call("read_job", "job", job, "wait_seconds", 40).Is("timeout")
		c.Shell("true", "timeout_seconds", 7200).Is("denied").Holds("3600")
		c.Shell("true", "cwd", "missing").Is("failed").Holds("/workspace/missing")
	})
}

func TestLifetimesAndTheCap(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		for reason, config := range map[string]string{"idle for 2s": "idle_timeout: 2s", "3s": "max_lifetime: 3s"} {
			h := testkit.NewHost(t, on)
			h.Configure("sandbox: {" + config + "}")
			site := h.ServeHTTP()
			c := site.Client(h.Mint("ana"))
			c.Call("write_file", "path", "note", "content", "x").Is("ok")
			testkit.Eventually(t, longestWait, "the sandbox has ended", func() bool {
				for _, record := range h.Records("") {
					if record.Type != "outcome" && strings.Contains(record.Reason, reason) {
						return true
					}
				}
				return false
			})
			c.Call("list_files").Is("ok").Holds("note", reason, "were lost")
		}
		_, c := testkit.Serve(t, on, "sandbox: {per_caller: 1, idle_timeout: 1s, max_lifetime: 1s}")
		c.Python("kept = 1").Is("ok")
		c.Shell("sleep 3").Is("ok")
		c.Shell("true", "sandbox", "second").Is("denied").Holds("reset_sandbox")
		c.Shell("true", "fresh", true).Is("denied")
		c.Python("kept").Prints("1") // on stdio neither lifetime applies
		c.Call("reset_sandbox").Is("ok")
		c.Shell("true", "sandbox", "second").Is("ok")
	})
}
