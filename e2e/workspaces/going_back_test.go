package workspaces

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestWhatARestorePutsInPlaceIsNeverCutBack(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "")
		sum := strings.TrimSpace(c.Shell("yes | head -c 30M >large; cksum large").Is("ok").Field("stdout"))
		c.Call("checkpoint", "name", "large").Is("ok")
		stopServer(c)
		h.Configure("sandbox: {limits: {disk: 16MiB}}")
		c = h.Serve()
		c.Call("restore", "name", "large").Is("ok")
		c.Shell("sleep 1; cksum large").Prints(sum)
	})
}

func TestARestoreStoresNothingThatItsLabelsForbid(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		const data = "a-patients-record"
		h := hostWithApp(t, on, "mounts: {app: {path: ~/app, labels: [sensitive]}}")
		h.Write("app/main.txt", data)
		c := h.Serve()
		c.Shell("cp app/main.txt copy.txt", "sandbox", "first").Is("ok")
		c.Call("checkpoint", "name", "labelled", "sandbox", "first").Is("ok")
		stopServer(c)
		before := len(h.Holding(data))
		h.Configure("policy: clean-room")
		c = h.Serve()
		c.Shell("true").Is("ok")
		c.Call("restore", "name", "labelled").Is("ok")
		c.Shell("cmp -s copy.txt /dev/null; echo $?").Prints("1")
		if files := h.Holding(data); len(files) > before {
			t.Errorf("the data is in %v", files)
		}
	})
}

func TestARestoreThatCannotBeFinishedDoesNotComeBackOverLaterWork(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h, c := testkit.Serve(t, on, "")
		c.Shell("echo old >note").Is("ok")
		killServer(c)
		folders, _ := filepath.Glob(h.Path("home/tenants/*/workspaces/*"))
		journal := filepath.Join(folders[0], "journal")
		testkit.Check(t, os.WriteFile(journal, []byte(`{"checkpoint": "gone", "owner": "nobody"}`), 0o600))
		c = h.Serve()
		c.Shell("echo new >note").Is("ok").Holds("can't be finished")
		killServer(c)
		h.Serve().Shell("cat note").Prints("new").Lacks("cut short")
	})
}

func TestOnlyAutomaticCheckpointsWithNoChangesGiveWay(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		h := hostWithApp(t, on, "mounts: {app: {path: ~/app, mode: review}}")
		c := h.Serve()
		c.Shell("echo mine >app/main.txt").Is("ok")
		c.Call("checkpoint", "name", "before-reset-mine").Is("ok")
		withChanges := c.Call("reset_sandbox").Is("ok").Field("checkpoint")
		var spares []string
		for i := range 11 {
			c.Call("write_file", "path", "note", "content", fmt.Sprint(i)).Is("ok")
			spares = append(spares, c.Call("reset_sandbox").Is("ok").Field("checkpoint"))
		}
		c.Call("sandbox_info").Holds("before-reset-mine", withChanges).Holds(spares[1:]...).Lacks(spares[0])
	})
}

func TestAnEarlierSessionsChangeIsNotCutForALaterJobsGrowth(t *testing.T) {
	aboveTheBackEnds(t, func(t *testing.T, on testkit.Target) {
		const mount = "mounts: {app: {path: ~/app, mode: review}}\n"
		h := hostWithApp(t, on, mount)
		c := h.Serve()
		c.Shell("yes | head -c 30M >app/work.bin").Is("ok")
		stopServer(c)
		h.Configure(mount + "storage: {quota: 16MiB}")
		c = h.Serve()
		c.Shell("for i in $(seq 20); do head -c 500K /dev/zero >part$i; done; sleep 25").Is("limit")
		c.Shell("stat -c %s app/work.bin").Prints(fmt.Sprint(30 << 20))
	})
}
