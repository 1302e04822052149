package testkit

import (
	"cmp"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// Target is one way of running sandboxes.
type Target struct {
	Name, Backend, Runtime string
	// AsUser runs the server as an ordinary user with no cgroup. Race runs a server built with the race
	// detector, if the tests are.
	AsUser, Race bool
}

// The targets. The last two run only where GLOVEBOX_TEST_BACKENDS names them.
var (
	Native     = Target{Name: "native", Backend: "native"}
	Raced      = Target{Name: "native", Backend: "native", Race: true}
	NativeUser = Target{Name: "user", Backend: "native", AsUser: true}
	Docker     = Target{Name: "docker", Backend: "docker"}
	GVisor     = Target{Name: "gvisor", Backend: "docker", Runtime: "runsc"}
	Kubernetes = Target{Name: "kubernetes", Backend: "kubernetes"}
	MicroVM    = Target{Name: "microvm", Backend: "microvm"}
)

// CopiesMounts reports whether the target has no rw mounts.
func (on Target) CopiesMounts() bool { return on == Kubernetes || on == MicroVM }

// On runs a test in parallel on each of the targets that GLOVEBOX_TEST_BACKENDS allows.
func On(t *testing.T, targets []Target, test func(*testing.T, Target)) {
	t.Parallel()
	chosen := strings.Split(cmp.Or(os.Getenv("GLOVEBOX_TEST_BACKENDS"), "native,user,docker,gvisor"), ",")
	for _, on := range targets {
		if slices.Contains(chosen, on.Name) {
			t.Run(on.Name, func(t *testing.T) {
				t.Parallel()
				test(t, on)
			})
		}
	}
}

// Each runs a test on every back end.
func Each(t *testing.T, test func(*testing.T, Target)) {
	On(t, []Target{Raced, NativeUser, Docker, GVisor, Kubernetes, MicroVM}, test)
}

// Both runs a test on native and on Docker.
func Both(t *testing.T, test func(*testing.T, Target)) { On(t, []Target{Raced, Docker}, test) }

// DockerHost is the tests' own daemon, which .ci/docker starts.
func DockerHost() string { return os.Getenv("GLOVEBOX_TEST_DOCKER_HOST") }

func (on Target) need(t testing.TB) {
	t.Helper()
	Need(t, runtime.GOOS == "linux", "Linux")
	Need(
		t,
		on.Backend != "docker" || DockerHost() != "",
		"a Docker daemon of its own in GLOVEBOX_TEST_DOCKER_HOST; see docs/development.md",
	)
	Need(t, !on.AsUser || os.Geteuid() == 0, "root, to become another user")
	if on.Backend == "native" {
		_, err := os.Stat("/usr/bin/python3")
		Need(t, err == nil, "/usr/bin/python3")
	}
}
