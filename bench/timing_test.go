// Package bench times Glovebox as a client sees it, with every protection on, beside a baseline in the same run.
// Each benchmark runs its own fixed loop, so use -benchtime 1x, as `make bench` does.
package bench

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// contender is one side of a race. between runs untimed before each of its turns.
type contender struct {
	name    string
	turns   int // in each round
	work    func()
	between func()
}

// race interleaves the contenders, and reports each one's median and p99, and the first one's ratio to the others.
func race(b *testing.B, rounds int, contenders ...contender) {
	times := make([][]time.Duration, len(contenders))
	for round := -1; round < rounds; round++ {
		for i, c := range contenders {
			for range max(c.turns, 1) {
				if c.between != nil {
					c.between()
				}
				began := time.Now()
				c.work()
				if round >= 0 {
					times[i] = append(times[i], time.Since(began))
				}
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	share := func(i int, q float64) float64 { return times[i][int(q*float64(len(times[i])))].Seconds() * 1000 }
	for i, c := range contenders {
		slices.Sort(times[i])
		b.ReportMetric(share(i, 0.5), c.name+"-ms")
		b.ReportMetric(share(i, 0.99), c.name+"-p99-ms")
		if i > 0 {
			b.ReportMetric(share(0, 0.5)/share(i, 0.5), "x-"+c.name)
		}
	}
}

// program is a contender that runs a command, which must print want.
func program(b *testing.B, name, want string, command func() *exec.Cmd) contender {
	return contender{name: name, work: func() {
		if output, err := command().CombinedOutput(); err != nil || string(output) != want {
			b.Fatalf("%s: %v: %s", name, err, output)
		}
	}}
}

func onBoth(b *testing.B, benchmark func(*testing.B, testkit.Target)) {
	for _, on := range []testkit.Target{testkit.Native, testkit.Docker} {
		b.Run(on.Name, func(b *testing.B) { benchmark(b, on) })
	}
}

func lightServer(b *testing.B, on testkit.Target, config string) (*testkit.Host, *testkit.Light) {
	h := testkit.NewHost(b, on)
	h.Configure(config)
	return h, testkit.StartLight(b, h.Command("serve"))
}
