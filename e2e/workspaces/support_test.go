// Package workspaces tests what a workspace keeps, whose it is, and what bounds it, on the real binary.
package workspaces

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/workspace"
)

const longestWait = 2 * time.Minute

const (
	appForReview = "mounts: {app: {path: ~/app, mode: review}}\n"
	appToWrite   = "mounts: {app: {path: ~/app, mode: rw}}\n"
	// commitOnABranch leaves the files of app as they were, so that the commit is the only work.
	commitOnABranch = "(cd app && git checkout -qb fix && echo fixed >fix.txt && git add . && " +
		"git -c user.name=A -c user.email=a@example.test commit -qm 'the fix' && git checkout -q main)"
)

// aboveTheBackEnds is for what does not depend on one.
func aboveTheBackEnds(t *testing.T, test func(*testing.T, testkit.Target)) {
	testkit.On(t, []testkit.Target{testkit.Raced}, test)
}

// hostWithApp has the folder ~/app, with the file main.txt.
func hostWithApp(t *testing.T, on testkit.Target, config string) *testkit.Host {
	t.Helper()
	h := testkit.NewHost(t, on)
	h.Write("app/main.txt", "original\n")
	h.Configure(config)
	return h
}

func mustRunOnHost(h *testkit.Host, line string) {
	h.T.Helper()
	if output := h.Exec(h.Program("sh", "-ec", line)); output.Code != 0 {
		h.T.Fatalf("%s: %+v", line, output)
	}
}

func makeAppARepository(h *testkit.Host) {
	h.T.Helper()
	testkit.Program(h.T, "git")
	mustRunOnHost(h, "cd app; git init -qb main; git add .; git -c user.name=A -c user.email=a@example.test commit -qm first")
}

// mountSmallDisk moves a folder of the host's to a disk of its own.
func mountSmallDisk(h *testkit.Host, name, size string) {
	h.T.Helper()
	disk := h.Path(name)
	testkit.Check(h.T, os.MkdirAll(disk, 0o700))
	testkit.Check(h.T, os.Rename(disk, h.Path("moved")))
	testkit.Check(h.T, os.Mkdir(disk, 0o700))
	testkit.Need(
		h.T,
		exec.Command("mount", "-t", "tmpfs", "-o", "mode=0700,size="+size, "tmpfs", disk).Run() == nil,
		"root, to mount a small tmpfs",
	)
	h.T.Cleanup(func() { _ = exec.Command("umount", "--lazy", disk).Run() })
	mustRunOnHost(h, "cp -a moved/. "+name+"; rm -r moved")
}

func freeBytes(h *testkit.Host, name string) int64 {
	h.T.Helper()
	var disk syscall.Statfs_t
	testkit.Check(h.T, syscall.Statfs(h.Path(name), &disk))
	return int64(disk.Bavail * uint64(disk.Bsize))
}

// fillDiskBut writes NAME/filler, which leaves so many bytes of a small disk free.
func fillDiskBut(h *testkit.Host, name string, left int64) (filler string) {
	h.T.Helper()
	filler = h.Path(name + "/filler")
	testkit.Check(h.T, os.WriteFile(filler, make([]byte, freeBytes(h, name)-left), 0o600))
	return filler
}

func stopServer(c *testkit.Client) {
	c.T.Helper()
	testkit.Check(c.T, c.Session.Close())
}

func killServer(c *testkit.Client) {
	c.T.Helper()
	testkit.Check(c.T, c.Server.Process.Kill())
	_ = c.Session.Close()
}

// toItsEnd waits for a call that has become a job.
func toItsEnd(c *testkit.Client, r *testkit.Result) *testkit.Result {
	c.T.Helper()
	for r.Field("status") == "running" {
		r = c.Call("read_job", "job", r.Field("job"), "wait_seconds", 40)
	}
	return r
}

// callInFlight makes a call, and gives a function that waits for its result.
func callInFlight(c *testkit.Client, tool string, pairs ...any) func() *testkit.Result {
	var result *testkit.Result
	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(c.T.Context(), 2*longestWait)
		defer cancel()
		var err error
		result, err = c.Try(ctx, tool, pairs...)
		done <- err
	}()
	return func() *testkit.Result {
		c.T.Helper()
		testkit.Check(c.T, <-done)
		return result
	}
}

// onceThere is the start of a shell line that waits for a file.
func onceThere(file string) string { return "until [ -e " + file + " ]; do sleep 0.1; done; " }

func awaitHostFile(h *testkit.Host, name string) {
	h.T.Helper()
	testkit.Eventually(h.T, longestWait, name+" exists", func() bool { return h.Has(name) })
}

func awaitLogLine(c *testkit.Client, text string) {
	c.T.Helper()
	testkit.Eventually(c.T, longestWait, "the server logs "+text, func() bool { return strings.Contains(c.Log.String(), text) })
}

// decisionOn gives the id of the call that had a text in its arguments.
func decisionOn(h *testkit.Host, text string) string {
	h.T.Helper()
	return h.Recorded("decision", text, func(r *audit.Record) bool { return strings.Contains(string(r.Args), text) }).Call
}

func ownWorkspaceID(c *testkit.Client) string {
	c.T.Helper()
	return c.Call("sandbox_info").Is("ok").Field("workspace")
}

// listedWorkspaces gives what sandbox_info lists, by id.
func listedWorkspaces(c *testkit.Client) map[string]workspace.Listed {
	c.T.Helper()
	encoded, err := json.Marshal(c.Call("sandbox_info").Is("ok").Fields["workspaces"])
	testkit.Check(c.T, err)
	var all []workspace.Listed
	testkit.Check(c.T, json.Unmarshal(encoded, &all))
	byID := map[string]workspace.Listed{}
	for _, listed := range all {
		byID[listed.ID] = listed
	}
	return byID
}

// wantChangesListed checks how sandbox_info words the changes that wait in a workspace.
func wantChangesListed(c *testkit.Client, id, want string) {
	c.T.Helper()
	all := listedWorkspaces(c)
	if changes := all[id].Changes; len(changes) != 1 || changes[0].String() != want {
		c.T.Fatalf("want %s listed with %q, got %v", id, want, all)
	}
}

// heldMock stands for mock.test. It notes each path that is asked for, and answers /held only once it is released.
type heldMock struct {
	*testkit.Mock
	release func()
	asked   sync.Map
}

func newHeldMock(h *testkit.Host) *heldMock {
	released := make(chan struct{})
	m := &heldMock{release: sync.OnceFunc(func() { close(released) })}
	m.Mock = h.NewMock(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.asked.Store(r.URL.Path, true)
		if r.URL.Path == "/held" {
			<-released
		}
		io.WriteString(w, "reached")
	}), "mock.test")
	h.T.Cleanup(m.release)
	return m
}

func (m *heldMock) wasAsked(path string) bool {
	_, asked := m.asked.Load(path)
	return asked
}

func (m *heldMock) await(t *testing.T, path string) {
	t.Helper()
	testkit.Eventually(t, longestWait, "a request for "+path, func() bool { return m.wasAsked(path) })
}
