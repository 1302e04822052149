package records

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// killUnderLoad has four callers write files, kills the server soon after its first answer, and gives the last receipts.
func killUnderLoad(t *testing.T, h *testkit.Host, round int) (receipts string) {
	c := h.Serve()
	var callers sync.WaitGroup
	var last [4]string
	answered := make(chan struct{})
	first := sync.OnceFunc(func() { close(answered) })
	for caller := range last {
		callers.Go(func() {
			defer first()
			for i := range 200 {
				result, err := c.Try(
					t.Context(),
					"write_file",
					"path",
					fmt.Sprintf("out/%d-%d-%d", round, caller, i),
					"content",
					"x",
				)
				if err != nil {
					return
				} else if result.Field("status") != "ok" {
					t.Error(result.Text)
					return
				}
				last[caller] = receipt(result) + "\n"
				first()
			}
		})
	}
	<-answered
	time.Sleep(rand.N(10 * time.Millisecond))
	testkit.Check(t, c.Server.Process.Kill())
	callers.Wait()
	c.Session.Close()
	return strings.Join(last[:], "")
}

func TestEveryEffectHasItsDecisionAfter200Kills(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Native}, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		testkit.Check(t, os.Mkdir(h.Path("out"), 0o755))
		h.Configure("mounts: {out: {path: ~/out, mode: rw}}")
		var receipts strings.Builder
		for round := 0; round < 200 && !t.Failed(); round++ {
			receipts.WriteString(killUnderLoad(t, h, round))
		}
		h.Must("audit", "verify", "--receipt", h.Write("receipts", receipts.String()))
		decided := map[string]bool{}
		for _, record := range h.Records("decision") {
			var args struct{ Path string }
			testkit.Check(t, json.Unmarshal(record.Args, &args))
			decided[path.Base(args.Path)] = record.Effect == "allow"
		}
		files, _ := os.ReadDir(h.Path("out"))
		effects := 0
		for _, file := range files {
			// A write that was cut short can leave its temporary file.
			if !strings.HasPrefix(file.Name(), ".") {
				effects++
				if !decided[file.Name()] {
					t.Errorf("%s was written with no decision", file.Name())
				}
			}
		}
		cut := len(decided) - len(h.Records("outcome"))
		t.Logf("%d effects, %d decisions, %d calls cut short", effects, len(decided), cut)
		if effects < 200 || cut == 0 {
			t.Error("the kills did not come under load")
		}
		h.Serve().Shell("true").Is("ok")
	})
}

func TestNothingRunsWhileTheAuditDiskIsFull(t *testing.T) {
	onNative(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		disk := h.Path("home/audit")
		testkit.Check(t, errors.Join(os.Mkdir(h.Path("out"), 0o755), os.Mkdir(disk, 0o700)))
		testkit.Need(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=4m,mode=0700") == nil, "root, to mount a small tmpfs")
		t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
		h.Configure("mounts: {out: {path: ~/out, mode: rw}}")
		c := h.Serve()
		// The comment makes a record too long for what is left of the log's last page.
		touch := func(c *testkit.Client, name string) *testkit.Result {
			return c.Shell("touch out/" + name + " # " + strings.Repeat("long ", 2000))
		}
		before := receipt(touch(c, "before").Is("ok"))
		if err := os.WriteFile(disk+"/filler", make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		late := h.Serve()
		for _, client := range []*testkit.Client{c, c, late} {
			touch(client, "full").Is("unavailable").Holds("could not be recorded", "nothing was run")
		}
		testkit.Check(t, os.Remove(disk+"/filler"))
		touch(c, "after").Is("ok")
		touch(late, "late").Is("ok")
		if h.Has("out/full") || !h.Has("out/after") {
			t.Error("only recorded calls may run")
		}
		c.Session.Close()
		late.Session.Close()
		h.Must("audit", "verify", "--receipt", before)
	})
}
