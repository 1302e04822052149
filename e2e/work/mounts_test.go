package work

import (
	"os"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestHideShowAndPrivate(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, modes := testkit.NewHost(t, on), []string{"ro", "rw", "review"}
		config := "mounts:\n"
		for _, mode := range modes {
			for name, content := range map[string]string{".env": "unseen", "db/a.db": "unseen", ".env.test": "shown", "node_modules/mac.node": "unseen"} {
				h.Write(mode+"/"+name, content+"\n")
			}
			config += strings.ReplaceAll(
				"  M: {path: ~/M, mode: M, hide: ['*.db'], show: [.env.test], private: [node_modules, build]}\n",
				"M",
				mode,
			)
		}
		h.Configure(config)
		c := h.Serve()
		c.Shell("grep -rs seen .; cat */.env.test").
			Prints("shown\nshown\nshown").
			Holds("hidden in ro: ", "hidden in rw: ", "hidden in review: ", "db/a.db")
		for _, mode := range modes {
			c.Call("read_file", "path", mode+"/.env").Lacks("unseen")
			c.Shell("echo linux | tee node_modules/linux.node >build/out", "cwd", mode).Is("ok")
		}
		c.Call("review_changes").Holds("0 changed files")
		testkit.Check(t, c.Session.Close())
		h.Serve().Shell("cat */node_modules/*").Prints("linux\nlinux\nlinux")
		for _, mode := range modes {
			same(
				t,
				onHost(h, "cd "+mode+"; find . -type f | LC_ALL=C sort | xargs"),
				"./.env ./.env.test ./db/a.db ./node_modules/mac.node",
			)
		}
	})
}

func TestMasksInAWritableMount(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, c := serve(t, on, "mounts: {app: {path: ~/app, mode: rw}}",
			"app/.env", "unseen", "app/lib/.git/hooks/pre-commit", "true\n", "app/lib/.git/config", "", "app/src/main.c", "")
		c.Shell("cd app && echo x >>src/main.c && mv src source && touch lib/.git/index && echo scratch >../note").Is("ok")
		for _, attempt := range []string{"echo x >>lib/.git/hooks/pre-commit", "touch lib/.git/hooks/post-merge", "rm lib/.git/config", "mv lib/.git lib/old", "mv lib old", "mv .env moved"} {
			c.Shell(attempt, "cwd", "app").Is("failed")
		}
		c.Call("write_file", "path", "app/lib/.git/config", "content", "x").Is("failed").Holds("read-only")
		c.Shell("mkdir app/.vscode && echo {} >app/.vscode/tasks.json").
			Is("ok").
			Holds("may later execute", "/workspace/app/.vscode")

		testkit.Check(t, os.Rename(h.Write("app/saved.tmp", "unseen, and newer"), h.Path("app/.env")))
		c.Shell("cat app/.env note").Holds("scratch", "restarted", ".env").Lacks("unseen")
		h.Write("app/source/.env.local", "unseen")
		c.Shell("cat app/source/.env.local note").Holds("scratch", "restarted").Lacks("unseen")
		c.Call("reset_sandbox").Is("ok")
		same(
			t,
			h.Read("app/source/main.c")+h.Read("app/lib/.git/hooks/pre-commit")+h.Read("app/.env"),
			"x\ntrue\nunseen, and newer",
		)
	})
}

func TestAReviewCopyLosesNobodysEdit(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, c := serve(
			t,
			on,
			"mounts: {app: {path: ~/app, mode: review}}",
			"app/agent.txt",
			"0\n",
			"app/user.txt",
			"0\n",
			"app/both.txt",
			"0\n",
		)
		c.Shell("cd app; echo agent | tee agent.txt both.txt").Is("ok")
		testkit.Check(t, os.Rename(h.Write("app/user.txt~", "saved\n"), h.Path("app/user.txt")))
		c.Shell("cat app/user.txt").Prints("saved")

		testkit.Check(t, c.Server.Process.Kill())
		_ = c.Session.Close()
		h.Write("app/both.txt", "user\n")
		c = h.Serve()
		c.Shell("cd app; cat agent.txt user.txt both.txt both.txt.host-version").
			Prints("agent\nsaved\nagent\nuser").
			Holds("napplied", "host-version")
		c.Call("apply_changes").Is("failed").Holds("nothing was applied", "both.txt")
		same(t, onHost(h, "cat app/*"), "0\nuser\nsaved")
		c.Shell("cd app; cat both.txt.host-version >>both.txt; rm both.txt.host-version").Is("ok")
		c.Call("apply_changes", "paths", []string{"both.txt"}).Is("ok")
		same(t, onHost(h, "cat app/*"), "0\nagent\nuser\nsaved")

		c.Call("checkpoint", "name", "pending").Is("ok")
		c.Call("reset_sandbox").Holds("1 unapplied")
		c.Shell("cat app/agent.txt").Prints("0")
		c.Call("restore", "name", "pending").Is("ok")
		c.Shell("echo 'export A=1' >app/.envrc").Is("ok")
		c.Call("review_changes").Holds("+agent", ".envrc (needs approval)")
		c.Shell("rm app/.envrc").Is("ok")
		c.Call("apply_changes").Is("ok")
		same(t, onHost(h, "ls -A app; cat app/agent.txt"), "agent.txt\nboth.txt\nuser.txt\nagent")
	})
}

func TestALinkedWorktreeSaysWhatToMount(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		onHost(
			h,
			"git init -q main; cd main; git commit -q --allow-empty -m first; git worktree add -q ../one; git worktree add -q ../two",
		)
		c := h.Serve("--mount", h.Path("one")+":rw", "--mount", h.Path("two")+":review")
		text := c.Shell("git status", "cwd", "one").Holds(h.Path("main")).Text
		if strings.Count(text, "linked git worktree") != 2 {
			t.Errorf("want a notice for each mount:\n%s", text)
		}
	})
}

func TestALockedFolderCountsTowardTheQuota(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.NativeUser}, func(t *testing.T, on testkit.Target) {
		h, c := serve(t, on, "mounts: {app: {path: ~/app, private: [cache]}}\nstorage: {quota: 1MiB}", "app/README", "")
		c.Shell("cd app/cache; mkdir locked; exec 5>locked/big; chmod 0 locked; head -c 2000000 /dev/zero >&5; sleep 25").
			Is("limit")
		testkit.Check(t, c.Session.Close())
		c = h.Serve()
		c.Shell("head -c 900K /dev/zero >more; sleep 25").Is("limit").Holds("storage quota")
		c.Call("reset_sandbox").Is("ok").Holds("emptied")
		c.Shell("ls app/cache").Prints("")
	})
}
