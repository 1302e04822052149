package testkit

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/glovebox-mcp/glovebox/internal/guestbin"
)

// buildDir is shared by all test packages of a checkout, and can be read by the user that tests switch to.
func buildDir() string {
	return filepath.Join(os.TempDir(), fmt.Sprintf("glovebox-test-%d-%.4x", os.Getuid(), sha256.Sum256([]byte(Root()))))
}

func build(name, cgo string, flags ...string) (string, error) {
	if err := os.MkdirAll(buildDir(), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(buildDir(), "lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	target := filepath.Join(buildDir(), name)
	command := exec.Command(
		"go",
		slices.Concat(
			[]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", target},
			flags,
			[]string{"./cmd/glovebox"},
		)...)
	command.Dir, command.Env = Root(), append(os.Environ(), "CGO_ENABLED="+cgo)
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	_, err := guestbin.Load(context.Background(), buildDir(), runtime.GOARCH)
	return target, err
}

var (
	plainBinary = sync.OnceValues(func() (string, error) { return build("glovebox", "0") })
	racedBinary = sync.OnceValues(func() (string, error) { return build("glovebox-race", "1", "-race") })
	// The mode is that of `make cover`, as counters of different modes can't be merged.
	coveredBinary = sync.OnceValues(func() (string, error) { return build("glovebox-cover", "0", "-cover", "-covermode=atomic") })
)

// Binary is the program under test.
func Binary(t testing.TB) string { return binaryFor(t, Native) }

func binaryFor(t testing.TB, on Target) string {
	t.Helper()
	skipIfShort(t)
	built := plainBinary
	if coverageDir() != "" {
		built = coveredBinary
	} else if info, ok := debug.ReadBuildInfo(); on.Race && ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		built = racedBinary
	}
	path, err := built()
	Check(t, err)
	return path
}

// coverageDir is where `make cover` gathers counters.
func coverageDir() string { return os.Getenv("GLOVEBOX_TEST_COVER") }

// gatherCoverage gives a folder that the target's user can write counters to. They are handed in after the
// test's servers have ended.
func gatherCoverage(t testing.TB, on Target) string {
	dir, err := os.MkdirTemp("", "gbx-cover-")
	Check(t, err)
	t.Cleanup(func() {
		defer os.RemoveAll(dir)
		gathered, err := os.MkdirTemp(coverageDir(), "host-")
		Check(t, err)
		// The pattern leaves out what a killed program had only begun to write.
		files, err := filepath.Glob(filepath.Join(dir, "cov*"))
		Check(t, err)
		for _, file := range files {
			content, err := os.ReadFile(file)
			Check(t, err)
			Check(t, os.WriteFile(filepath.Join(gathered, filepath.Base(file)), content, 0o600))
		}
	})
	if on.AsUser {
		Check(t, os.Chown(dir, ordinaryUser, ordinaryUser))
	}
	return dir
}

// seedGuest spares each home the guest's build.
func seedGuest(t testing.TB, home string) {
	name := guestbin.Version() + "-" + runtime.GOARCH
	Check(t, os.MkdirAll(filepath.Join(home, "guest"), 0o700))
	program, err := os.ReadFile(filepath.Join(buildDir(), "guest", name))
	Check(t, err)
	Check(t, os.WriteFile(filepath.Join(home, "guest", name), program, 0o600))
}
