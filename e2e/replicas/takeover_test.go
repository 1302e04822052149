package replicas

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"

	"github.com/glovebox-mcp/glovebox/gate"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/guestbin"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/internal/state"
	"github.com/glovebox-mcp/glovebox/internal/telemetry"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/native"
	"github.com/glovebox-mcp/glovebox/server"
)

// replica is a server in the test's own process, since the binary has no back end but Kubernetes whose guests
// outlive it.
type replica struct {
	testkit.Site
	gate *gate.Gate
	stop func()
	// cutOff turns other replicas away, while this one lives on.
	cutOff atomic.Bool
}

func (f *fleet) inProcess(t *testing.T) (first, second *replica, guests *lingering) {
	t.Helper()
	backend, err := native.New(native.Options{Guest: func(ctx context.Context, arch string) ([]byte, error) {
		return guestbin.Load(ctx, f.hosts[0].Home, arch)
	}})
	testkit.Check(t, err)
	guests = &lingering{Backend: backend, dir: t.TempDir(), guests: map[string]*guest{}}
	t.Cleanup(guests.destroyAll)
	first = f.startReplica(t, f.hosts[0], guests)
	f.unlabel()
	return first, f.startReplica(t, f.hosts[1], guests), guests
}

// environment guards GLOVEBOX_HOME, which loading a config reads.
var environment sync.Mutex

func (f *fleet) loadConfig(t *testing.T, h *testkit.Host) *config.Config {
	environment.Lock()
	defer environment.Unlock()
	variable := "DATABASE_" + rand.Text()
	testkit.Check(t, os.Setenv("GLOVEBOX_HOME", h.Home))
	testkit.Check(t, os.Setenv(variable, f.database))
	c, err := config.Load(config.Flags{})
	testkit.Check(t, err)
	c.Storage.DatabaseEnv = variable
	return c
}

func (f *fleet) startReplica(t *testing.T, h *testkit.Host, backend sandbox.Backend) *replica {
	t.Helper()
	log := &testkit.Log{}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the replica's log:\n%.3000s", log)
		}
	})
	home, err := state.Open(
		context.Background(),
		f.loadConfig(t, h),
		func(what string, err error) { fmt.Fprintln(log, what, err) },
	)
	testkit.Check(t, err)
	t.Cleanup(func() { testkit.Check(t, home.Close()) })
	here, err := presence.Claim(h.Home)
	testkit.Check(t, err)
	t.Cleanup(here.Release)
	measures, err := telemetry.New(context.Background(), home.Config.Telemetry.Traces)
	testkit.Check(t, err)
	t.Cleanup(measures.Close)
	g, err := gate.New(gate.Options{
		State: home, Log: zerolog.New(log).Level(zerolog.InfoLevel), Telemetry: measures, Server: here.ID, Remote: true,
		Backend:   func(context.Context) (sandbox.Backend, error) { return backend, nil },
		Listeners: func() []netip.AddrPort { return nil },
	})
	testkit.Check(t, err)
	t.Cleanup(g.Close)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(t, err)
	address := &url.URL{Scheme: "http", Host: listener.Addr().String()}
	r := &replica{Site: testkit.Site{T: t, URL: address.String()}, gate: g}
	forPeers := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.cutOff.Load() {
			w.WriteHeader(http.StatusMisdirectedRequest)
			return
		}
		httputil.NewSingleHostReverseProxy(address).ServeHTTP(w, request)
	}))
	t.Cleanup(forPeers.Close)
	g.Workspaces.Join(forPeers.Listener.Addr().String())

	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- server.New(g, "test").ServeRemote(ctx, listener, nil) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		testkit.Check(t, <-served)
		g.Close()
	})
	t.Cleanup(r.stop)
	return r
}

