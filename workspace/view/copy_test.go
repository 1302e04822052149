//go:build unix

package view

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A fixture is a copy with both of its sides.
type fixture struct {
	*Copy
	t            testing.TB
	theirs, mine tree
}

func open(t testing.TB, host tree, r Rules) *fixture {
	f := &fixture{t: t, theirs: host}
	f.start(filepath.Join(t.TempDir(), "copy"), r)
	t.Cleanup(func() { must(t, second(f.Close())) })
	return f
}

func (f *fixture) start(dir string, r Rules) {
	f.t.Helper()
	c, err := OpenCopy(dir, string(f.theirs), r)
	must(f.t, err)
	f.Copy, f.mine = c, tree(c.Work())
}

// crash drops the copy as a killed server would.
func (f *fixture) crash() {
	f.closed = true
	must(f.t, f.release(false))
}

// hostEdits changes the host and follows, as late as a system without a watch needs.
func (f *fixture) hostEdits(edits ...string) {
	f.t.Helper()
	f.theirs.edit(f.t, edits...)
	f.host.scanned = f.host.scanned.Add(-rescanEvery)
	must(f.t, f.Follow())
}

func (f *fixture) snapshot(paths ...string) *Snapshot {
	f.t.Helper()
	s, err := f.Snapshot(paths)
	must(f.t, err)
	return s
}

func (f *fixture) changes(paths ...string) (all []string) {
	f.t.Helper()
	s := f.snapshot(paths...)
	defer s.Close()
	for _, c := range s.Changes() {
		line := c.Kind + ":" + c.Path
		if c.Protected {
			line += ":protected"
		}
		if c.Conflict {
			line += ":conflict"
		}
		all = append(all, line)
	}
	return all
}

func mentions(t testing.TB, lines []string, want string) {
	t.Helper()
	if !strings.Contains(strings.Join(lines, "\n"), want) {
		t.Fatalf("%q does not mention %q", lines, want)
	}
}

func TestCopyLeavesOutHiddenAndPrivate(t *testing.T) {
	host := newTree(t, "a/f=1", "a/.env=s", ".ssh/k=s", "node_modules/m=mac", "empty/", "l>a/f")
	old := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	must(t, os.Chtimes(host.at("a/f"), old, old), os.Chmod(host.at("a/f"), 0o755|fs.ModeSetuid))
	f := open(t, host, Rules{Private: []string{"node_modules", "web/.venv"}})
	equal(t, f.mine, "a/f=1 empty/ l>a/f node_modules/ web/.venv/")
	equal(t, f.Hidden(), "[.ssh a/.env]")
	info, err := os.Stat(f.mine.at("a/f"))
	must(t, err)
	if !info.ModTime().Equal(old) || info.Mode()&(fs.ModeSetuid|0o100) != 0o100 {
		t.Errorf("the copy has mtime %v and mode %v", info.ModTime(), info.Mode())
	}
	f.mine.edit(t, "-a", ".ssh/k=x", "node_modules/m=linux", "b/.env=x")
	equal(t, f.changes(), "[deleted:a/f]")
	must(t, f.snapshot().Apply())
	equal(t, host, ".ssh/k=s a/.env=s empty/ l>a/f node_modules/m=mac")
	f.hostEdits("-a", ".netrc=s")
	equal(t, f.Hidden(), "[.netrc .ssh]")
}

func TestFollowTakesTheHostsEdits(t *testing.T) {
	f := open(t, newTree(t, "a=1", "b=1", "d/x=1", "e/x=1", "t=1", "touched=1"), Rules{})
	f.mine.edit(t, "b=2", "e/mine=1", "touched=1")
	f.hostEdits("a=3", "-d", "d=file", "-e", "-t", "t/deep/x=1", "touched=3")
	equal(t, f.mine, "a=3 b=2 d=file e/mine=1 t/deep/x=1 touched=3")
	must(t, os.Rename(f.theirs.at("t"), f.theirs.at("u")))
	f.hostEdits("b=2")
	equal(t, f.mine, "a=3 b=2 d=file e/mine=1 touched=3 u/deep/x=1")
	equal(t, f.changes(), "[created:e/mine]")
	equal(t, f.Notices(), "[]")
}

