package workspaces

import (
	"database/sql"
	"os"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// failWrites has the home's database refuse one kind of write, until mend is called.
func failWrites(h *testkit.Host, kind string) (mend func()) {
	h.T.Helper()
	db, err := sql.Open("sqlite", h.Path("home/state.db")+"?_pragma=busy_timeout(10000)")
	testkit.Check(h.T, err)
	h.T.Cleanup(func() { db.Close() })
	_, err = db.Exec("CREATE TRIGGER failing BEFORE " + kind + " BEGIN SELECT RAISE(ABORT, 'a planted fault'); END")
	testkit.Check(h.T, err)
	return func() {
		_, err := db.Exec("DROP TRIGGER failing")
		testkit.Check(h.T, err)
	}
}

func TestAViolationThatCannotBeCountedIsLoggedAndStopsItsCaller(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appToWrite+"guardian: {suspend_after: 1, tripwires: [/tmp/decoy]}")
		c := h.ServeWith(h.Mint("ada", "--mount", "app:rw"), nil)
		c.Shell(onceThere("app/go")+"cat /tmp/decoy; sleep 30", "background", true).Is("running")
		mend := failWrites(h, "INSERT ON violations")
		h.Write("app/go", "")
		awaitLogLine(c, "a planted fault")
		c.Shell("touch app/ran").Is("unavailable")
		mend()
		c.Shell("touch app/ran").Is("denied").Holds("suspended")
		if h.Has("app/ran") {
			t.Error("a refused call ran")
		}
	})
}

func TestAChargeThatCannotBeWrittenIsLoggedAndStaysOwed(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appToWrite)
		c := h.ServeWith(h.Mint("ada", "--mount", "app:rw", "--cpu-seconds", "1"), nil)
		const burn = "python3 -c 'import time\nwhile time.process_time() < 1.2: pass'"
		job := c.Shell(onceThere("app/go")+burn, "background", true).Is("running").Field("job")
		// Calls can still be counted, so it is the debt that refuses them.
		mend := failWrites(h, "UPDATE ON budgets WHEN NEW.cpu > OLD.cpu")
		h.Write("app/go", "")
		awaitLogLine(c, "a planted fault")
		h.Recorded("job", "its end", func(r *audit.Record) bool { return r.Job == job })
		c.Shell("touch app/ran").Is("unavailable")
		mend()
		c.Shell("touch app/ran").Is("denied").Holds("budget")
		if h.Has("app/ran") {
			t.Error("a refused call ran")
		}
	})
}

func TestAJobsRecordThatCannotBeWrittenIsLoggedAndCallsAreRefused(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, appToWrite)
		mountSmallDisk(h, "home/audit", "6m")
		c := h.Serve()
		// The names make the job's record longer than any call's.
		c.Shell(onceThere("app/go")+"seq -f %0200g 200 | xargs touch", "background", true).Is("running")
		filler := fillDiskBut(h, "home/audit", 0)
		// Long records use up the space that the log keeps ahead, and short ones the rest.
		for _, length := range []int{60000, 2000, 0} {
			for calls := 0; c.Shell("true #"+strings.Repeat("long ", length/5)).Field("status") == "ok"; calls++ {
				if calls == 200 {
					t.Fatal("the log's disk does not fill")
				}
			}
		}
		h.Write("app/go", "")
		awaitLogLine(c, `"record":"job"`)
		c.Shell("touch app/refused").Is("unavailable").Holds("nothing was run")
		testkit.Check(t, os.Remove(filler))
		c.Shell("ls app").Prints("go\nmain.txt")
		stopServer(c)
		h.Must("audit", "verify")
	})
}
