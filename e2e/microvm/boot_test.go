package microvm

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// BenchmarkBoot times the first call of a server with no pool, beside the same on native, and reads the VMM's memory.
func BenchmarkBoot(b *testing.B) {
	if os.Getenv("GLOVEBOX_TEST_BACKENDS") != "microvm" {
		b.Skip("run this through .ci/microvm")
	}
	const rounds = 5
	figures := map[string][]float64{}
	note := func(unit string, value float64) { figures[unit] = append(figures[unit], value) }
	for range rounds {
		for _, on := range []testkit.Target{testkit.Native, testkit.MicroVM} {
			_, c := testkit.Serve(b, on, "")
			began := time.Now()
			c.Call("write_file", "path", "a", "content", "6 * 7").Is("ok")
			note(on.Name+"-boot-ms", time.Since(began).Seconds()*1000)
			c.Python("eval(open('a').read())").Prints("42")
			note(on.Name+"-python-ms", time.Since(began).Seconds()*1000)
			const calls = 50
			began = time.Now()
			for range calls {
				c.Python("6 * 7").Prints("42")
			}
			note(on.Name+"-warm-ms", time.Since(began).Seconds()*1000/calls)
			if on == testkit.MicroVM {
				jail, vmm := machineOf(c)
				note("resident-MiB", (testkit.Kilobytes(vmm, "VmRSS")+testkit.Kilobytes(jail, "VmRSS"))/1024)
			}
			c.Session.Close()
		}
	}
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[rounds/2], unit)
	}
}
