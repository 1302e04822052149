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
	command := exec.Command("go", slices.Concat([]string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", target}, flags, []string{"./cmd/glovebox"})...)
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
)

// Binary is the program under test.
func Binary(t testing.TB) string { return binaryFor(t, Native) }

func binaryFor(t testing.TB, on Target) string {
	t.Helper()
	built := plainBinary
	if info, ok := debug.ReadBuildInfo(); on.Race && ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		built = racedBinary
	}
	path, err := built()
	Check(t, err)
	return path
}

// seedGuest spares each home the guest's build.
func seedGuest(t testing.TB, home string) {
	name := guestbin.Version() + "-" + runtime.GOARCH
	Check(t, os.MkdirAll(filepath.Join(home, "guest"), 0o700))
	program, err := os.ReadFile(filepath.Join(buildDir(), "guest", name))
	Check(t, err)
	Check(t, os.WriteFile(filepath.Join(home, "guest", name), program, 0o600))
}
