package bench

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func shellJob(b *testing.B, name string, c *testkit.Light, line string) contender {
	arguments, _ := json.Marshal(map[string]string{"command": line})
	return contender{name: name, work: func() {
		if got := c.Call("run_command", string(arguments)); !strings.HasPrefix(got, "done\n") {
			b.Fatalf("%s: %.500s", name, got)
		}
	}}
}

// The workloads run in a folder on the host's disk on both sides.
func BenchmarkWorkload(b *testing.B) {
	for name, work := range map[string]string{
		"cpu":   `python3 -m test test_fractions test_decimal -m 'Py*' -m 'Fraction*' >/dev/null && python3 -c "import zlib, json; [zlib.compress(json.dumps(list(range(200000))).encode(), 9) for _ in range(6)]"`,
		"files": `cp -r /usr/lib/python3.11/test tree && cd tree && git init -q && git add . && git status -s >/dev/null && grep -r needle . >/dev/null; cd .. && rm -r tree`,
	} {
		b.Run(name, func(b *testing.B) {
			h := testkit.NewHost(b, testkit.Native)
			h.Write("work/.keep", "")
			c := testkit.StartLight(b, h.Command("serve", "--mount", h.Path("work")+":rw"))
			line := "cd work && " + work + " && echo done"
			race(
				b,
				7,
				shellJob(b, "glovebox", c, line),
				program(b, "outside", "done\n", func() *exec.Cmd { return h.Program("bash", "-c", line) }),
			)
		})
	}
}

// BenchmarkGuardian runs a test suite that starts many programs, with the default guardian and with none.
func BenchmarkGuardian(b *testing.B) {
	const suite = "python3 -m test test_json test_argparse test_shutil test_cmd_line_script >/dev/null && echo done"
	_, watched := lightServer(b, testkit.Native, "")
	_, unwatched := lightServer(b, testkit.Native, "guardian: {trace: 'off', decoys: false}")
	race(b, 5, shellJob(b, "guardian", watched, suite), shellJob(b, "none", unwatched, suite))
}
