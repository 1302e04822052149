// Package backend is the suite that every back end must pass.
package backend

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestOrdinaryWork(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "sandbox: {pool: 1}")
		c.Call("write_file", "path", "sales.csv", "content", "item,qty\nbolt,4\nnut,38\n").Is("ok")
		c.Python("import csv\ntotal = sum(int(row['qty']) for row in csv.DictReader(open('sales.csv')))").Prints("")
		c.Python("open('total.txt', 'w').write(str(total))\ntotal").Prints("42").Holds("created /workspace/total.txt")
		if got := c.Call("read_file", "path", "total.txt").Is("ok").Field("content"); got != "42" {
			t.Errorf("read %q", got)
		}
		c.Python("def f():\n    return 1 / 0\nf()").Is("failed").Holds("return 1 / 0", "ZeroDivisionError").Lacks("driver")
		c.Python("let n = 6", "language", "javascript").Prints("")
		c.Python("n * 7", "language", "js").Prints("42")
		c.Python("n=6; cd /tmp", "language", "bash").Prints("")
		c.Python("echo $((n * 7)) $PWD", "language", "sh").Prints("42 /tmp")
		c.Shell("cat total.txt - ; exit 3", "stdin", "!").Is("failed").Holds("42!", "[exit_code] 3")

		c.Shell("mkdir old && touch old/a").Holds("created /workspace/old/a")
		c.Shell("mv old new").Holds("created /workspace/new/a", "deleted /workspace/old/")

		c.Python("import os\nprint(os.listdir(), 'total' in dir())", "fresh", true).Prints("[] False")
		c.Python("total").Prints("42")
		c.Call("checkpoint", "name", "before").Is("ok")
		c.Call("reset_sandbox").Is("ok")
		c.Python("import os\nprint(os.listdir(), 'total' in dir())").Prints("[] False").Lacks("[notice]")
		c.Call("restore", "name", "before").Is("ok")
		c.Call("export_files", "paths", []string{"total.txt"}).Is("ok")
		if got := h.Read("glovebox-output/total.txt"); got != "42" {
			t.Errorf("exported %q", got)
		}
		h.Must("audit", "verify")
	})
}

func TestTimeoutAndCancelEndTheWholeTree(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "")
		bystander := c.Shell("sleep 600", "background", true).Is("running").Field("job")
		survivors := "ps -eo args | grep -c '^sleep 30[12]$'; true"
		c.Shell("setsid sleep 301 & (sleep 302 &); wait", "timeout_seconds", 2).Is("timeout").Holds("[exit_code] 124")
		c.Shell(survivors).Prints("0")

		c.Python("import subprocess, time\nkept = 7").Is("ok")
		c.Python("subprocess.Popen(['setsid', 'sleep', '301'])\nprint('step 1')\ntime.sleep(90)", "timeout_seconds", 2).
			Is("timeout").
			Holds("step 1")
		c.Python("kept").Prints("7")
		c.Shell(survivors).Prints("0")

		ctx, cancel := context.WithCancel(t.Context())
		go func() { _, _ = c.Try(ctx, "run_command", "command", "setsid sleep 301 & sleep 302") }()
		count := func() string { return strings.TrimSpace(c.Shell(survivors).Field("stdout")) }
		testkit.Eventually(t, 40*time.Second, "both have started", func() bool { return count() == "2" })
		cancel()
		testkit.Eventually(t, 40*time.Second, "both are gone, and the record says why", func() bool {
			for _, record := range h.Records("outcome") {
				if strings.HasPrefix(record.Reason, "cancelled") {
					return count() == "0"
				}
			}
			return false
		})
		c.Call("read_job", "job", bystander).Is("running")
		c.Call("stop_job", "job", bystander).Is("ok")
	})
}

func TestAReviewMountReachesTheHostOnlyWhenApplied(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Write("app/main.py", "print(1)\n")
		h.Write("app/old.txt", "old\n")
		h.Write("app/notes.txt", "first\n")
		c := h.Serve("--mount", h.Path("app")+":review")
		c.Shell("cd app && sed -i s/1/2/ main.py && rm old.txt && mkdir lib && echo new >lib/new.txt").Is("ok")
		h.Write("app/notes.txt", "saved in an editor\n")
		c.Shell("cat app/notes.txt").Prints("saved in an editor")
		c.Call("review_changes").
			Is("ok").
			Holds("-print(1)", "+print(2)", "deleted old.txt", "created lib/new.txt").
			Lacks("notes.txt")
		if h.Read("app/main.py") != "print(1)\n" || !h.Has("app/old.txt") || h.Has("app/lib") {
			t.Fatal("the host changed before apply_changes")
		}
		c.Call("apply_changes").Is("ok")
		if h.Read("app/main.py") != "print(2)\n" || h.Has("app/old.txt") || h.Read("app/lib/new.txt") != "new\n" {
			t.Fatal("the host lacks the changes")
		}
	})
}
