package workspaces

import (
	"strconv"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestKeepExpiresFilesButNotChangesOrCommits(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview+"storage: {keep: 1s}")
		makeAppARepository(h)
		c := h.Serve()
		// The text is not spelled out in the command, which the log keeps.
		const write = "echo perish$((1 + 1))able | tee note >~/note; "
		c.Shell(write + "echo edited >app/main.txt").Is("ok")
		c.Shell(write+commitOnABranch, "sandbox", "committed").Is("ok")
		c.Shell(write, "sandbox", "plain").Is("ok")
		if files := h.Holding("perish2able"); len(files) != 6 {
			t.Fatalf("want six files stored, got %v", files)
		}
		stopServer(c)

		// A server clears up as it starts, also where no call asks for the workspace.
		testkit.Eventually(t, longestWait, "the files have expired", func() bool {
			c = h.Serve()
			defer stopServer(c)
			return h.Holding("perish2able") == nil
		})
		c = h.Serve()
		c.Shell("ls; ls ~ | grep note; cat app/main.txt").
			Prints("app\nedited").
			Holds(`"committed"`, "commits in app").
			Lacks("plain")
		c.Shell("ls; git -C app log -1 --format=%s fix", "sandbox", "committed").Prints("app\nthe fix")
	})
}

func TestWhatIsToKeepNothingLeavesNothingInTheHome(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		const data = "the patient's record"
		const mount = "mounts: {app: {path: ~/app, labels: [sensitive]}}\n"
		for _, p := range []struct {
			name, config string
			fresh        bool
			stored       int
		}{
			{name: "by default it is kept", stored: 2},
			{name: "fresh", fresh: true},
			{name: "keep 0", config: "storage: {keep: 0}"},
			{name: "clean-room", config: "policy: clean-room"},
		} {
			t.Run(p.name, func(t *testing.T) {
				h := hostWithApp(t, on, mount+p.config)
				h.Write("app/main.txt", data)
				c := h.Serve()
				c.Shell("cp app/main.txt . && cp app/main.txt ~", "fresh", p.fresh).Is("ok")
				if files := h.Holding(data); len(files) != p.stored {
					t.Errorf("while the server runs, the data is in %v", files)
				}
				if p.stored == 0 {
					c.Call("reset_sandbox").Is("ok").Lacks("before-reset")
					c.Shell("cp app/main.txt . && cp app/main.txt ~ && cp app/main.txt /tmp", "fresh", p.fresh).Is("ok")
				}
				if p.name == "clean-room" {
					c.Shell("cat main.txt").Prints(data)
				}
				killServer(c)
				if files := h.Holding(data); len(files) != p.stored {
					t.Errorf("after a kill, the data is in %v", files)
				}
				h.Serve().Shell("ls main.txt ~/main.txt 2>/dev/null | wc -l").Prints(strconv.Itoa(p.stored))
			})
		}
	})
}
