// Package testkit runs the real binary for tests, each in a home of its own and with no daemon but the tests' own.
package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// Need skips a test whose component is missing, or fails it when GLOVEBOX_TEST_REQUIRE is all. With -short it
// always skips, so that the quick tier is the same on every machine.
func Need(t testing.TB, present bool, what string) {
	t.Helper()
	skipIfShort(t)
	if !present && os.Getenv("GLOVEBOX_TEST_REQUIRE") == "all" {
		t.Fatal("this test needs " + what)
	} else if !present {
		t.Skip("this test needs " + what)
	}
}

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out tests that need the built binary or another component")
	}
}

// Program gives the path of a program that the test needs.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	Need(t, err == nil, name+" on PATH")
	return path
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until a condition holds.
func Eventually(t testing.TB, longestWait time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(longestWait); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("after %s, still not: %s", longestWait, what)
		}
	}
}

// Root is the repository's top folder.
func Root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}
