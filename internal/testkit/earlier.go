package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
)

// UseCommit has the host run the program of an earlier commit of this repository, until the function that it
// returns is called.
func (h *Host) UseCommit(commit string) (upgrade func()) {
	h.T.Helper()
	if testing.Short() {
		h.T.Skip("it builds an earlier release")
	}
	present := exec.Command(Program(h.T, "git"), "-C", Root(), "cat-file", "-e", commit+"^{commit}").Run() == nil
	Need(h.T, present, "the commit "+commit+"; run git fetch --unshallow")
	dir := filepath.Join(buildDir(), commit)
	Check(h.T, buildCommit(commit, dir))
	guests, err := filepath.Glob(filepath.Join(dir, "guest", "*"))
	Check(h.T, err)
	for _, guest := range guests {
		program, err := os.ReadFile(guest)
		Check(h.T, err)
		Check(h.T, os.WriteFile(filepath.Join(h.Home, "guest", filepath.Base(guest)), program, 0o600))
	}
	current := h.Binary
	h.Binary = filepath.Join(dir, "glovebox")
	return func() { h.Binary = current }
}

// buildCommit leaves the program and its guest in dir, unless they are there.
func buildCommit(commit, dir string) error {
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	work, err := os.MkdirTemp(buildDir(), "commit-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	built := filepath.Join(work, "built")
	for _, step := range [][]string{
		{"git", "-C", Root(), "archive", "-o", filepath.Join(work, "source.tar"), commit},
		{"tar", "-xf", "source.tar"},
		{"go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-w", "-o", filepath.Join(built, "glovebox"), "./cmd/glovebox"},
		// A first run builds the guest, which needs the Go that hosts lack.
		{filepath.Join(built, "glovebox"), "run", "--backend", "native", "pass"},
	} {
		command := exec.Command(step[0], step[1:]...)
		command.Dir, command.Env = work, append(
			os.Environ(),
			"CGO_ENABLED=0",
			"GOWORK=off",
			"GLOVEBOX_HOME="+filepath.Join(work, "home"),
		)
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", step[0], err, output)
		}
	}
	if err := os.Rename(filepath.Join(work, "home", "guest"), filepath.Join(built, "guest")); err != nil {
		return err
	}
	return os.Rename(built, dir)
}
