package authority

import (
	"context"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

var itoa = strconv.Itoa

// pulse is a job that shows on the host whether it runs.
const pulse = "while :; do echo >>app/pulse; sleep 0.05; done"

func beats(h *testkit.Host) int64 {
	info, err := os.Stat(h.Path("app/pulse"))
	if err != nil {
		return 0
	}
	return info.Size()
}

func awaitPulse(h *testkit.Host) {
	h.T.Helper()
	before := beats(h)
	testkit.Eventually(h.T, longestWait, "the job runs", func() bool { return beats(h) > before })
}

func awaitStillness(h *testkit.Host) {
	h.T.Helper()
	testkit.Eventually(h.T, longestWait, "the job is still", func() bool {
		before := beats(h)
		time.Sleep(time.Second)
		return beats(h) == before
	})
}

// shutOut reports whether the server refuses a client's token.
func shutOut(c *testkit.Client) bool {
	result, err := c.Try(context.Background(), "stop_job", "job", "none")
	return err != nil && strings.Contains(err.Error(), "Unauthorized") || err == nil && result.Field("status") == "denied"
}

func TestANarrowedTokenGetsLessAndNothingOfItsParents(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", "")
		site := h.ServeHTTP()
		token := h.Mint("boss", "--mount", "app:rw", "--delegable")
		parent := site.Client(token)
		parent.Python("mine = 7\nopen('own.txt', 'w').close(); open('app/by-parent', 'w').close()").Is("ok")
		parent.Call("checkpoint", "name", "saved").Is("ok")
		job := parent.Shell("sleep 600", "background", true).Is("running").Field("job")

		reader := site.Client(h.Must("token", "narrow", token, "--mount", "app:ro"))
		reader.Shell("cat app/readme").Prints("hello")
		reader.Call("write_file", "path", "app/by-child", "content", "x").Is("failed").Holds("read-only")
		reader.Python("open('app/by-child', 'w')").Is("failed").Holds("Read-only")
		reader.Shell("touch app/by-child").Is("failed").Holds("Read-only")
		if !h.Has("app/by-parent") || h.Has("app/by-child") {
			t.Error("only the parent may write")
		}
		for _, less := range []*testkit.Client{reader, site.Client(h.Mint("boss", "--mount", "app:ro"))} {
			less.Python("import os\nprint('mine' in dir(), os.path.exists('own.txt'))").Prints("False False")
			less.Call("read_job", "job", job).Is("failed")
			less.Call("stop_job", "job", job).Is("failed")
			less.Call("restore", "name", "saved").Is("failed")
		}
		renewed := site.Client(h.Mint("boss", "--mount", "app:rw", "--ttl", "2h", "--max-calls", "99"))
		renewed.Python("mine").Prints("7")
		renewed.Call("read_job", "job", job).Is("running")
		renewed.Call("restore", "name", "saved").Is("ok")
	})
}

func TestTwoServersSpendOneBudgetExactly(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", "")
		root := h.Mint("boss", "--mount", "app:rw", "--max-calls", "50", "--delegable")
		var calls sync.WaitGroup
		var mu sync.Mutex
		statuses := map[string]int{}
		var clients []*testkit.Client
		for _, holder := range []string{"a", "b"} {
			clients = append(clients, h.ServeWith(h.Must("token", "narrow", root, "--holder", holder), nil))
		}
		for i := range 200 {
			calls.Go(func() {
				// A call that found the queue too slow has spent nothing, and is made again.
				status := "unavailable"
				for try := 0; status == "unavailable" && try < 5; try++ {
					result, err := clients[i%2].Try(t.Context(), "write_file", "path", "app/call-"+itoa(i), "content", "x")
					status = "error"
					if err == nil {
						status = result.Field("status")
					}
				}
				mu.Lock()
				defer mu.Unlock()
				statuses[status]++
			})
		}
		calls.Wait()
		files, _ := os.ReadDir(h.Path("app"))
		if statuses["ok"] != 50 || statuses["denied"] != 150 || len(files) != 1+50 {
			t.Errorf("%v, and %d files", statuses, len(files)-1)
		}
		h.ServeWith(root, nil).Shell("true").Is("denied").Holds("budget")
	})
}

