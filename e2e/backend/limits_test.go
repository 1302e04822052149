package backend

import (
	"strconv"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/sandbox"
)

// Each probe stops by itself, so that a missing limit fails the test and not the machine.
func TestEachLimitStopsItsProbe(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(
			t,
			on,
			"sandbox: {limits: {memory: 256MiB, processes: 40, open_files: 100, disk: 16MiB, output: 2KiB}}",
		)
		for _, probe := range []struct{ limit, value, code string }{
			{"open_files", "100", "def f():\n    held = [open('/dev/null') for _ in range(1000)]\nf()"},
			{"disk", "16MiB", "import time\nwith open('big', 'wb') as f:\n    for _ in range(40):\n        f.write(bytes(1 << 20))\n        f.flush()\ntime.sleep(25)"},
			{"processes", "40", "import subprocess, time\nchildren = []\ntry:\n    for _ in range(300):\n        children.append(subprocess.Popen(['sleep', '25']))\n    time.sleep(10)\nfinally:\n    for child in children:\n        child.kill()\n        child.wait()"},
			{"memory", "256MiB", "import time\nheld = []\nfor _ in range(90):\n    held.append(b'x' * (10 << 20))\n    time.sleep(0.01)\ntime.sleep(5)"},
		} {
			c.Call("write_file", "path", "kept", "content", "x").Is("ok")
			result := c.Python(probe.code).Is("limit").Holds("the " + probe.limit + " limit of " + probe.value)
			if result.Field("limit") != probe.limit {
				t.Errorf("the limit field is %q", result.Field("limit"))
			}
			if after := c.Shell("rm -f big; ls").Is("ok"); !strings.Contains(result.Text, "the sandbox ended") {
				after.Prints("kept")
			}
			c.Python("6 * 7").Prints("42")
		}
		flood := c.Shell("seq 20000; echo last").Is("ok").Holds("1\n2\n", "bytes omitted", "20000\nlast")
		if size := len(flood.Field("stdout")); size > 2100 {
			t.Errorf("%d bytes of output got past a limit of 2 KiB", size)
		}
	})
}

func TestTheCPULimitHolds(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "sandbox: {limits: {cpus: 0.5}}")
		if level(c, "cpu") != sandbox.Enforced {
			c.Python("import os\nlen(os.sched_getaffinity(0))").Prints("1")
			return
		}
		if on == testkit.GVisor || on == testkit.MicroVM {
			// A guest kernel's clocks count throttled time as used, so the share can't be read from inside.
			c.Shell("echo $OMP_NUM_THREADS").Prints("1")
			return
		}
		// A busy machine can only lower the share, so this bound can't fail by chance.
		share := c.Python("import time\nwall, cpu = time.monotonic(), time.process_time()\nwhile time.monotonic() < wall + 2:\n    pass\n(time.process_time() - cpu) / (time.monotonic() - wall)").
			Is("ok")
		if used, err := strconv.ParseFloat(strings.TrimSpace(share.Field("stdout")), 64); err != nil || used > 0.65 {
			t.Errorf("a limit of half a CPU let it use %s", share.Field("stdout"))
		}
	})
}
