package work

import (
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// suite runs modules of CPython's own tests, and writes each test's outcome to the file that it is given.
// None of these modules reaches beyond its own files, processes and socket pairs or loopback listeners.
const suite = `
import sys, unittest
from test import support
support.use_resources, support.verbose = ["network"], 0  # test_socketserver asks for it, to listen on loopback

MODULES = """test_popen test_wait4 test_pty test_thread test_threading_local test_queue test_socketserver test_epoll test_select
test_fileio test_tempfile test_shutil test_glob test_fcntl test_mmap test_signal.PosixTests test_signal.WakeupSocketSignalTests test_signal.RaiseSignalTest
test_subprocess.RunFuncTestCase"""

def each(tests):
    for test in tests:
        yield from each(test) if isinstance(test, unittest.TestSuite) else [test]

def run(tests):
    tests, result = list(each(tests)), unittest.TestResult()
    unittest.TestSuite(tests).run(result)
    outcomes = {test.id(): "passed" for test in tests}
    for outcome, entries in ("skipped", result.skipped), ("failed", result.failures + result.errors):
        for test, why in entries:
            outcomes[getattr(test, "test_case", test).id()] = outcome
            if outcome == "failed":
                print(test.id(), why[-400:])
    return outcomes

load = unittest.defaultTestLoader.loadTestsFromNames
outcomes = run(load("test." + name for name in MODULES.split()))
for _ in range(2):  # as CPython's own runner does, since some of them time things
    outcomes.update(run(load(name for name, outcome in outcomes.items() if outcome == "failed")))
with open(sys.argv[1], "w") as report:
    report.writelines(f"{name} {outcome}\n" for name, outcome in outcomes.items())
`

func TestCPythonsOwnTestsAgreeInsideAndOutside(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		needModules(t, testkit.Native, "test.test_popen")
		// Outside runs as an ordinary user too, since root passes and skips other tests.
		outside := testkit.NewHost(t, testkit.NativeUser)
		outside.Write("suite.py", suite)
		_, c := testkit.Serve(t, on, "sandbox: {limits: {output: 256KiB, timeout: 15m}}")
		c.Call("write_file", "path", "suite.py", "content", suite).Is("ok")
		started := c.Shell("python3 suite.py outcomes", "background", true)
		onHost(outside, "LANG=C.UTF-8 python3 suite.py outcomes")
		log := finished(c, started).Is("ok").Text
		inside := c.Shell("cat outcomes").Is("ok").Field("stdout")

		passed := 0
		for line := range strings.Lines(outside.Read("outcomes")) {
			name, outcome, _ := strings.Cut(strings.TrimSpace(line), " ")
			if outcome == "passed" {
				passed++
			}
			needsZip := strings.HasSuffix(name, ".test_unzip_zipfile") || strings.HasSuffix(name, ".test_zipfile_vs_zip")
			// A test that fails outside says nothing about the sandbox, and the image has no zip or unzip.
			if outcome != "failed" && (!needsZip || on.Backend == "native") && !strings.Contains(inside, line) {
				t.Errorf("%s: %s outside, but not inside", name, outcome)
			}
		}
		t.Logf("%d passed outside", passed)
		if passed < 400 || t.Failed() {
			t.Errorf("inside:\n%.5000s", log)
		}
	})
}
