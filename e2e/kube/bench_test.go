package kube

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// BenchmarkCalls runs its own loops: .ci/kube go test -run '^$' -bench . -benchtime 1x ./e2e/kube
func BenchmarkCalls(b *testing.B) {
	const namespace = "bench-sandboxes"
	h := hostFor(b, "bench", namespace, "pool: 1", "")
	l := testkit.StartLight(b, h.Command("serve"))
	median := func(unit string, turns int, before, work func()) {
		var times []time.Duration
		for range turns {
			before()
			began := time.Now()
			work()
			times = append(times, time.Since(began))
		}
		slices.Sort(times)
		b.ReportMetric(times[turns/2].Seconds()*1000, unit)
	}
	nothing := func() {}
	running := func() []string {
		return strings.Fields(kubectl(b, namespace, "get", "pods", "--field-selector", "status.phase=Running", "-o", "name"))
	}
	refilled := func() {
		testkit.Eventually(
			b,
			longestWait,
			"the pool is full",
			func() bool { time.Sleep(time.Second); return len(running()) == 2 },
		)
		time.Sleep(2 * time.Second)
	}
	repeat := func() { l.Expect("run_code", `{"code":"6*7"}`, "42\n") }
	fresh := func() { l.Expect("run_code", `{"code":"6*7","fresh":true}`, "42\n") }
	repeat()
	refilled()
	b.ReportMetric(0, "ns/op")
	median("repeat-ms", 500, nothing, repeat)
	pod := running()[0]
	median("kubectl-exec-ms", 9, nothing, func() {
		if got := kubectl(b, namespace, "exec", pod, "-c", "sandbox", "--", "python3", "-c", "print(6*7)"); got != "42" {
			b.Fatal(got)
		}
	})
	median("fresh-pooled-ms", 5, refilled, fresh)
	median("fresh-unpooled-ms", 5, nothing, fresh)

	usage := l.Call(
		"run_command",
		`{"command":"cat /sys/fs/cgroup/memory.current 2>/dev/null || cat /sys/fs/cgroup/memory/memory.usage_in_bytes"}`,
	)
	bytes, err := strconv.ParseFloat(strings.Fields(usage)[0], 64)
	testkit.Check(b, err)
	b.ReportMetric(bytes/(1<<20), "container-MiB")
}
