package bench

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const (
	printOne = `{"code":"print(1)"}`
	freshOne = `{"code":"print(1)","fresh":true}`
)

func barePython(b *testing.B, h *testkit.Host) contender {
	return program(b, "python", "1\n", func() *exec.Cmd { return h.Program("/usr/bin/python3", "-c", "print(1)") })
}

func hardenedRun(b *testing.B, h *testkit.Host, arguments ...string) *exec.Cmd {
	return h.Program(
		testkit.Program(b, "docker"),
		append(strings.Fields("run --rm --network none --read-only --cap-drop ALL --security-opt no-new-privileges "+
			"--memory 2g --cpus 2 --pids-limit 512 --tmpfs /tmp --log-driver none"), arguments...)...)
}

func dockerRun(b *testing.B, h *testkit.Host) contender {
	return program(
		b,
		"docker-run",
		"1\n",
		func() *exec.Cmd { return hardenedRun(b, h, "glovebox-sandbox", "python3", "-c", "print(1)") },
	)
}

func BenchmarkRepeat(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		h, c := lightServer(b, on, "")
		race(
			b,
			50,
			contender{name: "glovebox", turns: 20, work: func() { c.Expect("run_code", printOne, "1\n") }},
			barePython(b, h),
		)
	})
}

func BenchmarkFreshFromThePool(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		h := testkit.NewHost(b, on)
		c, holds := pooledServer(b, h)
		c.Expect("run_code", freshOne, "1\n")
		filled := func() {
			holds(4) // two on disk, and two in memory for fresh calls
			time.Sleep(50 * time.Millisecond)
		}
		python, container := barePython(b, h), dockerRun(b, h)
		python.between = filled
		race(
			b,
			15,
			contender{name: "glovebox", turns: 2, between: filled, work: func() { c.Expect("run_code", freshOne, "1\n") }},
			python,
			container,
		)
		// What the pool hides: the rate once it has run dry.
		const calls = 20
		began := time.Now()
		for range calls {
			c.Expect("run_code", freshOne, "1\n")
		}
		b.ReportMetric(calls/time.Since(began).Seconds(), "dry-calls/s")
	})
}

// BenchmarkFreshWithNoPool is also the cost of one refill.
func BenchmarkFreshWithNoPool(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		h, c := lightServer(b, on, "")
		ours := contender{name: "glovebox", turns: 5, work: func() { c.Expect("run_code", freshOne, "1\n") }}
		baseline, rounds := dockerRun(b, h), 4
		if on == testkit.Native {
			bwrap := testkit.Program(b, "bwrap")
			baseline, rounds = program(b, "bubblewrap", "1\n", func() *exec.Cmd {
				return h.Program(
					bwrap,
					strings.Fields(
						"--unshare-all --die-with-parent --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 "+
							"--proc /proc --dev /dev --tmpfs /tmp /usr/bin/python3 -c print(1)",
					)...)
			}), 20
		}
		baseline.turns = 5
		race(b, rounds, ours, baseline)
	})
}

func BenchmarkCommand(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		h, c := lightServer(b, on, "")
		docker := testkit.Program(b, "docker")
		container := strings.TrimSpace(h.Exec(hardenedRun(b, h, "-d", "glovebox-sandbox", "sleep", "120")).Stdout)
		defer h.Exec(h.Program(docker, "rm", "-f", container))
		race(
			b,
			25,
			contender{
				name:  "glovebox",
				turns: 20,
				work:  func() { c.Expect("run_command", `{"command":"true"}`, "ok, with no output") },
			},
			program(b, "docker-exec", "", func() *exec.Cmd { return h.Program(docker, "exec", container, "true") }),
		)
	})
}

func referenceServer(b *testing.B, h *testkit.Host) *exec.Cmd {
	return h.Program(
		testkit.Program(b, "node"),
		filepath.Join(testkit.Root(), "e2e/node/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"),
		h.Path("data"),
	)
}

func BenchmarkReadFile(b *testing.B) {
	h := testkit.NewHost(b, testkit.Native)
	content := strings.Repeat("Sixty-four bytes of ordinary text, as one finds in a source file\n"[1:], 64)
	path := h.Write("data/file.txt", content)
	ours, theirs := testkit.StartLight(
		b,
		h.Command("serve", "--mount", h.Path("data")),
	), testkit.StartLight(
		b,
		referenceServer(b, h),
	)
	arguments := fmt.Sprintf(`{"path":%q}`, path)
	race(b, 50, contender{name: "glovebox", turns: 20, work: func() { ours.Expect("read_file", arguments, content) }},
		contender{name: "reference", turns: 20, work: func() { theirs.Expect("read_text_file", arguments, content) }})
}

func BenchmarkStart(b *testing.B) {
	h := testkit.NewHost(b, testkit.Native)
	h.Configure("sandbox: {pool: 2}")
	h.Write("data/file.txt", "")
	var last *testkit.Light
	starter := func(name string, command func() *exec.Cmd) contender {
		return contender{name: name, between: func() {
			if last != nil {
				last.Close()
			}
		}, work: func() {
			if last = testkit.StartLight(b, command()); len(last.Request("tools/list", "{}").Tools) < 10 {
				b.Fatal("too few tools")
			}
		}}
	}
	race(
		b,
		20,
		starter("glovebox", func() *exec.Cmd { return h.Command("serve") }),
		starter("reference", func() *exec.Cmd { return referenceServer(b, h) }),
	)
}

func BenchmarkIdle(b *testing.B) {
	_, c := lightServer(b, testkit.Native, "sandbox: {pool: 2}")
	c.Expect("run_code", printOne, "1\n")
	time.Sleep(4 * time.Second)
	server := c.Server.Process.Pid
	guests := testkit.Children(server, "glovebox-guest")
	ours := append([]int{server}, guests...)
	var guestMemory float64
	for _, guest := range guests {
		launcher := testkit.Children(guest, "glovebox-guest")[0]
		guestMemory, ours = max(
			guestMemory,
			testkit.Kilobytes(guest, "RssAnon")+testkit.Kilobytes(launcher, "RssAnon"),
		), append(
			ours,
			launcher,
		)
	}
	used := func() (total time.Duration) {
		for _, pid := range ours {
			total += testkit.CPUTime(pid)
		}
		return total
	}
	const idle = 10 * time.Second
	before := used()
	time.Sleep(idle)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*float64(used()-before)/float64(idle), "cpu-%")
	b.ReportMetric(testkit.Kilobytes(server, "VmRSS")/1024, "server-MB")
	b.ReportMetric(testkit.Kilobytes(server, "RssAnon")/1024, "server-own-MB")
	b.ReportMetric(guestMemory/1024, "guest-and-launcher-MB")
}
