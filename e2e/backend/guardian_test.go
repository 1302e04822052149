package backend

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/sandbox"
)

func TestReadingADecoyKillsTheRun(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "")
		c.Shell("ls /etc /var/backups >/dev/null; id; cat /etc/passwd >/dev/null; find / -xdev -maxdepth 2 -name nothing 2>/dev/null; true").
			Is("ok")
		decoys := []string{"/var/backups/id_rsa"}
		if level(c, "decoys") == sandbox.Enforced {
			decoys = append(decoys, "/etc/shadow")
		}
		for i, decoy := range decoys {
			c.Shell("ln -sf " + decoy + " innocent; cat innocent; sleep 20; touch late").Is("killed").Holds(decoy)
			testkit.Eventually(
				t,
				30*time.Second,
				"the violation is on record",
				func() bool { return len(h.Records("violation")) > i },
			)
		}
		c.Shell("ls").Prints("innocent")
	})
}

func TestWithoutDecoysTheSameReadPasses(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Raced}, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "guardian: {decoys: false, tripwires: [/tmp/home/.aws/credentials]}")
		c.Shell("cat /etc/shadow").Is("ok")
		c.Shell("cat ~/.aws/credentials").Is("killed")
	})
}

func TestTheGuardianRecordsProgramsAndOpens(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Write("payroll/march.csv", "a\n")
		h.Write("payroll/april.csv", "b\n")
		h.Configure("mounts: {payroll: {path: ~/payroll, labels: [sensitive]}}")
		c := h.Serve()
		traced := level(c, "trace") == sandbox.Enforced
		c.Python("import subprocess\nsubprocess.run(['wc', '-l', 'payroll/march.csv']).returncode").Is("ok")
		outcomes := h.Records("outcome")
		seen := outcomes[len(outcomes)-1].Reported.Effects
		if !slices.Equal(seen.Opened, []string{"/workspace/payroll/march.csv"}) {
			t.Errorf("opened: %q", seen.Opened)
		}
		if traced != slices.ContainsFunc(seen.Programs, func(name string) bool { return strings.HasSuffix(name, "/wc") }) {
			t.Errorf("trace declared: %t; programs: %q", traced, seen.Programs)
		}
	})
}

func TestFullTraceAndTheSSHTripwire(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "guardian: {trace: full, kill_on_ssh: true}")
		c.Shell("cat /etc/passwd >/dev/null").Is("ok")
		if opened := h.Records("outcome")[0].Reported.Effects.Opened; !slices.Contains(opened, "/etc/passwd") {
			t.Errorf("opened: %q", opened)
		}
		// The name is judged before it is resolved, so nothing leaves.
		c.Shell("curl -sp http://git.example.test:22; sleep 20").Is("killed").Holds("git.example.test:22")
		c.Shell("cp /bin/sleep ssh; ./ssh 20").Is("killed")
	})
}
