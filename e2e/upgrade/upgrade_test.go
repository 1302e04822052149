package upgrade_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func TestAnEarlierHomeOpensWhole(t *testing.T) {
	onEarlierHost(t, func(t *testing.T, h *testkit.Host, upgrade func()) {
		withServer(h, "", func(c *testkit.Client) {
			c.Shell("echo saved > own.txt; echo saved > app/a.txt").Is("ok")
			c.Call("checkpoint", "name", "early").Is("ok")
			c.Shell("cd app; echo orphan > a.txt; " + commit + "orphaned").Is("ok")
		})
		h.Configure(edited)
		withServer(h, "", func(c *testkit.Client) {
			c.Shell("cat app/a.txt; echo latest > app/a.txt; echo private > app/deps/lib").Prints("host")
			c.Shell("echo named > app/a.txt", "sandbox", "side").Is("ok")
		})
		grant := []string{"--mount", "app:review", "--when", `(tool != "a") && (tool != "b")`}
		budgeted := h.Mint("ada", append(grant, "--max-calls", "5")...)
		withServer(h, budgeted, func(c *testkit.Client) {
			c.Shell("echo ada > app/a.txt; echo hers > app/deps/lib").Is("ok")
			c.Call("checkpoint", "name", "hers").Is("ok")
		})
		revoked := h.Mint("bob")
		h.Must("token", "revoke", revoked)
		withServer(h, h.Mint("eve"), func(c *testkit.Client) {
			c.Shell("cat /etc/shadow; sleep 30").Is("killed") // the sandbox's decoy
			h.Recorded(
				"violation",
				"the suspension",
				func(r *audit.Record) bool { return strings.Contains(r.Reason, "suspended") },
			)
		})
		records := len(h.Records("decision"))

		upgrade()
		var starts []*exec.Cmd
		for range 3 {
			start := h.Command("workspace", "list")
			testkit.Check(t, start.Start())
			starts = append(starts, start)
		}
		for _, start := range starts {
			testkit.Check(t, start.Wait())
		}
		all := list(h, 4)
		orphan, hers := find(t, all, "local", "default"), find(t, all, "ada", "default")
		if !orphan.Reviews[0].Commits || !slices.Contains(orphan.Labels, "sensitive") || len(hers.Labels) > 0 ||
			time.Until(hers.Expires) < 6*24*time.Hour {
			t.Errorf("the workspaces: %+v", all)
		}
		h.Must("workspace", "export", orphan.ID, "out")
		if got := shell(h, "cd app; git fetch -q ../out/review/app; git log -1 --format=%s FETCH_HEAD"); got != "orphaned\n" {
			t.Errorf("fetched %q", got)
		}

		// The labels must outlive the mount that brought them.
		h.Configure("mounts: {app: {path: ~/app, mode: review, private: [deps]}}")
		withServer(h, "", func(c *testkit.Client) {
			c.Shell("cat app/a.txt app/deps/lib").Prints("latest\nprivate").Holds(orphan.ID).Lacks(hers.ID)
			c.Shell("cat app/a.txt", "sandbox", "side").Prints("named")
			c.Call("restore", "workspace", orphan.ID, "sandbox", "copy").Is("ok")
			c.Shell("cd app; cat a.txt; git log -1 --format=%s", "sandbox", "copy").Prints("orphan\norphaned")
			c.Call("restore", "name", "early", "sandbox", "back").Is("ok")
			c.Shell("cat own.txt app/a.txt", "sandbox", "back").Prints("saved\nsaved")
			c.Call("restore", "name", "hers").Is("failed")
			c.Call("apply_changes").Is("ok")
		})
		if decisions := h.Records(
			"decision",
		); !slices.Contains(decisions[records].Sandbox.Labels, "sensitive") ||
			h.Read("app/a.txt") != "latest\n" {
			t.Errorf("the host has %q after %+v", h.Read("app/a.txt"), decisions[records].Sandbox)
		}
		withServer(h, budgeted, func(c *testkit.Client) {
			for range 3 {
				c.Shell("cat app/deps/lib").Prints("hers")
			}
			c.Shell("true").Is("denied").Holds("budget")
		})
		withServer(h, h.Mint("ada", grant...), func(c *testkit.Client) {
			c.Shell("cat app/a.txt").Prints("ada")
			c.Call("sandbox_info").Holds("hers").Lacks("early", orphan.ID)
		})
		for why, token := range map[string]string{"revoked": revoked, "suspended": h.Mint("eve")} {
			run := h.Command("run", "pass")
			run.Env = append(run.Env, "GLOVEBOX_TOKEN="+token)
			if output := h.Exec(run); output.Code == 0 || !strings.Contains(output.Stderr, why) {
				t.Errorf("a token that was %s: %+v", why, output)
			}
		}
		h.Must("audit", "verify")
	})
}

