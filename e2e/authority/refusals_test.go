// Package authority tests tokens, policy and approvals on the real binary.
package authority

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const longestWait = time.Minute

// onNative is for what happens above the back ends.
func onNative(t *testing.T, test func(*testing.T, testkit.Target)) {
	testkit.On(t, []testkit.Target{testkit.Raced}, test)
}

// newHost has the mount "app", where a file shows that a call ran, and the policy if one is given.
func newHost(t *testing.T, on testkit.Target, config, policy string) *testkit.Host {
	h := testkit.NewHost(t, on)
	h.Write("app/readme", "hello\n")
	if !strings.Contains(config, "mounts:") {
		config += "\nmounts: {app: {path: ~/app, mode: rw}}"
	}
	if policy != "" {
		config += "\npolicy: " + h.Write("policy.yaml", policy)
	}
	h.Configure(config)
	return h
}

func lifecycle(h *testkit.Host, reason string) {
	h.T.Helper()
	h.Recorded("lifecycle", reason, func(r *audit.Record) bool { return strings.Contains(r.Reason, reason) })
}

const noRemoving = `
default: allow
rules:
  - {name: no-rm, tools: [run_command], when: 'commands.exists(c, c.name == "rm")', effect: deny, message: Nothing is removed here.}
`

func TestRefusalsRunNothingAndLeaveARecord(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", noRemoving)
		expired := h.Mint("ada", "--mount", "app:rw", "--ttl", "1s")
		expiry := time.Now().Add(time.Second)
		good := h.Mint("ada", "--mount", "app:rw")
		other := strings.Split(h.Mint("eve", "--mount", "app:rw"), ".")
		forged := other[0] + "." + other[1] + "." + strings.Split(good, ".")[2]
		time.Sleep(time.Until(expiry))
		for token, cause := range map[string]string{
			expired: "expired", forged: "signature", testkit.NewHost(t, on).Mint("ada"): "key", "": "empty",
			h.Mint("ada", "--mount", "app:rw", "--tool", "read_file"):    "does not grant run_code",
			h.Mint("ada", "--mount", "app:rw", "--when", `tool == "x" `): "holds only when",
		} {
			before := len(h.Records("decision"))
			run := h.Command("run", "open('app/ran', 'w')")
			run.Env = append(run.Env, "GLOVEBOX_TOKEN="+token)
			if out := h.Exec(run); out.Code == 0 || !strings.Contains(out.Stderr, cause) {
				t.Errorf("want a refusal for %q, got %+v", cause, out)
			}
			if added := h.Records("decision")[before:]; token != "" &&
				(len(added) != 1 || added[0].Effect != "deny" || !strings.Contains(added[0].Reason, cause)) {
				t.Errorf("for %q, recorded %+v", cause, added)
			}
			if token != "" && h.Holding(token) != nil {
				t.Errorf("a token is in %v", h.Holding(token))
			}
		}
		c := h.ServeWith(good, nil)
		c.Shell("touch app/ran; rm app/readme").Is("denied").Holds("no-rm", "Nothing is removed here")
		c.Shell("touch app/ran", "timeout_seconds", "soon").Is("invalid").Holds("timeout_seconds")
		c.Shell("touch app/ran", "Command", "ls").Is("invalid").Holds("Command")
		c.Call("no_such_tool").Is("invalid")
		decisions := h.Records("decision")
		for i, want := range []string{"no-rm denied", "decode invalid", "decode invalid", "decode invalid"} {
			if r := decisions[len(decisions)-4+i]; r.Rule+" "+r.Status != want || r.Effect != "deny" ||
				r.Caller.Subject != "ada" {
				t.Errorf("want %s, recorded %+v", want, r)
			}
		}
		if h.Has("app/ran") || len(h.Records("outcome")) > 0 {
			t.Fatal("a refused call ran")
		}
		c.Shell("touch app/ran").Is("ok")
		if !h.Has("app/ran") {
			t.Fatal("the probe does not work when it is allowed")
		}
		c.Session.Close()
		h.Must("audit", "verify")

		outcome := h.Records("outcome")[0]
		name := filepath.Join("home/audit", outcome.Chain+"-000001.jsonl")
		h.Write(name, strings.Replace(h.Read(name), `"status":"ok"`, `"status":"Ok"`, 1))
		if out := h.CLI(
			"audit",
			"verify",
		); out.Code != 1 ||
			!strings.Contains(out.Stdout, filepath.Base(name)+":"+itoa(int(outcome.Seq))+":") {
			t.Errorf("record %d was changed: %+v", outcome.Seq, out)
		}
	})
}