func TestBudgetsOfRateAndCPU(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", "")
		site := h.ServeHTTP()
		c := site.Client(h.Mint("rate", "--calls-per-minute", "2"))
		c.Call("stop_job", "job", "none").Is("failed")
		c.Call("stop_job", "job", "none").Is("failed")
		if wait, _ := strconv.Atoi(c.Shell("true").Is("denied").Field("retry_after_seconds")); wait < 1 || wait > 60 {
			t.Errorf("retry after %d s", wait)
		}

		c = site.Client(h.Mint("cpu", "--cpu-seconds", "1"))
		c.Shell("timeout 30 sh -c 'while :; do :; done'", "background", true).Is("running")
		h.Recorded("job", "its end", func(r *audit.Record) bool { return strings.Contains(r.Reason, "budget") })
		c.Shell("true").Is("denied").Holds("budget")

		c = site.Client(h.Mint("calls", "--max-calls", "2", "--mount", "app:rw"))
		c.Shell(pulse, "background", true).Is("running")
		awaitPulse(h)
		c.Shell("sleep 1.5; echo last").Prints("last")
		lifecycle(h, "frozen: its budget of calls is spent")
		awaitStillness(h)
	})
}

func TestRevocationStopsJobsBelow(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", "")
		root := h.Mint("boss", "--mount", "app:rw", "--delegable")
		middle := h.Must("token", "narrow", root, "--holder", "middle", "--delegable")
		c := h.ServeWith(h.Must("token", "narrow", middle, "--holder", "leaf"), nil)
		c.Shell("setsid sh -c '"+pulse+"' & sleep 600", "background", true).Is("running")
		awaitPulse(h)
		h.Must("token", "revoke", middle)
		h.Recorded("job", "its end", func(r *audit.Record) bool { return strings.Contains(r.Reason, "revoked") })
		awaitStillness(h)
		c.Shell("true").Is("denied").Holds("revoked")

		c = h.ServeWith(root, nil)
		c.Call("stop_job", "job", "none").Is("failed")
		h.Must("token", "revoke", "--subject", "boss")
		testkit.Eventually(t, longestWait, "the subject is refused", func() bool { return shutOut(c) })
	})
}

func TestExpiryFreezesAndRenewalThaws(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", "")
		site := h.ServeHTTP()
		// The token has to outlast the sandbox's start, however slow the machine is.
		job := ""
		for ttl := 4; job == "" && ttl <= 64; ttl *= 2 {
			c := site.Client(h.Mint("ada", "--mount", "app:rw", "--ttl", itoa(ttl)+"s"))
			if result, err := c.Try(t.Context(), "run_command", "command", pulse, "background", true); err == nil {
				job = result.Field("job")
			}
		}
		lifecycle(h, "frozen: its token expired")
		awaitStillness(h)
		site.Client(h.Mint("ada", "--mount", "app:rw")).Call("read_job", "job", job).Is("running")
		awaitPulse(h)
	})
}

func TestKeyRotationOverlaps(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", "")
		old := h.ServeWith(h.Mint("ada"), nil)
		own, site := h.Serve(), h.ServeHTTP()
		h.Must("keys", "rotate", "--overlap", "1h")
		if shutOut(old) || shutOut(site.Client(h.Mint("ada"))) {
			t.Fatal("both keys must work during the overlap")
		}
		h.Must("keys", "rotate", "--overlap", "0")
		testkit.Eventually(t, longestWait, "the old key is refused", func() bool { return shutOut(old) })
		if shutOut(own) || shutOut(site.Client(h.Mint("ada"))) {
			t.Fatal("the new key must work without a restart")
		}
	})
}