func TestFollowWritesOnlyWhatChanged(t *testing.T) {
	host := newTree(t)
	populate(t, host, 300, 1)
	f := open(t, host, Rules{})
	if f.host.tree == nil {
		t.Skip("this system has no watch")
	}
	f.hostEdits()
	equal(t, f.manifest.records-f.manifest.entries, "0")
	scanned := f.host.scanned.Add(-rescanEvery)
	f.hostEdits("new=1")
	equal(t, f.manifest.records-f.manifest.entries, "0")
	equal(t, f.host.scanned.Equal(scanned), "true")
	equal(t, f.manifest.at("new").Base.Size, "1")
}

func TestConflictLosesNobodysEdit(t *testing.T) {
	f := open(t, newTree(t, "f=base", "gone=base", "kept=base", ".git/index=base"), Rules{})
	f.mine.edit(t, "f=agent", "gone=agent", "-kept", "new=agent", ".git/index=agent")
	f.hostEdits("f=user", "-gone", "kept=user", "new=user", ".git/index=user")
	equal(
		t,
		f.mine,
		".git/index=user f=agent f.host-version=user gone=agent gone.host-version= kept.host-version=user new=agent new.host-version=user",
	)
	mentions(t, f.Notices(), `"f.host-version"`)
	equal(t, f.Notices(), "[]")
	equal(t, f.changes(), "[modified:f:conflict modified:gone:conflict deleted:kept:conflict created:new:conflict]")
	conflict, _ := errors.AsType[*ConflictError](f.snapshot().Apply())
	equal(t, conflict.Paths, "[f gone kept new]")

	// The user saves again while the agent merges the first save.
	f.hostEdits("f=user2")
	f.mine.edit(t, "f=agent+user", "-f.host-version", "-gone.host-version", "-kept.host-version", "new=user", "-new.host-version")
	equal(t, f.changes(), "[modified:f:conflict created:gone deleted:kept]")
	equal(t, f.mine, ".git/index=user f=agent+user f.host-version=user2 gone=agent new=user")
	f.mine.edit(t, "f=all", "-f.host-version")
	must(t, f.snapshot().Apply())
	equal(t, f.theirs, ".git/index=user f=all gone=agent new=user")
}

func TestChangesSurviveACrash(t *testing.T) {
	f := open(t, newTree(t, "a=1", "b=1", "c=1", "x.db=1"), Rules{})
	_, err := OpenCopy(f.dir, string(f.theirs), Rules{})
	equal(t, errors.Is(err, ErrBusy), "true")
	f.mine.edit(t, "a=agent", "c=agent")
	f.hostEdits("late=1")
	f.crash()
	journal, err := os.ReadFile(f.path(manifestFile))
	must(t, err, os.WriteFile(f.path(manifestFile), journal[:len(journal)-5], 0o600)) // a torn last record
	f.theirs.edit(t, "b=user", "c=user")
	f.start(f.dir, Rules{Hide: []string{"*.db"}})
	mentions(t, f.Notices(), "Resumed 2 unapplied")
	equal(t, f.mine, "a=agent b=user c=agent c.host-version=user late=1")
	equal(t, f.changes(), "[modified:a modified:c:conflict]")

	must(t, second(f.Close()))
	_, err = OpenCopy(f.dir, t.TempDir(), Rules{})
	refused(t, err, "it is a copy of")
	journal, err = os.ReadFile(f.path(manifestFile))
	must(t, err, os.WriteFile(f.path(manifestFile), bytes.Replace(journal, []byte("copy 1"), []byte("copy 2"), 1), 0o600))
	_, err = OpenCopy(f.dir, string(f.theirs), Rules{})
	refused(t, err, "another version")
	must(t, os.WriteFile(f.path(manifestFile), journal, 0o600))

	f.start(f.dir, Rules{})
	f.mine.edit(t, "-c.host-version")
	must(t, f.snapshot().Apply(), second(f.Close()))
	_, err = os.Stat(f.dir)
	equal(t, errors.Is(err, fs.ErrNotExist), "true")
}

