package workspaces

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// A version is 100 files in /workspace and 10 in the mount, each with the version in its name and its content.
const describeVersion = "ls -A | grep -v ballast; find tree app -name '*-*' -type f -exec cat {} + | sort | uniq -c | tr -d ' '"

func writeVersion(c *testkit.Client, version string) {
	c.T.Helper()
	toItsEnd(c, c.Shell(fmt.Sprintf("rm -rf tree app/*-*; mkdir tree; for n in $(seq 100); do echo %s >tree/%[1]s-$n; done; "+
		"for n in $(seq 10); do echo %[1]s >app/%[1]s-$n; done", version))).Is("ok")
}

// wholeVersion names the one version that the sandbox has, and fails the test on a mix or a part.
func wholeVersion(c *testkit.Client) string {
	c.T.Helper()
	found := c.Shell(describeVersion).Is("ok").Field("stdout")
	for _, version := range []string{"saved", "later"} {
		if found == "app\ntree\n110"+version+"\n" {
			return version
		}
	}
	c.T.Fatalf("the files are not one whole version:\n%s", found)
	return ""
}

func wantVersion(c *testkit.Client, want string) {
	c.T.Helper()
	if got := wholeVersion(c); got != want {
		c.T.Fatalf("the files are the %s version, want the %s one", got, want)
	}
}

// beginRestore returns once a restore of the checkpoint "saved" has been allowed. outcome waits for its record.
func beginRestore(ctx context.Context, h *testkit.Host, c *testkit.Client) (outcome func() *audit.Record) {
	h.T.Helper()
	earlier := h.Records("decision")
	go func() { _, _ = c.Try(ctx, "restore", "name", "saved") }()
	call := h.Recorded("decision", "the restore", func(r *audit.Record) bool {
		return r.Tool == "restore" && !slices.ContainsFunc(earlier, func(old *audit.Record) bool { return old.Call == r.Call })
	}).Call
	return func() *audit.Record {
		return h.Recorded("outcome", "the restore's end", func(r *audit.Record) bool { return r.Call == call })
	}
}

// cancelRestores cancels each restore later than the last, until one goes through, and counts those cut short.
func cancelRestores(h *testkit.Host, c *testkit.Client) (cutShort int) {
	h.T.Helper()
	for delay := time.Duration(0); ; delay = 4*delay + 30*time.Millisecond {
		ctx, cancel := context.WithCancel(h.T.Context())
		outcome := beginRestore(ctx, h, c)
		time.Sleep(delay)
		cancel()
		record := outcome()
		switch {
		case record.Status == "ok":
			wantVersion(c, "saved")
			return cutShort
		case !strings.Contains(record.Reason, "cancel"):
			h.T.Fatalf("the restore ended with %+v", record)
		case wholeVersion(c) == "saved":
			return cutShort
		}
		cutShort++
	}
}

func TestOnEveryBackEndARestoreIsAllOrNothing(t *testing.T) {
	testkit.Each(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview+"sandbox: {limits: {disk: 64MiB}}")
		c := h.Serve()
		writeVersion(c, "saved")
		c.Shell("head -c 24M /dev/zero >ballast").Is("ok")
		c.Call("checkpoint", "name", "saved").Is("ok")
		writeVersion(c, "later")
		c.Shell("rm ballast").Is("ok")

		for round := 1; cancelRestores(h, c) == 0; round++ {
			if round == 10 {
				t.Fatal("no cancellation came in time")
			}
			writeVersion(c, "later")
		}

		writeVersion(c, "later")
		outcome := beginRestore(t.Context(), h, c)
		c.Call("checkpoint", "name", "during").Is("ok")
		if record := outcome(); record.Status != "ok" {
			t.Fatalf("beside a checkpoint, the restore ended with %+v", record)
		}
		c.Shell("rm -r tree app/*-* ballast").Is("ok")
		c.Call("restore", "name", "during").Is("ok")
		wholeVersion(c)

		writeVersion(c, "later")
		c.Shell("rm ballast; head -c 58M /dev/zero >~/ballast").Is("ok")
		c.Call("restore", "name", "saved").Is("limit").Holds("nothing was restored", "disk limit")
		wantVersion(c, "later")
	})
}

func TestARestoreThatFindsTheHostsDiskFullChangesNothing(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview)
		mountSmallDisk(h, "home", "96m")
		c := h.Serve()
		writeVersion(c, "saved")
		c.Shell("head -c 24M /dev/zero >ballast").Is("ok")
		c.Call("checkpoint", "name", "saved").Is("ok")
		writeVersion(c, "later")
		c.Shell("rm ballast").Is("ok")

		filler := fillDiskBut(h, "home", 16<<20)
		c.Call("restore", "name", "saved").Is("limit").Holds("nothing was restored", "host's disk is full").Lacks("limits.disk")
		wantVersion(c, "later")
		testkit.Check(t, os.Remove(filler))
		c.Call("restore", "name", "saved").Is("ok")
		wantVersion(c, "saved")
	})
}

func TestAResetOrARestoreSaysWhatItDroppedAndHowToGetItBack(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appForReview)
		makeAppARepository(h)
		c := h.Serve()
		c.Call("checkpoint", "name", "empty").Is("ok")
		c.Shell(commitOnABranch + "; echo mine >note; rm app/main.txt; for n in $(seq 699); do echo $n >app/new-$n; done").
			Is("ok")
		const look = "cat note; ls app | grep -v new-; cat app/new-* | wc -l; git -C app log -1 --format=%s fix; true"
		for tool, arguments := range map[string][]any{"reset_sandbox": nil, "restore": {"name", "empty"}} {
			dropped := c.Call(tool, arguments...).
				Is("ok").
				Holds("700 unapplied change(s) and commits in app", "the files in /workspace")
			checkpoint := dropped.Field("checkpoint")
			dropped.Holds(fmt.Sprintf("restore with the name %q", checkpoint))
			c.Shell(look).Prints("main.txt\n0")

			c.Call("restore", "name", checkpoint).Is("ok")
			c.Shell(look).Prints("mine\n699\nthe fix")
			c.Call("review_changes").Holds("700 changed files")
		}
	})
}
