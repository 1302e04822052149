package bench

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// remoteTenant is a caller whose sandbox is up, and knows its own number.
type remoteTenant struct {
	*testkit.Line
	token, want string
}

func remoteJoin(b *testing.B, h *testkit.Host, site *testkit.Site, n int) remoteTenant {
	token := h.QuickMint(fmt.Sprint("tenant-", n), time.Hour)
	line, err := site.Dial(token)
	testkit.Check(b, err)
	b.Cleanup(func() { line.Close() })
	_, err = line.Python("", fmt.Sprint("n = ", n))
	testkit.Check(b, err)
	return remoteTenant{line, token, fmt.Sprintln(n)}
}

func (r remoteTenant) time(b *testing.B, calls int) (times []time.Duration) {
	for range calls {
		began := time.Now()
		if got, err := r.Python("", "print(n)"); err != nil || got != r.want {
			b.Errorf("want %q, got %q, %v", r.want, got, err)
			break
		}
		times = append(times, time.Since(began))
	}
	return times
}

func remoteMedian(times []time.Duration) float64 {
	slices.Sort(times)
	if len(times) == 0 {
		return 0
	}
	return times[len(times)/2].Seconds() * 1000
}

func BenchmarkRemoteThroughput(b *testing.B) {
	const tenants, calls = 32, 300
	h := testkit.NewHost(b, testkit.Native)
	site := h.ServeHTTP()
	var all []remoteTenant
	for n := range tenants {
		all = append(all, remoteJoin(b, h, site, n))
	}
	rate := func(callers []remoteTenant) float64 {
		var running sync.WaitGroup
		began := time.Now()
		for _, tenant := range callers {
			running.Go(func() { tenant.time(b, calls) })
		}
		running.Wait()
		return float64(len(callers)*calls) / time.Since(began).Seconds()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rate(all[:1]), "one-tenant-calls/s")
	before := testkit.CPUTime(site.Server.Process.Pid)
	b.ReportMetric(rate(all), "calls/s")
	b.ReportMetric(
		float64((testkit.CPUTime(site.Server.Process.Pid)-before).Microseconds())/(tenants*calls),
		"server-cpu-us/call",
	)
}

// BenchmarkRemoteFlood times one tenant while another calls without pause on many connections: fewer than its
// queue holds, and more.
func BenchmarkRemoteFlood(b *testing.B) {
	const rounds, calls, mostFloodCalls = 2, 50, 100_000
	h := testkit.NewHost(b, testkit.Native)
	site := h.ServeHTTP()
	victim, flooder := remoteJoin(b, h, site, 1), remoteJoin(b, h, site, 2)
	for _, connections := range []int{64, 256} {
		var quiet, flooded []time.Duration
		for range rounds {
			quiet = append(quiet, victim.time(b, calls)...)
			var left atomic.Int64
			var flood sync.WaitGroup
			left.Store(mostFloodCalls)
			for range connections {
				line, err := site.Dial(flooder.token)
				testkit.Check(b, err)
				flood.Go(func() {
					defer line.Close()
					for left.Add(-1) > 0 {
						if got, err := line.Python(
							"",
							"print(n)",
						); err != nil ||
							got != flooder.want && !strings.Contains(got, "too many calls") {
							b.Errorf("the flood got %q, %v", got, err)
							return
						}
					}
				})
			}
			testkit.Eventually(
				b,
				time.Minute,
				"the flood is up",
				func() bool { return left.Load() < int64(mostFloodCalls-2*connections) },
			)
			flooded = append(flooded, victim.time(b, calls)...)
			if left.Swap(0) <= 0 {
				b.Error("the flood ended before the timing did")
			}
			flood.Wait()
		}
		b.ReportMetric(remoteMedian(quiet), "quiet-ms")
		b.ReportMetric(remoteMedian(flooded), fmt.Sprintf("flood-%d-ms", connections))
		b.ReportMetric(remoteMedian(flooded)/remoteMedian(quiet), fmt.Sprintf("x-quiet-%d", connections))
	}
	b.ReportMetric(0, "ns/op")
}

func BenchmarkRemoteHostile(b *testing.B) {
	for _, hostile := range testkit.HostileRequests() {
		b.Run(hostile.Name, func(b *testing.B) {
			h := testkit.NewHost(b, testkit.Native)
			site := h.ServeHTTP()
			tenant, pid := remoteJoin(b, h, site, 1), site.Server.Process.Pid
			b.ReportMetric(remoteMedian(tenant.time(b, 20)), "ordinary-call-ms")
			before, began := testkit.Kilobytes(pid, "VmHWM"), time.Now()
			site.Refuses(tenant.token, hostile)
			b.ReportMetric(time.Since(began).Seconds()*1000, "refusal-ms")
			b.ReportMetric(before/1024, "peak-before-MB")
			b.ReportMetric(testkit.Kilobytes(pid, "VmHWM")/1024, "peak-after-MB")
			b.ReportMetric(0, "ns/op")
		})
	}
}
