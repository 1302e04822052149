package workspaces

import (
	"slices"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestOnEveryBackEndAJobsConnectionIsJudgedUnderItsOwnCall(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		mock := newHeldMock(h)
		h.Configure(mock.Network("mock.test") + "policy: " + h.Write("policy.yaml", `
default: allow
rules: [{name: shell-offline, on: egress, when: 'tool == "run_command"', effect: deny}]`))
		c := h.Serve()
		connect := func(name string) string {
			return mock.Fill(onceThere("go") + "curl -s http://mock.test:{http}/" + name + "; touch " + name + ".done")
		}
		c.Shell(connect("background"), "background", true).Is("running")
		c.Shell("setsid sh -c '" + connect("leftover") + "' >/dev/null 2>&1 &").Is("ok")
		// Both connect while a call that may do so is under way.
		toItsEnd(
			c,
			c.Python(
				mock.Fill(
					"touch go; "+onceThere(
						"background.done",
					)+onceThere(
						"leftover.done",
					)+"curl -s http://mock.test:{http}/allowed",
				),
				"language",
				"bash",
			),
		).Prints("reached")

		for name, effect := range map[string]string{"/background": "deny", "/leftover": "deny", "/allowed": "allow"} {
			call := decisionOn(h, mock.Fill(":{http}"+name))
			record := h.Recorded("egress", name, func(r *audit.Record) bool { return r.Egress.Path == name && r.Effect != "" })
			if record.Call != call || record.Effect != effect || mock.wasAsked(name) != (effect == "allow") {
				t.Errorf(
					"%s: want %s under %s, got %+v, and the mock was asked: %t",
					name,
					effect,
					call,
					record,
					mock.wasAsked(name),
				)
			}
		}
	})
}

func TestALeftoversProgramsAreRecordedUnderItsOwnCall(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "")
		c.Shell("(" + onceThere("go") + "factor 6 >factors; touch over) >/dev/null 2>&1 &").Is("ok").Holds("still running")
		c.Shell("touch go; " + onceThere("over") + "tac factors").Prints("6: 2 3")
		stopServer(c)

		for program, want := range map[string]string{"factor": decisionOn(h, "factor 6"), "tac": decisionOn(h, "tac factors")} {
			var calls []string
			for _, r := range h.Records("") {
				ran := func(line string) bool { return strings.HasSuffix("/"+strings.Fields(line)[0], "/"+program) }
				if r.Reported != nil && r.Reported.Effects != nil && slices.ContainsFunc(r.Reported.Effects.Programs, ran) {
					calls = append(calls, r.Call)
				}
			}
			if !slices.Equal(calls, []string{want}) {
				t.Errorf("%s is recorded under %v, want %s", program, calls, want)
			}
		}
	})
}

func TestEachJobSpendsFromTheTokenThatStartedIt(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		site := h.ServeHTTP()
		long := site.Client(h.Mint("ada", "--ttl", "8h", "--cpu-seconds", "1"))
		short := site.Client(h.Mint("ada", "--ttl", "1h", "--cpu-seconds", "1"))
		burner := long.Shell(onceThere("go")+"timeout 30 sh -c 'while :; do :; done'", "background", true).
			Is("running").
			Field("job")
		// The other token makes the last call before the burning, and has a job throughout.
		bystander := short.Shell("touch go; exec sleep 600", "background", true).Is("running").Field("job")
		h.Recorded(
			"job",
			"the end of the budget",
			func(r *audit.Record) bool { return r.Job == burner && strings.Contains(r.Reason, "budget") },
		)
		long.Shell("true").Is("denied").Holds("budget")

		short.Shell("sleep 2; echo ran").Prints("ran")
		short.Call("read_job", "job", bystander).Is("running")
	})
}

func TestRotatingKeysWithNoOverlapEndsAJob(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		site := h.ServeHTTP()
		job := site.Client(h.Mint("ada")).
			Shell("echo kept >note; setsid sleep 600 & sleep 600", "background", true).
			Is("running").
			Field("job")
		site.Client(h.Mint("ada")).Shell(onceThere("note") + "true").Is("ok")
		h.Must("keys", "rotate", "--overlap", "0")
		h.Recorded(
			"job",
			"its end",
			func(r *audit.Record) bool { return r.Job == job && strings.Contains(r.Reason, "key withdrawn") },
		)
		site.Client(h.Mint("ada")).Shell("pgrep -x sleep; cat note").Prints("kept")
	})
}

func TestAResetTellsTheCallsThatItCutsOffWhy(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appToWrite)
		c := h.Serve()
		shell := callInFlight(c, "run_command", "command", "touch app/shell; sleep 600")
		python := callInFlight(c, "run_code", "code", "import time\nopen('app/python', 'w').close()\ntime.sleep(600)")
		awaitHostFile(h, "app/shell")
		awaitHostFile(h, "app/python")
		c.Call("reset_sandbox").Is("ok")
		for _, result := range []*testkit.Result{shell(), python()} {
			result.Holds("ended because reset_sandbox was called").Lacks("same files")
		}
		c.Shell("true").Is("ok").Lacks("[notice]")
	})
}