func TestAChangedPolicyTakesForceUnlessItIsBroken(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "", "default: allow\n")
		c := h.Serve()
		status := func() string { return c.Shell("rm -f nothing").Field("status") }
		c.Shell("rm -f nothing").Is("ok")
		h.Write("policy.yaml", noRemoving)
		testkit.Eventually(t, longestWait, "the new rule denies", func() bool { return status() == "denied" })
		loaded := h.Recorded("policy", "the new text", func(r *audit.Record) bool { return r.Text == noRemoving })
		h.Recorded("decision", "its hash", func(r *audit.Record) bool { return r.Policy == loaded.Policy && r.Rule == "no-rm" })

		h.Write("policy.yaml", strings.Replace(noRemoving, "commands.", "comands.", 1))
		testkit.Eventually(
			t,
			longestWait,
			"the server says so",
			func() bool { return status() != "denied" || strings.Contains(c.Log.String(), "comands") },
		)
		c.Shell("rm -f nothing").Is("denied")
		lifecycle(h, "the last good policy stays in force")
		c.Shell("true").Is("ok")
	})
}

func TestOperatorTools(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, `
tools:
  - name: repeat
    description: Print a text
    parameters: {text: {type: string, required: true}, width: {type: integer, required: true}}
    command: [printf, "%.*s", "{{width}}", "{{text}}"]
`, "default: allow\nrules: [{name: narrow, tools: [repeat], when: args.width > 40, effect: deny}]")
		c := h.Serve()
		c.Call("repeat", "text", "$(touch app/ran); touch app/ran", "width", "40").Prints("$(touch app/ran); touch app/ran")
		c.Call("repeat", "text", "a", "width", "41").Is("denied").Holds("narrow")
		c.Call("repeat", "text", "a").Is("invalid").Holds("width")
		if h.Has("app/ran") {
			t.Error("a value reached a shell")
		}
	})
}

func TestRepeatedViolationsSuspendASubject(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := newHost(t, on, "guardian: {suspend_after: 2}", "")
		site := h.ServeHTTP()
		c := site.Client(h.Mint("ada"))
		const decoy = "cat /etc/shadow; sleep 30"
		c.Shell(decoy).Is("killed")
		c.Shell("true").Is("ok")
		c.Shell(decoy).Is("killed")
		h.Recorded("violation", "the suspension", func(r *audit.Record) bool { return strings.Contains(r.Reason, "suspended") })
		run := func() testkit.Output {
			command := h.Command("run", "print(1)")
			command.Env = append(command.Env, "GLOVEBOX_TOKEN="+h.Mint("ada"))
			return h.Exec(command)
		}
		if out := run(); out.Code == 0 || !strings.Contains(out.Stderr, "suspended") {
			t.Errorf("a new token of a suspended subject: %+v", out)
		}
		site.Client(h.Mint("bob")).Shell("true").Is("ok")
		h.Must("token", "lift", "ada")
		if out := run(); out.Stdout != "1\n" {
			t.Errorf("after the lift: %+v", out)
		}
	})
}

func TestACleanRoomStoresNothingOfItsData(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		const marker = "patient-zq81x"
		for _, policy := range []string{"default", "clean-room"} {
			h := newHost(t, on, "mounts: {data: {path: ~/data, labels: [sensitive]}}\npolicy: "+policy, "")
			h.Write("data/"+marker+".csv", marker+"\n")
			c := h.Serve()
			c.Shell("cat data/*; cp data/* .; cp /bin/true /tmp/" + marker + "; /tmp/" + marker).Holds(marker)
			c.Python("raise ValueError('"+marker+"')", "sandbox", marker).Is("failed")
			c.Call("read_file", "path", marker+".missing").Is("failed")
			c.Call("read_file", marker, 1).Is("invalid")
			c.Call(marker).Is("invalid")
			c.Shell("curl -s http://" + marker + ".test/" + marker).Holds("refused")
			c.Call("read_job", "job", c.Shell("sleep 0.2; cat data/*", "background", true).Field("job"), "wait_seconds", 30).
				Holds(marker)
			c.Call("read_job", "job", marker).Is("failed")
			if policy == "clean-room" {
				c.Call("checkpoint", "name", marker).Is("denied")
				c.Call("fetch_url", "url", "http://"+marker+".test/").Is("denied")
				h.Approved(c, "export_files", "paths", []string{marker + ".csv"}).Is("ok")
			}
			while := h.Holding(marker)
			c.Session.Close()
			if files := append(while, h.Holding(marker)...); (len(files) == 0) != (policy == "clean-room") {
				t.Errorf("under %s, the marker is in %v", policy, files)
			}
		}
	})
}
