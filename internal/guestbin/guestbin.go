// Package guestbin provides the guest program: embedded in a release, and otherwise built once from the
// source that the server carries.
package guestbin

import (
	"context"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/glovebox-mcp/glovebox"
)

//go:embed prebuilt
var prebuilt embed.FS

// BuildFlags are how the guest is compiled, here and for a release.
var BuildFlags = []string{"build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w"}

// Version identifies the guest by the hash of its source.
var Version = sync.OnceValue(func() string {
	sum := sha256.New()
	_ = fs.WalkDir(glovebox.Source, ".", func(name string, _ fs.DirEntry, _ error) error {
		content, _ := glovebox.Source.ReadFile(name)
		fmt.Fprintf(sum, "%s %d\n%s", name, len(content), content)
		return nil
	})
	return hex.EncodeToString(sum.Sum(nil))[:16]
})

var building sync.Mutex

// Load gives the guest for a Linux architecture, keeping what it builds under home.
func Load(ctx context.Context, home, arch string) ([]byte, error) {
	if program, err := prebuilt.ReadFile("prebuilt/guest-" + arch); err == nil {
		return program, nil
	}
	building.Lock()
	defer building.Unlock()
	cached := filepath.Join(home, "guest", Version()+"-"+arch)
	if program, err := os.ReadFile(cached); err == nil {
		return program, nil
	}
	if err := build(ctx, cached, arch); err != nil {
		return nil, fmt.Errorf("building the sandbox's guest program: %w", err)
	}
	return os.ReadFile(cached)
}

func build(ctx context.Context, target, arch string) error {
	compiler, err := findGo()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(target), "build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.CopyFS(work, glovebox.Source); err != nil {
		return err
	}
	command := exec.CommandContext(ctx, compiler, append(BuildFlags, "-o", "program", "./cmd/glovebox-guest")...)
	command.Dir = work
	command.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOFLAGS=", "GOWORK=off")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return os.Rename(filepath.Join(work, "program"), target)
}

func findGo() (string, error) {
	for _, candidate := range []string{"go", "/usr/local/go/bin/go", "/opt/homebrew/bin/go"} {
		if found, err := exec.LookPath(candidate); err == nil {
			return found, nil
		}
	}
	return "", errors.New("this build of Glovebox compiles it on first use, and " + runtime.Version() +
		" is not on PATH; run `glovebox doctor` once in a terminal that has Go, or use a release archive")
}