func TestReset(t *testing.T) {
	f := open(t, newTree(t, "a=1", "d/b=1", "c=1", ".git/HEAD=1"), Rules{Private: []string{"web/deps"}})
	point, err := os.Stat(f.mine.at("web/deps"))
	must(t, err)
	f.mine.edit(t, "a=2", "c=2", "-d", "d>/", "ro/x=1", ".git/HEAD=2", "__pycache__/x=1")
	must(t, os.Chmod(f.mine.at("ro"), 0o500))
	f.hostEdits("c=3")
	discarded := Inspect(f.dir).Changes
	err = f.Reset()
	must(t, err)
	equal(t, discarded, "5")
	equal(t, f.mine, ".git/HEAD=1 a=1 c=3 d/b=1 web/deps/")
	equal(t, f.changes(), "[]")
	now, err := os.Stat(f.mine.at("web/deps"))
	must(t, err)
	equal(t, os.SameFile(point, now), "true")
}

func TestCheckpoint(t *testing.T) {
	f := open(t, newTree(t, "a=1", "b=1", "c=1", "d/x=1", "e=1"), Rules{})
	f.mine.edit(t, "a=saved", "b=saved", "-d", "d=file", "-e", "e/l>../a")
	var saved bytes.Buffer
	must(t, second(Save(f.dir, &saved)))
	f.mine.edit(t, "a=later", "c=later", "junk=1")
	f.hostEdits("b=user")
	before := f.mine.String()
	for _, size := range []int{0, 10, 28, 60, saved.Len() - 1} {
		refused(t, f.load(bytes.NewReader(saved.Bytes()[:size])), "can't read the checkpoint")
	}
	for from, to := range map[string]string{"e/l": "../", "saved": "SAVED"} {
		refused(t, f.load(strings.NewReader(strings.Replace(saved.String(), from, to, 1))), "damaged")
	}
	equal(t, f.mine, before)

	saved.WriteString("next")
	must(t, f.load(&saved))
	equal(t, &saved, "next")
	equal(t, f.mine, "a=saved b=saved b.host-version=user c=1 d=file e/l>../a")
	equal(t, f.changes(), "[modified:a modified:b:conflict created:d deleted:d/x deleted:e created:e/l:protected]")
}

func TestCopyLimitsAreErrors(t *testing.T) {
	host, dir := newTree(t, "a=12345"), filepath.Join(t.TempDir(), "copy")
	_, err := openCopy(dir, string(host), Rules{}, limits{entries: 9, copyBytes: 4})
	refused(t, err, "a review copy holds at most")
	equal(t, tree(filepath.Dir(dir)), "")

	f := open(t, host, Rules{})
	f.host.limits.changes = 2
	f.mine.edit(t, "x=1", "y=1", "z=1")
	_, err = f.Snapshot(nil)
	refused(t, err, "name fewer paths")
	equal(t, f.changes("x"), "[created:x]")
	must(t, os.Truncate(f.mine.at("a"), 1<<40)) // sparse, and never read
	_, err = f.Snapshot([]string{"a"})
	refused(t, err, "1024 MiB")
	f.mine.edit(t, strings.Repeat("d/", maxDepth+1))
	_, err = f.Snapshot([]string{"d"})
	refused(t, err, "nested")
	_, err = f.Snapshot([]string{"../a"})
	refused(t, err, "not a path inside the mount")
	err = f.Reset()
	must(t, err)
	equal(t, f.mine, "a=12345")
}

func second[T any](_ T, err error) error { return err }

func (c *Copy) load(r io.Reader) error {
	s, err := c.Receive(r)
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Restore(true)
}
