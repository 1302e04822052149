package workspaces

import (
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestChangesBelongToTheFolderAndNotToTheMountsName(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview)
		h.Write("other/main.txt", "another project\n")
		c := h.Serve()
		c.Shell("echo edited >app/main.txt").Is("ok")
		id := ownWorkspaceID(c)
		restart := func(config string) {
			stopServer(c)
			h.Configure(config)
			c = h.Serve()
		}
		const unmounted = "1 unapplied change(s) in app, which is not mounted for review now"

		restart("mounts: {shop: {path: ~/app, mode: review}}")
		c.Shell("ls; cat shop/main.txt").Prints("shop\nedited")
		wantChangesListed(c, id, "1 unapplied change(s) in shop")

		restart("")
		c.Shell("ls").Prints("").Holds(unmounted)
		wantChangesListed(c, id, unmounted)

		restart("mounts: {shop: {path: ~/other, mode: review}}")
		c.Shell("cat shop/main.txt").Prints("another project").Holds(unmounted)
		c.Call("review_changes").Holds("0 changed files")
		c.Call("reset_sandbox").Is("ok")

		mustRunOnHost(h, "ln -s app link")
		restart("mounts: {linked: {path: ~/link, mode: review}}")
		c.Call("apply_changes").Is("ok")
		if got := h.Read("app/main.txt") + h.Read("other/main.txt"); got != "edited\nanother project\n" {
			t.Errorf("the two folders have %q", got)
		}
	})
}

func TestAMountThatTakesTheNameOfAnOwnFolderLosesNothing(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, "")
		// The second round finds the name that the first one moved to taken as well.
		for _, round := range []struct{ write, want string }{{"one", "one"}, {"two", "one\ntwo"}} {
			c := h.Serve()
			c.Shell("mkdir app; echo " + round.write + " >app/mine").Is("ok")
			stopServer(c)

			c = h.Serve("--mount", h.Path("app"))
			c.Shell("ls app").Prints("main.txt").Holds("your own app was renamed")
			c.Shell("cat */mine | sort").Prints(round.want)
			stopServer(c)
		}
		if h.Has("app/mine") {
			t.Error("the agent's file is in the user's folder")
		}
	})
}

func TestALabelStaysWithTheData(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, "")
		h.Write("hr/pay.csv", "salaries\n")
		mock := newHeldMock(h)
		config := mock.Network("mock.test") + "policy: " + h.Write("policy.yaml", `
default: allow
rules: [{name: sealed, tools: [fetch_url], when: '"confidential" in sandbox.labels', effect: deny}]`) +
			"\nmounts:\n  app: {path: ~/app, mode: rw, private: [build]}\n"
		h.Configure(config + "  hr: {path: ~/hr, labels: [confidential]}")
		c := h.Serve()
		c.Shell("cp hr/pay.csv app/build/; cp hr/pay.csv .").Is("ok")
		id := ownWorkspaceID(c)
		killServer(c)

		h.Configure(config)
		c = h.Serve()
		url := mock.Fill("http://mock.test:{http}/")
		c.Call("fetch_url", "url", url).Is("denied").Holds("sealed")
		c.Shell("cat app/build/pay.csv").Prints("salaries")

		c.Call("fetch_url", "url", url, "sandbox", "clean").Is("ok")
		c.Call("restore", "workspace", id, "sandbox", "clean").Is("ok")
		c.Call("fetch_url", "url", url, "sandbox", "clean").Is("denied").Holds("sealed")
	})
}
