package soak

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// inFlight starts a long call, and gives its result once the caller has broken something.
func inFlight(t *testing.T, ctx context.Context, c *testkit.Client) <-chan *testkit.Result {
	results := make(chan *testkit.Result, 1)
	go func() {
		result, _ := c.Try(ctx, "run_command", "command", "touch started; sleep 40")
		results <- result
	}()
	testkit.Eventually(
		t,
		time.Minute,
		"the call is running",
		func() bool { return c.Call("read_file", "path", "started").Field("status") == "ok" },
	)
	return results
}

func TestAKilledGuestOrALostClientDisturbsNoOneElse(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Raced)
	site := h.ServeHTTP()
	victim, bystander := site.Client(h.Mint("victim")), site.Client(h.Mint("bystander"))
	results := inFlight(t, t.Context(), victim)
	guest := testkit.Children(site.Server.Process.Pid, "glovebox-guest")[0]
	bystander.Python("kept = 7").Is("ok")
	process, err := os.FindProcess(guest)
	testkit.Check(t, err)
	testkit.Check(t, process.Kill())
	(<-results).Is("unavailable").Holds("its guest ended", "were lost")
	victim.Python("6 * 7").Prints("42")

	ctx, hangUp := context.WithCancel(t.Context())
	inFlight(t, ctx, victim)
	hangUp()
	testkit.Eventually(
		t,
		30*time.Second,
		"the dropped call's code is gone",
		func() bool { return victim.Shell("pgrep -x sleep").Field("status") == "failed" },
	)
	bystander.Python("kept").Prints("7")
}

func TestARestartOfTheDockerDaemonHeals(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Docker)
	testkit.Need(t, os.Geteuid() == 0, "root, to run a daemon of its own")
	dir, script := h.Path("daemon"), filepath.Join(testkit.Root(), ".ci", "docker")
	daemon := func(action string) {
		if output, err := exec.Command(script, action, dir).CombinedOutput(); err != nil {
			t.Errorf("%s: %v: %s", action, err, output)
		}
	}
	t.Cleanup(func() { daemon("stop") })
	daemon("daemon")
	h.Env = append(h.Env, "DOCKER_HOST=unix://"+dir+"/docker.sock")
	docker := testkit.Program(t, "docker")
	if got := h.Exec(
		h.Program("sh", "-c", docker+" -H "+testkit.DockerHost()+" save glovebox-test-busybox | "+docker+" load"),
	); got.Code != 0 {
		t.Fatalf("%+v", got)
	}
	h.Configure("sandbox: {image: glovebox-test-busybox, pool: 1}")
	c := h.Serve()
	results := inFlight(t, t.Context(), c)
	daemon("stop")
	(<-results).Is("unavailable").Holds("Docker daemon")
	c.Shell("true").Is("unavailable").Holds("does not answer")
	daemon("daemon")
	c.Shell("echo healed").Prints("healed")
}

func TestAFullStateDiskRefusesAndHeals(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Raced)
	testkit.Need(t, os.Geteuid() == 0, "root, to mount a small disk")
	// The home is on a disk of its own, in a mount namespace that ends with the server.
	token := h.Mint("agent", "--max-calls", "1000")
	server := h.Program(
		"unshare",
		"--mount",
		"sh",
		"-c",
		`mkdir small && mount -t tmpfs -o size=24m tmpfs small && cp -a home/. small && GLOVEBOX_HOME=$PWD/small exec "$0" serve`,
		h.Binary,
	)
	server.Env = append(server.Env, "GLOVEBOX_TOKEN="+token)
	c := testkit.StartLight(t, server)
	c.Expect("run_code", `{"code":"ran = 0"}`, "ok, with no output")

	filler := filepath.Join("/proc", strconv.Itoa(server.Process.Pid), "root", h.Path("small"), "filler")
	if err := os.WriteFile(filler, make([]byte, 32<<20), 0o600); err == nil {
		t.Fatal("the disk did not fill")
	}
	answered, refusal := 0, ""
	for ; answered < 500 && !strings.HasPrefix(refusal, "unavailable"); answered++ {
		refusal = c.Call("run_code", `{"code":"ran += 1"}`)
	}
	if !strings.Contains(refusal, "full") && !strings.Contains(refusal, "no space") {
		t.Fatalf("with the disk full: %s", refusal)
	}
	testkit.Check(t, os.Remove(filler))
	if strings.Contains(refusal, "it ran") {
		answered++
	}
	c.Expect("run_code", `{"code":"ran"}`, strconv.Itoa(answered-1)+"\n")
}
