package backend

import (
	"os"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestCodeCannotSlipItsJobOrStarveTheGuest(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "")
		c.Python("import os, resource, threading\nresource.setrlimit(resource.RLIMIT_RSS, (1 << 50, -1))").Is("failed")
		c.Python("os.setpriority(os.PRIO_PROCESS, 1, 19)").Is("failed").Holds("PermissionError")
		c.Python("os.sched_setscheduler(1, os.SCHED_IDLE, os.sched_param(0))").Is("failed").Holds("PermissionError")
		c.Python("os.setpriority(os.PRIO_PROCESS, 0, 19)").Is("ok")
		c.Python("import time\ndef spin():\n    end = time.time() + 25\n    while time.time() < end:\n        pass\nthreading.Thread(target=spin).start()\ntime.sleep(25)",
			"timeout_seconds", 1).
			Is("timeout")
	})
}

func TestChildrenThatNobodyWaitsForSpendTheBudget(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		c := h.ServeWith(h.Mint("agent", "--cpu-seconds", "1s"), nil)
		c.Python(`
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(100):
    if os.fork() == 0:
        while time.process_time() < 0.1:
            pass
        os._exit(0)
    time.sleep(0.25)`).Is("denied").Holds("budget")
	})
}

func TestAJobIsKilledWhenTheHostReplacesAMaskedFile(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Write("app/.env", "KEY=old")
		c := h.Serve("--mount", h.Path("app"))
		job := c.Shell("sleep 30; cat app/.env", "background", true).Is("running").Field("job")
		testkit.Check(t, os.Rename(h.Write("saved", "KEY=new-value"), h.Path("app/.env")))
		c.Call("read_job", "job", job, "wait_seconds", 40).
			Is("failed").
			Holds("app/.env, which has to be masked").
			Lacks("new-value")
		c.Shell("cat app/.env").Prints("")
	})
}

func TestAJobThatFillsAReviewCopyIsKilled(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Native}, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Write("app/file", "x")
		h.Configure("storage: {quota: 32MiB}\nmounts: {app: {path: ~/app, mode: review}}")
		c := h.Serve()
		c.Shell("for i in $(seq 60); do fallocate -l 32M app/$i; sleep 0.2; done").Is("limit").Holds("storage quota")
		c.Call("reset_sandbox").Is("ok")
		testkit.Eventually(
			t,
			time.Minute,
			"there is room again",
			func() bool { return c.Shell("ls app").Text == "file\n[effects] programs /usr/bin/ls" },
		)
	})
}

func TestCodeThatContinuesItselfThroughAFreezeIsKilled(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		c := h.ServeWith(h.Mint("agent", "--max-calls", "3"), nil)
		c.Call("write_file", "path", "wake.py", "content", `
import ctypes, os, signal, struct, time
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
SIGCONT, EVERY_20_MS = 18, struct.pack("4l", 0, 20000000, 0, 20000000)
signal.signal(SIGCONT, lambda *_: None)
for _ in range(4):
    assert libc.timer_create(1, struct.pack("lii48x", 0, SIGCONT, 0), ctypes.byref(timer)) == 0
    libc.timer_settime(timer, 0, EVERY_20_MS, None)
    time.sleep(0.005)
os.mkdir("armed")
for _ in range(2800):
    time.sleep(0.01)`).Is("ok")
		c.Shell("python3 wake.py", "background", true).Is("running")
		// This call spends the budget, which freezes the sandbox.
		c.Shell("until [ -d armed ]; do sleep 0.1; done").Is("ok")
		testkit.Eventually(t, time.Minute, "the job has ended", func() bool { return len(h.Records("job")) > 0 })
		if ended := h.Records("job")[0]; ended.Status != "killed" {
			t.Errorf("the job ended as %s: %s", ended.Status, ended.Reason)
		}
	})
}
