package watch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func touch(name string) error { return os.WriteFile(name, nil, 0o644) }

func start(t *testing.T, o Options, dirs ...string) *Tree {
	t.Chdir(t.TempDir())
	for _, d := range dirs {
		must(t, os.MkdirAll(d, 0o755))
	}
	tree, err := New(".", o)
	must(t, err)
	t.Cleanup(func() { must(t, tree.Close()) })
	return tree
}

// expect drains the tree and compares the set of events, written as +created ~changed -deleted ?opened.
func expect(t *testing.T, tree *Tree, want string) {
	t.Helper()
	var got []string
	gap := tree.Drain(func(e Event) { got = append(got, string(" +~-?"[e.Op])+e.Path) })
	slices.Sort(got)
	if text := strings.Join(slices.Compact(got), " "); text != want || gap != "" {
		t.Fatalf("got %q (incomplete: %q), want %q", text, gap, want)
	}
}

func TestEvents(t *testing.T) {
	tree := start(t, Options{}, "a/b")
	expect(t, tree, "")
	must(t, touch("a/b/f"), os.MkdirAll("n/m", 0o755), touch("n/m/g"))
	expect(t, tree, "+a/b/f +n +n/m +n/m/g")
	must(t, os.WriteFile("n/m/g", []byte("x"), 0o644), os.Remove("a/b/f"))
	expect(t, tree, "-a/b/f ~n/m/g")
	must(t, os.Mkdir("new", 0o755), os.Rename("n", "new/n"))
	expect(t, tree, "+new +new/n +new/n/m +new/n/m/g -n")
	must(t, os.Chmod("new/n/m/g", 0o600))
	expect(t, tree, "~new/n/m/g")
}

func TestNothingOutsideIsWatched(t *testing.T) {
	outside := t.TempDir()
	tree := start(t, Options{}, "a/b")
	must(t, os.Mkdir("d", 0o755), os.Remove("d"), os.Symlink(outside, "d"), os.Rename("a", outside+"/a"))
	expect(t, tree, "+d -a -d")
	must(t, touch(outside+"/f"), touch(outside+"/a/b/f"))
	expect(t, tree, "")
}

func TestSkipAndOpens(t *testing.T) {
	tree := start(t, Options{
		Skip:  func(dir string) bool { return strings.HasSuffix(dir, "skip") },
		Opens: func(dir string) bool { return dir == "data" },
	}, "skip", "data")
	must(t, touch("skip/f"), touch("data/f"), touch("f"), os.MkdirAll("data/skip/x", 0o755))
	expect(t, tree, "+data/f +data/skip +f ?data/f")
}

func TestTooManyFoldersIsSaidUntilTheyGo(t *testing.T) {
	tree := start(t, Options{MaxDirs: 4}, "a/b/c/d/e")
	for range 2 {
		if gap := tree.Drain(func(Event) {}); gap != "more than 4 folders" {
			t.Fatalf("incomplete = %q", gap)
		}
	}
	must(t, os.RemoveAll("a"))
	tree.Drain(func(Event) {})
	expect(t, tree, "")
}

func TestOverflowWatchesAnew(t *testing.T) {
	text, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	queue, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || queue > 100_000 {
		t.Skip("the event queue is too long to fill")
	}
	tree := start(t, Options{})
	must(t, touch("0"), touch("1"))
	for i := range queue {
		must(t, os.Chmod(fmt.Sprint(i%2), 0o600))
	}
	must(t, os.Mkdir("late", 0o755))
	if tree.Drain(func(Event) {}) == "" {
		t.Fatal("the overflow was not reported")
	}
	must(t, touch("late/f"))
	expect(t, tree, "+late/f")
}

func TestWait(t *testing.T) {
	tree := start(t, Options{})
	done := make(chan error)
	go func() { done <- tree.Wait() }()
	must(t, touch("f"))
	must(t, <-done, tree.Wait())
	expect(t, tree, "+f")
	go func() { done <- tree.Wait() }()
	must(t, tree.Close())
	if err := <-done; !errors.Is(err, os.ErrClosed) {
		t.Fatalf("Wait after Close = %v", err)
	}
}
