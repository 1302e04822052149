package work

import (
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestCheckpointsOutliveTheServer(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		const config = "mounts: {live: {path: ~/live, mode: rw}}\nstorage: {quota: 1MiB"
		h, c := serve(t, on, config+"}", "live/log", "before\n")
		const describe = "find . -path ./live -prune -o -mindepth 1 -printf '%p %y %m %l\n' | sort; cat d/run; stat -c %Y d/run"
		before := c.Shell("mkdir -p d/empty d/locked; chmod 700 d/empty; echo 1 >d/run; chmod 750 d/run; touch -d 2020-01-01 d/run 'd/locked/ü x'; chmod 555 d/locked; ln -s d/run link; " + describe).
			Field("stdout")
		c.Call("checkpoint", "name", "first").Is("ok")
		c.Shell("head -c 600000 /dev/urandom >noise; echo after >live/log").Is("ok")
		c.Call("checkpoint", "name", "first").Is("denied").Holds("quota")
		testkit.Check(t, c.Session.Close())

		h.Configure(config + ", checkpoint_ttl: 1s}")
		c = h.Serve()
		c.Shell("touch stray").Is("ok")
		for range 2 {
			c.Call("restore", "name", "first").Is("ok")
			same(t, c.Shell(describe).Field("stdout"), before)
		}
		same(t, h.Read("live/log"), "after\n")
		c.Call("checkpoint", "name", "brief").Is("ok")
		testkit.Eventually(
			t,
			longestWait,
			"it has expired",
			func() bool { return c.Call("restore", "name", "brief").Field("status") == "failed" },
		)
		c.Call("sandbox_info").Holds(`"first"]`).Lacks("brief")
		h.ServeWith(h.Mint("other"), nil).Call("restore", "name", "first").Is("failed").Holds("no checkpoint")
	})
}