func TestASuccessorTakesOverTheLivingGuest(t *testing.T) {
	onNative(t, func(t *testing.T) {
		for _, row := range []struct {
			name              string
			sharedHome, stops bool
		}{
			{"the holder stops, with a shared home", true, true},
			{"the holder stops, with separate homes", false, true},
			{"the holder is cut off, with a shared home", true, false},
			{"the holder is cut off, with separate homes", false, false},
		} {
			t.Run(row.name, func(t *testing.T) {
				t.Parallel()
				f := newFleet(t, row.sharedHome)
				holder, other, _ := f.inProcess(t)
				direct := holder.Client(f.token)
				direct.Python("x = 0").Is("ok")
				clients := []*testkit.Client{other.Client(f.token), other.Client(f.token), other.Client(f.token)}
				c := clients[0]
				c.Shell("echo kept >own; echo changed >app/main.txt").Is("ok")
				job := c.Shell("until [ -e go ]; do sleep 0.1; done; echo survived", "background", true).
					Is("running").
					Field("job")

				if row.stops {
					holder.stop()
				} else {
					holder.cutOff.Store(true)
				}
				for _, result := range together(t, clients, 3, "run_code", "code", "x += 1") {
					result.Is("ok").Lacks("lost")
				}
				if !row.stops {
					// The old holder lets go without ending the guest, and forwards to the new one.
					testkit.Eventually(t, longestWait, "the old holder forwards", func() bool {
						live, _ := holder.gate.Workspaces.Counts()
						return live == 0 && direct.Python("x").Field("stdout") != ""
					})
					direct.Python("x").Prints("9")
					holder.stop()
				}
				c.Python("x").Prints("9")
				c.Shell("touch go; cat own app/main.txt").Prints("kept\nchanged")
				c.Call("read_job", "job", job, "wait_seconds", 50).Holds("survived")
				info := c.Call("sandbox_info")
				sameField(t, info, "labels", "[confidential]")
				if !strings.Contains(info.Field("workspaces"), "unapplied:1") {
					t.Errorf("the change is not listed in %s", info.Field("workspaces"))
				}
				// The successor's own disk must hold it all now.
				c.Call("restore", "name", c.Call("reset_sandbox").Is("ok").Field("checkpoint")).Is("ok")
				c.Shell("cat own app/main.txt").Prints("kept\nchanged")
			})
		}
	})
}

func TestASuccessorEndsWhatARevokedTokenStarted(t *testing.T) {
	onNative(t, func(t *testing.T) {
		f := newFleet(t, false)
		holder, other, _ := f.inProcess(t)
		const running = "cat /proc/$(cat pid)/comm || echo ended"
		direct := holder.Client(f.token)
		direct.Shell("echo $$ >pid; exec sleep 600", "background", true).Is("running")
		testkit.Eventually(
			t,
			longestWait,
			"the job runs",
			func() bool { return strings.TrimSpace(direct.Shell(running).Field("stdout")) == "sleep" },
		)
		holder.stop()
		f.hosts[1].Must("token", "revoke", f.token)
		next := f.hosts[1].Mint("agent", "--mount", "app:review", "--mount", "vault")
		other.Client(next).Shell("ls pid; " + running).Prints("pid\nended")
	})
}

func TestASuccessorDoesNotUndoTheUsersEdits(t *testing.T) {
	onNative(t, func(t *testing.T) {
		f := newFleet(t, false)
		holder, other, _ := f.inProcess(t)
		holder.Client(f.token).Shell("echo kept >own; echo added >app/new.txt").Is("ok")
		holder.stop()
		f.hosts[0].Write("app/main.txt", "the user's edit")
		other.Client(f.token).
			Shell("cat own app/main.txt").
			Prints("kept\nthe user's edit").
			Holds("unapplied changes", "were lost")
	})
}

func TestASuccessorSaysThatTheGuestIsGone(t *testing.T) {
	onNative(t, func(t *testing.T) {
		f := newFleet(t, true)
		holder, other, guests := f.inProcess(t)
		holder.Client(f.token).Shell("echo kept >own; echo changed >app/main.txt").Is("ok")
		holder.stop()
		guests.destroyAll()
		other.Client(f.token).
			Shell("cat own app/main.txt").
			Prints("kept\nchanged").
			Holds("the replica that held it was lost", "the same files")
	})
}
