package bench

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const (
	filesInLargeTree = 20_000
	filesMatch       = "tree/d0/f7.go:1:func rareName7() {}\n"
)

// filesHost has a folder called tree, of 10 KB source files, as its one mount.
func filesHost(b *testing.B, on testkit.Target, mode string, count int) *testkit.Host {
	h := testkit.NewHost(b, on)
	body := strings.Repeat("\tif err := store.Put(ctx, name, value); err != nil { return fmt.Errorf(\"saving the record: %w\", err) }\n", 100)[:10_000]
	for n := range count {
		h.Write(fmt.Sprintf("tree/d%d/f%d.go", n/100, n), fmt.Sprintf("func rareName%d() {}\n%s\n", n, body))
	}
	h.Configure("mounts: {tree: {path: ~/tree, mode: " + mode + "}}")
	return h
}

// BenchmarkReviewReady times from the server's launch to the first answer from inside the copy.
func BenchmarkReviewReady(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		h := filesHost(b, on, "review", filesInLargeTree)
		var server *testkit.Light
		// Each side starts with nothing left to delete or to write back.
		settle := func() {
			if server != nil {
				server.Close()
			}
			testkit.Check(b, os.RemoveAll(h.Path("home/tenants")))
			testkit.Check(b, os.RemoveAll(h.Path("copy")))
			testkit.Check(b, exec.Command("sync", "-f", h.Dir).Run())
		}
		copier := program(b, "cp", "", func() *exec.Cmd { return h.Program("cp", "-r", "tree", "copy") })
		copier.between = settle
		race(b, 3, contender{name: "review", between: settle, work: func() {
			server = testkit.StartLight(b, h.Command("serve"))
			server.Expect(
				"run_code",
				`{"code":"print(open('tree/d199/f19999.go').readline(), end='')"}`,
				"func rareName19999() {}\n",
			)
		}}, copier)
	})
}

// BenchmarkReviewCall times a call that changes a file, in a large copy and in a small one.
func BenchmarkReviewCall(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		var sides []contender
		for _, count := range []int{filesInLargeTree, 20} {
			server := testkit.StartLight(b, filesHost(b, on, "review", count).Command("serve"))
			sides = append(sides, contender{name: fmt.Sprint(count, "files"), turns: 20, work: func() {
				if text := server.Call(
					"run_code",
					`{"code":"with open('tree/d0/f7.go', 'a') as f: f.write('x')"}`,
				); !strings.Contains(
					text,
					"changed /workspace/tree/d0/f7.go",
				) {
					b.Fatal(text)
				}
			}})
		}
		race(b, 15, sides...)
	})
}

func BenchmarkSearchFiles(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		h := filesHost(b, on, "ro", filesInLargeTree)
		server := testkit.StartLight(b, h.Command("serve"))
		for _, search := range []struct{ name, pattern string }{{"word", `rareName7\b`}, {"choice", `rareName7\b|neverThere`}} {
			b.Run(search.name, func(b *testing.B) {
				race(b, 5, contender{name: "search", work: func() {
					if text := server.Call(
						"search_files",
						fmt.Sprintf(`{"pattern":%q}`, search.pattern),
					); text != "1 matching lines\n"+filesMatch {
						b.Fatal(text)
					}
				}}, program(b, "grep", filesMatch, func() *exec.Cmd { return h.Program("grep", "-rnE", search.pattern, "tree") }))
			})
		}
	})
}

// BenchmarkOutputMemory gives the server's peak memory after a run that prints 1 GB, over what it held before.
func BenchmarkOutputMemory(b *testing.B) {
	onBoth(b, func(b *testing.B, on testkit.Target) {
		_, server := lightServer(b, on, "")
		server.Expect("run_code", `{"code":"1"}`, "1\n")
		before := testkit.Kilobytes(server.Server.Process.Pid, "VmRSS")
		if text := server.Call(
			"run_command",
			`{"command":"yes a line of output | head -c 1000000000"}`,
		); !strings.Contains(
			text,
			fmt.Sprintf("[%d bytes omitted]", 1_000_000_000-16<<10),
		) {
			b.Fatalf("%.300s", text)
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(before/1000, "before-MB")
		b.ReportMetric((testkit.Kilobytes(server.Server.Process.Pid, "VmHWM")-before)/1000, "added-MB")
	})
}
