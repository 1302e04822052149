// Package soak holds a server to its promises under long use and under faults. GLOVEBOX_TEST_SOAK sets how many
// calls the long run makes; `make soak` makes 100,000.
package soak

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func mixedCalls(t *testing.T, c *testkit.Light, count int) {
	for i := range count {
		switch {
		case i%500 == 499:
			c.Expect(
				"reset_sandbox",
				`{}`,
				"the sandbox is gone, with its home and installed packages, and the next call gets a new one",
			)
		case i%200 == 100:
			c.Expect("run_code", `{"code":"6*7","fresh":true}`, "42\n")
		case i%10 == 0:
			c.Expect("write_file", fmt.Sprintf(`{"path":"/tmp/f","content":"%06d"}`, i), "wrote 6 bytes to /tmp/f")
		case i%10 == 1 && i%200 != 101:
			c.Expect("read_file", `{"path":"/tmp/f"}`, fmt.Sprintf("%06d", i-1))
		case i%10 == 2:
			c.Expect("run_command", `{"command":"echo hi"}`, "hi\n")
		case i%10 == 3:
			if got := c.Call("read_file", `{"pth":"x"}`); !strings.HasPrefix(got, "invalid") {
				t.Fatal(got)
			}
		default:
			c.Expect("run_code", fmt.Sprintf(`{"code":"%d+1"}`, i), fmt.Sprintln(i+1))
		}
	}
}

func count(pattern string) float64 {
	found, _ := filepath.Glob(pattern)
	return float64(len(found))
}

func TestLongUseLeavesEverythingFlat(t *testing.T) {
	calls, err := strconv.Atoi(cmp.Or(os.Getenv("GLOVEBOX_TEST_SOAK"), "3000"))
	testkit.Check(t, err)
	h := testkit.NewHost(t, testkit.Native)
	h.Write("data/file", "x")
	h.Write("tmp/.keep", "")
	h.Env = append(h.Env, "TMPDIR="+h.Path("tmp"))
	h.Configure("sandbox: {pool: 1}\nmounts: {data: {path: ~/data}}\ntelemetry: {metrics: '127.0.0.1:0'}")
	c := testkit.StartLight(t, h.Command("serve"))
	pid, log := c.Server.Process.Pid, c.Server.Stderr.(*testkit.Log)
	listening := regexp.MustCompile(`"metrics":"([^"]+)"`)
	testkit.Eventually(t, time.Minute, "the log names the listener", func() bool { return listening.MatchString(log.String()) })
	metrics := "http://" + listening.FindStringSubmatch(log.String())[1] + "/metrics"
	own, _ := os.ReadFile("/proc/self/cgroup")
	group := append(regexp.MustCompile(`:pids:(.*)`).FindStringSubmatch(string(own)), "", "")[1]
	// The pool has one on disk, and one in memory for fresh calls.
	measure := func() map[string]float64 {
		testkit.Eventually(t, time.Minute, "only the pool's sandboxes are left", func() bool {
			return testkit.Metric(t, metrics, "sandbox_pool_ready") == 2 && len(testkit.Children(pid, "glovebox-guest")) == 2
		})
		mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", pid))
		return map[string]float64{
			"megabytes": testkit.Kilobytes(pid, "RssAnon") / 1024, "goroutines": testkit.Metric(t, metrics, "go_goroutines"),
			"descriptors": count(fmt.Sprintf("/proc/%d/fd/*", pid)), "mounts": float64(strings.Count(string(mounts), h.Dir)),
			"cgroups":         count(filepath.Join("/sys/fs/cgroup/pids", group, fmt.Sprintf("glovebox-%d-*", pid))),
			"temporary files": count(h.Path("tmp/*")) + count(h.Home+"/run/*") + count(h.Home+"/run/*/*"),
		}
	}
	const warmUp = 1000
	mixedCalls(t, c, warmUp)
	before := measure()
	mixedCalls(t, c, (calls-warmUp)/500*500)
	after := measure()
	for name, slack := range map[string]float64{"megabytes": 12, "goroutines": 6, "descriptors": 6, "mounts": 0, "cgroups": 1, "temporary files": 0} {
		t.Logf("%s: %.0f, then %.0f", name, before[name], after[name])
		if after[name] > before[name]+slack {
			t.Errorf("%s grew", name)
		}
	}
	c.Close()
	h.Must("audit", "verify")
}
