package testkit

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gofrs/flock"

	"github.com/glovebox-mcp/glovebox/internal/guestbin"
)

// ServerImage builds the Dockerfile's last stage on busybox in the tests' daemon, from programs compiled on this
// machine, and gives the image's name. It is built once for each version of the server.
func ServerImage(t testing.TB) string {
	t.Helper()
	Docker.need(t)
	read := func(path string) []byte {
		content, err := os.ReadFile(path)
		Check(t, err)
		return content
	}
	dockerfile := string(read(filepath.Join(Root(), "Dockerfile")))
	name := fmt.Sprintf("glovebox-test-server:%.6x", sha256.Sum256(append(read(Binary(t)), dockerfile...)))
	lock := flock.New(filepath.Join(buildDir(), "image.lock"))
	Check(t, lock.Lock())
	defer lock.Close()
	docker := Program(t, "docker")
	if exec.Command(docker, "-H", DockerHost(), "image", "inspect", name).Run() == nil {
		return name
	}

	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Check(t, os.WriteFile(path, content, 0o755))
		return path
	}
	run := func(program string, args ...string) {
		command := exec.Command(program, args...)
		command.Dir, command.Env = Root(), append(os.Environ(), "CGO_ENABLED=0", "DOCKER_BUILDKIT=0")
		if output, err := command.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", command, err, output)
		}
	}
	guest := write("out/bin/glovebox-guest", read(filepath.Join(buildDir(), "guest", guestbin.Version()+"-"+runtime.GOARCH)))
	Check(t, os.MkdirAll(filepath.Join(dir, "out/state/glovebox"), 0o755))
	overlay, _ := json.Marshal(
		map[string]any{"Replace": map[string]string{"internal/guestbin/prebuilt/guest-" + runtime.GOARCH: guest}},
	)
	run(
		"go",
		"build",
		"-trimpath",
		"-buildvcs=false",
		"-ldflags=-s -w",
		"-overlay",
		write("overlay.json", overlay),
		"-o",
		filepath.Join(dir, "out/bin/glovebox"),
		"./cmd/glovebox",
	)
	write(
		"Dockerfile",
		[]byte("ARG BASE\nFROM scratch AS build\nCOPY out /out"+dockerfile[strings.LastIndex(dockerfile, "\nFROM "):]),
	)
	run(
		docker,
		"-H",
		DockerHost(),
		"build",
		"--quiet",
		"--network",
		"none",
		"--build-arg",
		"BASE=glovebox-test-busybox",
		"--tag",
		name,
		dir,
	)
	return name
}
