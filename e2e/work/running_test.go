package work

import (
	"context"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestRunning(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "")
		row(c, "stdin is at its end unless given", func(_ *testing.T, c *testkit.Client) {
			c.Python(`print(input("qty? "))`).Is("failed").Holds("qty? ", "EOFError")
			c.Shell("cat").Prints("")
			c.Python(`print(input("qty? "))`, "stdin", "12\nunread\n").Prints("qty? 12")
			c.Python("import sys\nsys.stdin.read()").Prints("''")
			c.Python("import subprocess\nsubprocess.run(['cat']);", "stdin", "to a child").Prints("to a child")
		})
		row(c, "git needs no terminal", func(_ *testing.T, c *testkit.Client) {
			c.Shell(`git init -q -b main repo && cd repo && for i in $(seq 300); do
printf 'commit refs/heads/main\ncommitter A <a@example.test> %d +0000\ndata <<E\nchange %d\nE\n' $i $i; done | git fast-import --quiet`).Is("ok")
			c.Shell("git log", "cwd", "repo").Is("ok").Holds("change 300\n", "change 1\n")
			c.Shell("touch a && git add a && git commit", "cwd", "repo").Is("failed").Holds("no editor", "-m")
			c.Shell("git commit -qm done && git log -1 --format=%s", "cwd", "repo").Prints("done")
			c.Python("bystander = 1").Is("ok")
			c.Shell("git fetch git@git.example.test:team/app.git", "cwd", "repo").Is("failed").Holds("HTTPS")
			c.Python("bystander").Prints("1")
		})
		row(c, "a child outlives its command", func(_ *testing.T, c *testkit.Client) {
			for _, launch := range []string{"sleep 400", "setsid sleep 400"} {
				job := c.Shell(launch+" & echo ready").
					Prints("ready").
					Holds("still running in the background", "stop_job").
					Field("job")
				c.Call("stop_job", "job", job).Is("ok")
				testkit.Eventually(
					c.T,
					longestWait,
					"the child is gone",
					func() bool { return c.Shell("pgrep -x sleep").Field("status") == "failed" },
				)
			}
		})
		row(c, "a timeout and a cancel end the tree", func(t *testing.T, c *testkit.Client) {
			const late = "(touch started; until [ -e go ]; do sleep 0.2; done; touch late) & wait"
			c.Shell(late, "timeout_seconds", 1).Is("timeout").Holds("[exit_code] 124")
			c.Shell("rm -f started").Is("ok")
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() { _, _ = c.Try(ctx, "run_command", "command", late) }()
			c.Shell("until [ -e started ]; do sleep 0.05; done").Is("ok")
			cancel()
			testkit.Eventually(t, longestWait, "the record tells the two apart", func() bool {
				var timedOut, cancelled bool
				for _, record := range h.Records("outcome") {
					timedOut = timedOut || strings.HasPrefix(record.Reason, "timeout")
					cancelled = cancelled || strings.HasPrefix(record.Reason, "cancelled")
				}
				return timedOut && cancelled
			})
			c.Shell("touch go; sleep 1; ls late").Is("failed").Holds("No such file")
		})
		row(c, "an interrupt keeps output and variables", func(_ *testing.T, c *testkit.Client) {
			c.Python("kept = 7").Is("ok")
			c.Python(`print("step 1"); import time; time.sleep(90)`, "timeout_seconds", 2).Is("timeout").Holds("step 1")
			c.Python("kept").Prints("7")
		})
		row(c, "the interpreter dies", func(_ *testing.T, c *testkit.Client) {
			for _, code := range []string{"import os; os._exit(1)", "import ctypes; ctypes.string_at(0)"} {
				c.Python(code).Is("failed").Holds("variables were lost")
				c.Python("6 * 7").Prints("42").Lacks("lost")
			}
			c.Python("kept = 1; raise SystemExit(3)").Is("failed").Holds("[exit_code] 3").Lacks("lost")
			c.Python("kept").Prints("1")
		})
		row(c, "output keeps its order", func(_ *testing.T, c *testkit.Client) {
			c.Python(`import ctypes, os, subprocess
print(1); subprocess.run(["echo", "2"]); os.write(1, b"3\n"); ctypes.CDLL(None).puts(b"4"); print(5)`).Prints("1\n2\n3\n4\n5")
		})
		row(c, "asyncio, threads, processes and loopback", func(_ *testing.T, c *testkit.Client) {
			c.Python(`import asyncio, http.server, multiprocessing, threading, urllib.request
open("page.txt", "w").write("served")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever).start()
def fetch(host):
    return urllib.request.urlopen(f"http://{host}:{server.server_port}/page.txt").read().decode()
async def main():
    return await asyncio.gather(*(asyncio.to_thread(fetch, host) for host in ("localhost", "127.0.0.1")))
print(*asyncio.run(main()))`).Prints("served served")
			c.Python("print(*await main()); server.shutdown()").Prints("served served")
			c.Python("def square(n): return n * n\nwith multiprocessing.Pool(2) as pool: print(pool.map(square, [2, 3]))").
				Prints("[4, 9]")
		})
		row(c, "effects", func(_ *testing.T, c *testkit.Client) {
			c.Shell("mkdir fx && cd fx && touch old gone").Is("ok")
			c.Shell("cd fx && echo 1 >old && rm gone && mkdir -p a/b && touch a/b/new").
				Holds("changed /workspace/fx/old", "deleted /workspace/fx/gone", "/workspace/fx/a/b/new").Lacks("incomplete")
			c.Shell("cd fx && touch $(seq 500)").Is("ok").Holds("incomplete")
		})
		row(c, "a module written between calls", func(_ *testing.T, c *testkit.Client) {
			for _, name := range []string{"first", "second", "third"} {
				c.Call("write_file", "path", name+".py", "content", "NAME = __name__\n").Is("ok")
				c.Python("import " + name + "\nprint(" + name + ".NAME)").Prints(name)
			}
		})
	})
}

func TestMemoryAndDiskLimitsLeaveFilesWhole(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "sandbox: {limits: {memory: 256MiB, disk: 4MiB}}")
		c.Call("write_file", "path", "kept.txt", "content", "kept").Is("ok")
		c.Python("block = b'x' * (900 << 20)").Is("limit").Holds("memory", "256")
		c.Python("print(open('kept.txt').read())").Prints("kept")
		c.Shell("head -c 4000000 /dev/zero >filler").Is("ok")
		c.Call("write_file", "path", "kept.txt", "content", strings.Repeat("new text\n", 100_000)).Is("limit").Holds("space")
		c.Shell("cat kept.txt; echo; ls -A").Prints("kept\nfiller\nkept.txt")
	})
}
