package workspaces

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// Each probe stops by itself, so that a missing limit fails the test and not the machine.
func TestTheDiskLimitHoldsAndSparesEarlierFiles(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "sandbox: {limits: {disk: 32MiB}}")
		c.Call("write_file", "path", "note", "content", "acknowledged").Is("ok")
		const sums = "cksum note earlier ~/earlier /tmp/earlier"
		before := c.Shell("head -c 4M /dev/urandom | tee earlier ~/earlier >/tmp/earlier; " + sums).Is("ok").Field("stdout")
		for _, probe := range []struct{ name, line string }{
			{"one big write", "head -c 200M /dev/zero >probe"},
			{"in the home", "head -c 200M /dev/zero >~/probe"},
			{"in tmp", "head -c 200M /dev/zero >/tmp/probe"},
			{"too much only together", "head -c 8M /dev/zero | tee probe ~/probe >/tmp/probe; sleep 25"},
			{"fallocate", "fallocate -l 500M probe"},
			{"many files", "mkdir probe; head -c 64M /dev/zero | split -b 32K -a 4 - probe/; sleep 25"},
			{"many empty files", "mkdir probe; cd probe; seq 6000 | xargs touch; sleep 25"},
			{"an open deleted file", "exec 3>probe; rm probe; head -c 200M /dev/zero >&3; sleep 25"},
			{"a mapped deleted file", `exec python3 -c "
import ctypes, os, time
fd = os.open('probe', os.O_RDWR | os.O_CREAT)
ctypes.CDLL(None).mmap(None, 200 << 20, 1, 1, fd, 0)
os.unlink('probe')
os.posix_fallocate(fd, 0, 200 << 20)
os.close(fd)
time.sleep(25)"`},
		} {
			t.Run(probe.name, func(t *testing.T) {
				c := *c
				c.T = t
				defer func() { c.Shell("rm -rf probe ~/probe /tmp/probe; " + sums).Prints(strings.TrimSpace(before)) }()
				c.Shell(probe.line).Is("limit").Holds("disk limit of 32MiB")
				if strings.HasPrefix(probe.name, "many") {
					return // small files are never cut, so what stays depends on when the job was killed
				}
				// Up to a quarter more is left as it was written.
				used := c.Shell("du -smc /workspace /tmp | tail -1 | cut -f1").Is("ok").Field("stdout")
				if megabytes, err := strconv.Atoi(strings.TrimSpace(used)); err != nil || megabytes > 41 {
					t.Errorf("%s MiB are left in use", used)
				}
			})
		}
		c.Shell("head -c 16M /dev/zero >fits").Is("ok")
		c.Call("write_file", "path", "more", "content", strings.Repeat("x", 6<<20)).Is("limit").Holds("disk limit of 32MiB")
	})
}

func TestFilesCanBeLargerThanTheMemoryLimit(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "sandbox: {limits: {memory: 64MiB}}")
		toItsEnd(
			c,
			c.Shell("head -c 80M /dev/zero | tee big ~/big >/tmp/big; cat big ~/big /tmp/big | wc -c"),
		).Prints(strconv.Itoa(240 << 20))
		c.Python("6 * 7").Prints("42")
	})
}

func TestAFullHostDiskIsNotBlamedOnTheDiskLimit(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appToWrite)
		mountSmallDisk(h, "home", "64m")
		mountSmallDisk(h, "app", "1m")
		c := h.Serve()
		blamesTheHost := func(r *testkit.Result) {
			t.Helper()
			r.Is("limit").Holds("the host's disk is full").Lacks("limits.disk")
		}
		large := strings.Repeat("x", 4<<20)
		blamesTheHost(c.Call("write_file", "path", "app/big", "content", large))
		blamesTheHost(c.Shell("head -c 4M /dev/zero >app/big"))
		c.Shell("rm app/big; echo kept >note").Is("ok")

		filler := fillDiskBut(h, "home", 6<<20)
		blamesTheHost(c.Call("write_file", "path", "big", "content", large))
		blamesTheHost(c.Shell("head -c 20M /dev/zero >big"))
		testkit.Check(t, os.Remove(filler))
		c.Shell("head -c 20M /dev/zero >big; cat note").Prints("kept")
	})
}

func TestAJobThatFillsTheHostsDiskStopsNeitherTheLogNorAnotherTenant(t *testing.T) {
	const allocate = "fallocate -l $(($(stat -f -c '%a * %S' .) - 200000)) big"
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		for _, p := range []struct{ name, earlier, fill string }{
			{"by writing", "true", "head -c 200M /dev/zero >big"},
			{"by fallocate", "true", allocate},
			{"with an open deleted file", "true", "exec 3>big; rm big; head -c 200M /dev/zero >&3"},
			{"after it deleted a large file", "head -c 60M /dev/zero >big", allocate},
		} {
			t.Run(p.name, func(t *testing.T) { fillTheDiskBesideAnotherTenant(t, on, p.earlier, p.fill) })
		}
	})
}

func fillTheDiskBesideAnotherTenant(t *testing.T, on testkit.Target, earlier, fill string) {
	h := testkit.NewHost(t, on)
	mountSmallDisk(h, "home", "96m")
	site := h.ServeHTTP()
	filler, other := site.Client(h.Mint("filler")), site.Client(h.Mint("other"))
	sum := other.Shell("head -c 2M /dev/urandom >earlier; cksum earlier").Is("ok").Field("stdout")
	bystander := other.Shell("sleep 600", "background", true).Is("running").Field("job")
	filler.Shell(earlier).Is("ok")
	filler.Shell("rm -f big").Is("ok")

	job := filler.Shell("sleep 0.5; "+fill+"; sleep 30", "background", true).Is("running").Field("job")
	end := h.Recorded("job", "its end", func(r *audit.Record) bool { return r.Job == job && r.Status != "" })
	if end.Status != "limit" || !strings.Contains(end.Reason, "host's disk is full") {
		t.Fatalf("the job ended with %+v", end)
	}
	write := other.Call("write_file", "path", "note", "content", "x")
	for try := 0; try < 20 && write.Field("status") != "ok"; try++ {
		time.Sleep(500 * time.Millisecond)
		write = other.Call("write_file", "path", "note", "content", "x")
	}
	if write.Field("status") != "ok" {
		t.Errorf("with %d bytes free, the other tenant still gets: %s", freeBytes(h, "home"), write.Text)
	}
	other.Call("read_job", "job", bystander).Is("running")
	other.Shell("head -c 200K /dev/zero >small; cksum earlier").Prints(strings.TrimSpace(sum))
	if strings.Contains(site.Log.String(), "write the audit log") {
		t.Error("a write to the log failed")
	}
	h.Must("audit", "verify")
}