func TestWorkIsReachableWithoutTheLog(t *testing.T) {
	onEarlierHost(t, func(t *testing.T, h *testkit.Host, upgrade func()) {
		withServer(h, "", func(c *testkit.Client) { c.Shell("echo lost > app/a.txt", "sandbox", "odd").Is("ok") })
		h.Configure(edited)
		withServer(h, "", func(c *testkit.Client) { c.Shell("echo latest > app/a.txt").Is("ok") })
		hers := h.Mint("ada", "--mount", "app:review")
		withServer(h, hers, func(c *testkit.Client) {
			c.Shell("echo ada > app/a.txt").Is("ok")
			c.Call("checkpoint", "name", "hers").Is("ok")
		})
		testkit.Check(t, os.RemoveAll(h.Path("home/audit")))

		upgrade()
		lost := find(t, list(h, 3), "local", "recovered")
		if !slices.Contains(lost.Labels, "sensitive") {
			t.Errorf("it lacks the labels that it may have had: %+v", lost)
		}
		withServer(h, "", func(c *testkit.Client) {
			c.Shell("cat app/a.txt").Prints("latest")
			c.Shell("cat app/a.txt", "sandbox", "recovered").Prints("host")
			c.Call("restore", "workspace", lost.ID, "sandbox", "recovered").Is("ok")
			c.Shell("cat app/a.txt", "sandbox", "recovered").Prints("lost")
		})
		for _, other := range []string{"ada", "local"} {
			withServer(h, h.Mint(other, "--mount", "app:review", "--mount", "data"), func(c *testkit.Client) {
				c.Shell("cat app/a.txt").Prints("host")
				c.Call("sandbox_info").Lacks("hers", lost.ID, "unapplied")
			})
		}
		withServer(h, hers, func(c *testkit.Client) {
			c.Shell("cat app/a.txt").Prints("ada")
			c.Call("restore", "name", "hers").Is("ok")
		})
	})
}

func TestARunningEarlierServerKeepsItsWork(t *testing.T) {
	onEarlierHost(t, func(t *testing.T, h *testkit.Host, upgrade func()) {
		h.Configure("")
		testkit.Check(t, os.Symlink("app", h.Path("my app")))
		flags := []string{"--mount", h.Path("data"), "--mount", h.Path("my app") + ":review"}
		first := h.Serve(flags...)
		first.Shell("cd my*; echo first > a.txt").Is("ok")
		withServer(h, "", func(c *testkit.Client) { c.Shell("cd my*; echo second > a.txt").Is("ok") }, flags...)

		upgrade()
		var listed []workspace.Kept
		output := h.CLI("workspace", "list", "--json")
		testkit.Check(t, json.Unmarshal([]byte(output.Stdout), &listed))
		if len(listed) != 1 || !strings.Contains(output.Stderr, "stop that server") {
			t.Fatalf("want one workspace, and word of the other: %+v", output)
		}
		second := listed[0]
		first.Shell("cd my*; echo again >> a.txt").Is("ok")
		testkit.Check(t, first.Session.Close())
		withServer(h, "", func(c *testkit.Client) {
			c.Shell("cat my*/a.txt").Prints("first\nagain").Holds(second.ID)
			c.Call("checkpoint", "name", "mine").Is("ok")
			used := list(h, 2)[0]
			if output := h.CLI(
				"workspace",
				"remove",
				"--force",
				used.ID,
			); !used.InUse ||
				!strings.Contains(output.Stderr, "is using") {
				t.Errorf("removing %+v: %+v", used, output)
			}
			h.Must("workspace", "export", used.ID, "out")
			if note := h.Read(
				"out/README.txt",
			); h.Read("out/review/app/a.txt") != "first\nagain\n" ||
				!strings.Contains(note, "Changed or new:\n  a.txt\n") {
				t.Errorf("the export of a workspace in use:\n%s", note)
			}
		}, flags...)

		h.Must("workspace", "remove", "--force", list(h, 2)[0].ID)
		withServer(h, "", func(c *testkit.Client) {
			c.Shell("cat my*/a.txt").Prints("second")
			c.Call("restore", "name", "mine").Is("failed").Holds("no checkpoint")
		}, flags...)
	})
}
