package setup

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestAClientThatInitializesAnewKeepsItsSandbox(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	site, token := h.ServeHTTP(), h.Mint("ann")
	for _, step := range [][2]string{{"n = 6", ""}, {"n *= 7", ""}, {"n", "42"}} {
		c := site.Client(token)
		c.Python(step[0]).Prints(step[1])
		testkit.Check(t, c.Session.Close())
	}
	job := site.Client(token).
		Shell("until [ -e go ]; do sleep 0.1; done; echo built", "background", true).
		Is("running").
		Field("job")
	renewed := site.Client(h.Mint("ann", "--ttl", "3h"))
	renewed.Shell("touch go").Is("ok")
	renewed.Call("read_job", "job", job, "wait_seconds", 40).Holds("built")
	site.Client(h.Mint("bob")).Python("n").Is("failed")
}

func TestOneOfTwoServersOnAHomeIsKilled(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Native, testkit.Docker}, func(t *testing.T, on testkit.Target) {
		h, doomed := testkit.Serve(t, on, "")
		survivor := h.Serve()
		survivor.Python("n = 42").Is("ok")
		marker := "marker-of-" + strings.ReplaceAll(h.Dir, "/", "-")
		doomed.Shell("sh -c 'sleep 600; :' "+marker, "background", true).Is("running")
		running := func() bool { return exec.Command("pgrep", "-f", marker).Run() == nil }
		testkit.Eventually(t, time.Minute, "the job shows on the host", running)
		testkit.Check(t, doomed.Server.Process.Signal(os.Kill))
		testkit.Eventually(t, 2*time.Minute, "the dead server's sandbox is gone", func() bool { return !running() })

		// A new server clears up after dead ones, and must spare the living.
		h.Serve().Shell("echo new").Prints("new")
		survivor.Python("n").Prints("42")
		h.Must("audit", "verify")
	})
}

func TestFilesSavedOnWindowsAreObeyed(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	save := func(name, text string) { h.Write("home/"+name, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")) }
	save(
		"config.yaml",
		"sandbox:\n  backend: Native\n  limits: {memory: 512 MB, timeout: 30}\nnetwork:\n  allow: [HTTPS://API.Example.com/]\npolicy: rules.yaml\n",
	)
	const rules = "default: allow\nrules:\n  - name: no-notes\n    tools: [write_file]\n    when: |\n      args.path.endsWith(\".txt\")\n    effect: Deny\n"
	save("rules.yaml", rules)
	c := h.Serve()
	c.Call("sandbox_info").Is("ok").Holds("512", "api.example.com")
	c.Call("write_file", "path", "a.txt", "content", "").Is("denied").Holds("no-notes")
	c.Call("write_file", "path", "a.csv", "content", "").Is("ok")

	save("rules.yaml", strings.Replace(rules, "args.path", "args.pth", 1))
	for _, command := range [][]string{{"run", "1"}, {"serve"}, {"doctor"}, {"install", "cursor"}} {
		if got := h.CLI(
			command...); got.Code == 0 || !strings.Contains(got.Stderr, "rules.yaml:5") ||
			!strings.Contains(got.Stderr, "pth") {
			t.Errorf("%s: %+v", command, got)
		}
	}
}

func TestCodeCannotReplaceTheProgramThroughAMount(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	h.Write("tools/bin/other", "")
	succeed(h, h.Dir, exec.Command("cp", h.Binary, "tools/bin/glovebox"))
	h.Binary = h.Path("tools/bin/glovebox")
	c := h.Serve("--mount", h.Path("tools")+":rw")
	c.Shell("cd tools/bin && echo x >new && mv new other").Is("ok")
	c.Shell("cd tools/bin && echo x >new && mv new glovebox").Is("failed")
	c.Shell("mv tools/bin tools/old").Is("failed")
}
