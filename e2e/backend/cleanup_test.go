package backend

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func hostProcessWith(argument string) bool {
	lines, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, name := range lines {
		if content, _ := os.ReadFile(name); strings.Contains(string(content), argument) {
			return true
		}
	}
	return false
}

// leftBy lists what a server has on the host: containers, cgroups, mounts and staged files.
func leftBy(h *testkit.Host, pid int, server string) []string {
	left, _ := filepath.Glob(filepath.Join(h.Home, "run", "*"))
	if h.On.Backend == "docker" {
		left = append(
			left,
			strings.Fields(
				h.Exec(
					h.Program(testkit.Program(h.T, "docker"), "ps", "-aq", "--filter", "label=glovebox.server="+server),
				).Stdout,
			)...)
	}
	own, _ := os.ReadFile("/proc/self/cgroup")
	for _, match := range regexp.MustCompile(`(?m)^\d+:(\w*):(.*)$`).FindAllStringSubmatch(string(own), -1) {
		groups, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", match[1], match[2], fmt.Sprintf("glovebox-%d-*", pid)))
		left = append(left, groups...)
	}
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), h.Dir) {
		left = append(left, "a mount")
	}
	return left
}

func TestAKilledServerLeavesNothing(t *testing.T) {
	testkit.On(
		t,
		[]testkit.Target{testkit.Native, testkit.NativeUser, testkit.Docker, testkit.GVisor},
		func(t *testing.T, on testkit.Target) {
			h := testkit.NewHost(t, on)
			h.Write("data/file", "x")
			h.Configure("sandbox: {pool: 2}\nmounts: {data: {path: ~/data, mode: rw}}")
			c := h.Serve()
			marker := filepath.Base(h.Dir) + "-marker"
			c.Shell("setsid sh -c 'sleep 600; : " + marker + "' >/dev/null 2>&1 &").Is("ok")
			locks, _ := filepath.Glob(filepath.Join(h.Home, "run", "*.lock"))
			testkit.Eventually(
				t,
				time.Minute,
				"the probe sees something",
				func() bool { return len(locks) == 1 && (on == testkit.GVisor || hostProcessWith(marker)) },
			)
			pid, server := c.Server.Process.Pid, strings.TrimSuffix(filepath.Base(locks[0]), ".lock")
			testkit.Check(t, c.Server.Process.Kill())
			killed := time.Now()
			testkit.Eventually(
				t,
				time.Minute,
				"all is gone",
				func() bool { return !hostProcessWith(marker) && len(leftBy(h, pid, server)) == 0 },
			)
			t.Log("all was gone after", time.Since(killed))
			if h.Read("data/file") != "x" {
				t.Error("the clean-up touched the user's folder")
			}
		},
	)
}

func TestTheGuestRunsInAnImageWithAlmostNothing(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Docker}, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "sandbox: {image: glovebox-test-busybox}")
		c.Call("write_file", "path", "a", "content", "hello").Is("ok")
		c.Shell("cat a").Prints("hello")
		c.Python("1").Is("failed").Holds("python3 is not installed")
	})
}
