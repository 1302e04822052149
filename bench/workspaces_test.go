package bench

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// inMemory is the last commit whose sandboxes kept their files in memory, and nothing on disk.
const inMemory = "78e6553"

// pooledServer gives a server with a pool, and a wait until that holds so many sandboxes.
func pooledServer(b *testing.B, h *testkit.Host) (*testkit.Light, func(ready float64)) {
	h.Configure("sandbox: {pool: 2}\ntelemetry: {metrics: '127.0.0.1:0'}")
	c := testkit.StartLight(b, h.Command("serve"))
	log := c.Server.Stderr.(*testkit.Log).String()
	metrics := "http://" + regexp.MustCompile(`"metrics":"([^"]+)"`).FindStringSubmatch(log)[1] + "/metrics"
	return c, func(ready float64) {
		testkit.Eventually(
			b,
			time.Minute,
			"the pool is full",
			func() bool { return testkit.Metric(b, metrics, "sandbox_pool_ready") == ready },
		)
	}
}

// BenchmarkKeepingWork sets what lasting workspaces cost a call against a build that had none.
func BenchmarkKeepingWork(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		earlierHost := testkit.NewHost(b, on)
		earlierHost.UseCommit(inMemory)
		ours, oursHolds := pooledServer(b, testkit.NewHost(b, on))
		earlier, earlierHolds := pooledServer(b, earlierHost)
		for _, c := range []*testkit.Light{ours, earlier} {
			c.Expect("run_code", printOne, "1\n")
			c.Expect("run_code", freshOne, "1\n")
		}
		filled := func() {
			oursHolds(4) // two on disk, and two in memory for fresh calls
			earlierHolds(2)
			time.Sleep(100 * time.Millisecond)
		}
		both := func(arguments string, turns int, between func()) []contender {
			return []contender{
				{name: "glovebox", turns: turns, between: between, work: func() { ours.Expect("run_code", arguments, "1\n") }},
				{name: inMemory, turns: turns, between: between, work: func() { earlier.Expect("run_code", arguments, "1\n") }},
			}
		}
		filled()
		b.Run("repeat", func(b *testing.B) { race(b, 200, both(printOne, 20, nil)...) })
		b.Run("fresh", func(b *testing.B) { race(b, 60, both(freshOne, 1, filled)...) })
	})
}

// BenchmarkFirstCallAfterARestart has a home of 500 MB in 20,000 files beside one that is empty.
func BenchmarkFirstCallAfterARestart(b *testing.B) {
	restarted := func(name, fill string) contender {
		h := testkit.NewHost(b, testkit.Native)
		c, holds := pooledServer(b, h)
		if got := c.Call(
			"run_command",
			`{"command":"set -e; touch note; `+fill+`echo filled"}`,
		); !strings.HasPrefix(
			got,
			"filled",
		) {
			b.Fatal(got)
		}
		return contender{
			name: name,
			between: func() {
				c.Close()
				c, holds = pooledServer(b, h)
				holds(2)
				time.Sleep(100 * time.Millisecond)
			},
			work: func() {
				if got := c.Call("run_code", printOne); !strings.HasPrefix(got, "1\n[notice] this workspace was last used") {
					b.Fatal(got)
				}
			},
		}
	}
	const packages = "head -c 1M /dev/zero >/tmp/part; for i in $(seq 500); do mkdir -p ~/.local/share/$i; split -n 40 /tmp/part ~/.local/share/$i/; done; "
	race(b, 30, restarted("full", packages), restarted("empty", ""))
}
