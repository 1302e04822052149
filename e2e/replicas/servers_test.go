package replicas

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func (f *fleet) serve() (first, second *testkit.Site) {
	first = f.hosts[0].ServeHTTP()
	f.unlabel()
	return first, f.hosts[1].ServeHTTP()
}

func TestCallsThroughBothReplicasReachOneSandbox(t *testing.T) {
	onNative(t, func(t *testing.T) {
		f := newFleet(t, false)
		a, b := f.serve()
		clients := []*testkit.Client{a.Client(f.token), b.Client(f.token), a.Client(f.token), b.Client(f.token)}
		// The first calls race for the lease.
		const calls = 10
		counted := map[string]bool{}
		for _, result := range together(t, clients, calls, "run_code", "code", "count = globals().get('count', 0) + 1\ncount") {
			counted[strings.TrimSpace(result.Is("ok").Field("stdout"))] = true
		}
		for n := 1; n <= calls*len(clients); n++ {
			if !counted[fmt.Sprint(n)] {
				t.Fatalf("no call counted to %d: %v", n, counted)
			}
		}
	})
}

// eachEnding has the holder do some work and end, and then gives the test the other replica's first results.
func eachEnding(t *testing.T, sharedHome bool, test func(t *testing.T, successor *testkit.Client, workspace, told string)) {
	onNative(t, func(t *testing.T) {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			t.Run(signal.String(), func(t *testing.T) {
				t.Parallel()
				f := newFleet(t, sharedHome)
				holder, other := f.serve()
				workspace := holder.Client(f.token).Call("sandbox_info").Is("ok").Field("workspace")
				clients := []*testkit.Client{other.Client(f.token), other.Client(f.token), other.Client(f.token)}
				c := clients[0]
				c.Python("x = 41").Is("ok")
				c.Shell("echo early >early; echo changed >app/main.txt").Is("ok")
				c.Call("checkpoint", "name", "kept").Is("ok")
				for _, result := range together(t, clients, 3, "run_command", "command", "echo line >>late") {
					result.Is("ok")
				}

				testkit.Check(t, holder.Server.Process.Signal(signal))
				if err := holder.Wait(); signal == syscall.SIGTERM {
					testkit.Check(t, err)
				}
				first := together(t, clients, 1, "run_code", "code", "'x' in globals()")
				for _, result := range first {
					result.Prints("False")
				}
				sameField(t, c.Call("sandbox_info"), "labels", "[confidential]")
				test(t, c, workspace, allText(first))
				f.hosts[1].Must("audit", "verify")
			})
		}
	})
}

func TestWithASharedHomeTheSuccessorHasTheFiles(t *testing.T) {
	eachEnding(t, true, func(t *testing.T, c *testkit.Client, workspace, told string) {
		if !strings.Contains(told, "variables") || strings.Contains(told, "stayed in that replica's home") ||
			strings.Contains(told, "another server") {
			t.Errorf("only variables and jobs were lost, but the caller was told:\n%s", told)
		}
		sameField(t, c.Call("sandbox_info"), "workspace", workspace)
		c.Shell("cat early app/main.txt; wc -l <late").Prints("early\nchanged\n9")
	})
}

func TestWithSeparateHomesTheSuccessorSaysWhatWasLost(t *testing.T) {
	eachEnding(t, false, func(t *testing.T, c *testkit.Client, _, told string) {
		for _, loss := range []string{"the replica that held it was lost", "stayed in that replica's home", "unapplied changes"} {
			if !strings.Contains(told, loss) {
				t.Errorf("want %q in:\n%s", loss, told)
			}
		}
		c.Shell("ls; cat app/main.txt").Prints("app\nvault\noriginal")
		c.Call("restore", "name", "kept").Is("ok")
		c.Shell("cat early app/main.txt").Prints("early\nchanged")
	})
}

func TestACallThatWasWithTheLostHolderIsNotMadeAgain(t *testing.T) {
	onNative(t, func(t *testing.T) {
		f := newFleet(t, true)
		holder, other := f.serve()
		direct, c := holder.Client(f.token), other.Client(f.token)
		direct.Shell("true").Is("ok")
		replies := make(chan *testkit.Result, 1)
		go func() {
			reply, _ := c.Try(
				context.Background(),
				"run_command",
				"command",
				"echo ran >>runs; sleep 100",
				"timeout_seconds",
				120,
			)
			replies <- reply
		}()
		testkit.Eventually(t, longestWait, "the call runs", func() bool {
			return len(replies) > 0 || strings.Contains(direct.Call("read_file", "path", "runs").Text, "ran")
		})
		testkit.Check(t, holder.Server.Process.Kill())
		_ = holder.Wait()
		reply := <-replies
		if reply == nil {
			t.Fatal("the forwarded call got no result")
		}
		reply.Is("unavailable").Holds("may or may not have run")
		c.Shell("cat runs").Prints("ran")
	})
}
