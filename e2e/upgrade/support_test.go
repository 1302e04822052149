// Package upgrade_test has the previous release make a home, and opens it with this one.
package upgrade_test

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/workspace"
)

const previousRelease = "78e6553"

// The project is mounted through a link, so that the config's path is not the real one.
const mounts = `
guardian: {suspend_after: 1}
mounts:
  app: {path: ~/link, mode: review, private: [deps]}
  data: {path: ~/data, labels: [sensitive]}
`

// edited changes the self-signed token's grant, and with that its owner.
const edited = mounts + "  more: {path: ~/more}\n"

const commit = "git -c user.name=n -c user.email=n@example.com commit -qam "

func onEarlierHost(t *testing.T, test func(t *testing.T, h *testkit.Host, upgrade func())) {
	testkit.On(t, []testkit.Target{testkit.Native}, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		upgrade := h.UseCommit(previousRelease)
		for _, name := range []string{"app/a.txt", "data/rows.csv", "more/b.txt"} {
			h.Write(name, "host\n")
		}
		shell(h, "ln -s app link && cd app && git init -q && git add . && "+commit+"first")
		h.Configure(mounts)
		test(t, h, upgrade)
	})
}

func shell(h *testkit.Host, script string) string {
	h.T.Helper()
	output := h.Exec(h.Program("sh", "-ec", script))
	if output.Code != 0 {
		h.T.Fatalf("%s: %+v", script, output)
	}
	return output.Stdout
}

// withServer starts a server, and stops it after the calls. With no token it signs its own.
func withServer(h *testkit.Host, token string, calls func(*testkit.Client), flags ...string) {
	h.T.Helper()
	c := h.ServeWith(token, nil, flags...)
	calls(c)
	testkit.Check(h.T, c.Session.Close())
}

func list(h *testkit.Host, want int) (all []workspace.Kept) {
	h.T.Helper()
	output := h.CLI("workspace", "list", "--json")
	if json.Unmarshal([]byte(output.Stdout), &all) != nil || output.Stderr != "" || len(all) != want {
		h.T.Fatalf("want %d workspaces, got %+v", want, output)
	}
	return all
}

// find gives the earliest workspace of that subject and name.
func find(t *testing.T, all []workspace.Kept, subject, name string) workspace.Kept {
	t.Helper()
	for _, kept := range slices.Backward(all) {
		if kept.Subject == subject && kept.Sandbox == name {
			return kept
		}
	}
	t.Fatalf("%q has no workspace %q among %+v", subject, name, all)
	return workspace.Kept{}
}
