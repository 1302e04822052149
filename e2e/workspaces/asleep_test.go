package workspaces

import (
	"syscall"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// Each of the two servers has to wait out the 30 s in which a guest must answer, so they do it at once.
func TestASandboxOutlastsASleepingServerAndASlowFileTool(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appToWrite)
		sleeper := h.Serve()
		_, searcher := testkit.Serve(t, on, "sandbox: {limits: {cpus: 0.2}}")
		for _, c := range []*testkit.Client{sleeper, searcher} {
			c.Python("kept = 7\nopen('/tmp/note', 'w').write('here')").Is("ok")
		}

		// The pattern has no literal to skip to, and keeps hundreds of states alive at each of 2 GB of letters.
		searcher.Python("import os\nopen('0.txt', 'w').write(('a' * 999 + '\\n') * 1000)\nfor n in range(1, 2000):\n    os.link('0.txt', f'{n}.txt')").
			Is("ok")
		search := callInFlight(searcher, "search_files", "pattern", `\w{1,500}\d`)

		call := callInFlight(sleeper, "run_command", "command", "touch app/started; "+onceThere("app/go")+"echo finished")
		awaitHostFile(h, "app/started")
		testkit.Check(t, sleeper.Server.Process.Signal(syscall.SIGSTOP))
		h.Write("app/go", "")
		alarm := time.AfterFunc(40*time.Second, func() { _ = sleeper.Server.Process.Signal(syscall.SIGCONT) })
		t.Cleanup(func() { alarm.Reset(0) })

		const sameSandbox = "print(kept, open('/tmp/note').read())"
		search().Is("failed").Holds("took too long")
		searcher.Python(sameSandbox).Prints("7 here").Lacks("[notice]")
		stopServer(searcher)

		toItsEnd(sleeper, call()).Prints("finished")
		sleeper.Python(sameSandbox).Prints("7 here").Lacks("[notice]")
	})
}
