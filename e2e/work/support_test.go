// Package work holds everyday cases: what people do in a sandbox, and the result that they should get.
package work

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const longestWait = 2 * time.Minute

// row runs one case on a shared server, so that its failure does not hide the next one's.
func row(c *testkit.Client, name string, test func(*testing.T, *testkit.Client)) {
	c.T.(*testing.T).Run(name, func(t *testing.T) {
		own := *c
		own.T = t
		test(t, &own)
	})
}

func same(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %.500q, want %.500q", got, want)
	}
}

// serve writes files, given as name and content, and starts a server on them.
func serve(t *testing.T, on testkit.Target, config string, files ...string) (*testkit.Host, *testkit.Client) {
	t.Helper()
	h := testkit.NewHost(t, on)
	for i := 0; i < len(files); i += 2 {
		h.Write(files[i], files[i+1])
	}
	h.Configure(config)
	return h, h.Serve()
}

// onHost runs a shell line in the host's folder, outside any sandbox.
func onHost(h *testkit.Host, line string) string {
	h.T.Helper()
	command := h.Program("bash", "-ec", line)
	command.Env = append(
		command.Env,
		"GIT_AUTHOR_NAME=A",
		"GIT_AUTHOR_EMAIL=a@example.test",
		"GIT_COMMITTER_NAME=A",
		"GIT_COMMITTER_EMAIL=a@example.test",
	)
	output := h.Exec(command)
	if output.Code != 0 {
		h.T.Fatalf("%s: %+v", line, output)
	}
	return strings.TrimSpace(output.Stdout)
}

// needModules is for native, whose sandboxes have the host's Python.
func needModules(t *testing.T, on testkit.Target, modules ...string) {
	t.Helper()
	if on.Backend == "native" {
		probe := exec.Command(
			"/usr/bin/python3",
			append(
				[]string{"-c", "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"},
				modules...)...)
		testkit.Need(t, probe.Run() == nil, "the system's Python with "+strings.Join(modules, ", "))
	}
}

func needPrograms(t *testing.T, on testkit.Target, names ...string) {
	t.Helper()
	for _, name := range names {
		_, err := exec.LookPath("/usr/bin/" + name)
		testkit.Need(t, on.Backend != "native" || err == nil, "/usr/bin/"+name)
	}
}
