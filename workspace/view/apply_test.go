//go:build unix

package view

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
)

func TestApplyWritesTheSnapshot(t *testing.T) {
	f := open(t, newTree(t, "a=1\n2\n3\n", "gone/x=x\n"), Rules{})
	f.mine.edit(t, "a=1\ntwo\n3\n", "-gone", "n/bin=\x00", "odd\n+name=")
	s := f.snapshot()
	f.mine.edit(t, "a=swapped after approval")
	want := `diff --git a/a b/a
--- a/a
+++ b/a
@@ -1,3 +1,3 @@
 1
-2
+two
 3
diff --git a/gone/x b/gone/x
deleted file mode 100644
--- a/gone/x
+++ /dev/null
@@ -1 +0,0 @@
-x
diff --git a/n/bin b/n/bin
new file mode 100644
Binary files /dev/null and b/n/bin differ
diff --git "a/odd\n+name" "b/odd\n+name"
new file mode 100644
`
	equal(t, fmt.Sprint(s.Diff(1000)), want+"false")
	equal(t, fmt.Sprint(s.Diff(30)), "diff --git a/a b/a\n--- a/a\ntrue")
	content, err := s.Open("a")
	must(t, err)
	text, err := io.ReadAll(content)
	must(t, err, content.Close())
	equal(t, s.Changes()[0].SHA256, fmt.Sprintf("%x", sha256.Sum256(text)))
	must(t, s.Apply(), s.Close())
	equal(t, f.theirs, "a=1\ntwo\n3\n n/bin=\x00 odd\n+name=")
	equal(t, f.changes(), "[modified:a]")
}

func TestWhatASnapshotSkips(t *testing.T) {
	f := open(t, newTree(t, ".git/HEAD=1", "node_modules/m=1", "src/a=1"), Rules{})
	f.mine.edit(
		t,
		".git/HEAD=2",
		".git/objects/ab/c=1",
		".git/hooks/pre-commit=1",
		"src/__pycache__/a=1",
		"src/a=2",
		"src-old/a=1",
		".env=1",
	)
	must(t, syscall.Mkfifo(f.mine.at("pipe"), 0o644))
	equal(t, f.changes(), "[created:.git/hooks/pre-commit:protected created:src-old/a modified:src/a]")
	equal(
		t,
		f.snapshot().Skipped(),
		"[.env (hidden) .git (git's own data: commits are not applied) pipe (not a regular file) src/__pycache__ (a cache: name it to include it)]",
	)
	equal(t, f.changes("src"), "[modified:src/a]")
	equal(t, f.changes("src/__pycache__/", ".git/HEAD", ".env"), "[created:src/__pycache__/a]")
}

func TestApplyKeepsModeAndOwner(t *testing.T) {
	host := newTree(t, "d/shared=1", "d/script=1")
	must(t, os.Chmod(host.at("d/shared"), 0o664), os.Chmod(host.at("d/script"), 0o640))
	dirOwner, fileOwner := os.Geteuid(), os.Geteuid()
	if dirOwner == 0 {
		dirOwner, fileOwner = 1001, 1002
		must(
			t,
			os.Chown(host.at("d"), dirOwner, 7),
			os.Chown(host.at("d/shared"), fileOwner, 7),
			os.Chown(host.at("d/script"), fileOwner, 7),
		)
	}
	defer syscall.Umask(syscall.Umask(0o022))
	f := open(t, host, Rules{})
	f.mine.edit(t, "d/shared=2", "d/n/new=1", "d/l>n/new")
	must(
		t,
		os.Chmod(f.mine.at("d/shared"), 0o600),
		os.Chmod(f.mine.at("d/script"), 0o777),
		os.Chmod(f.mine.at("d/n/new"), 0o777|fs.ModeSetuid),
	)
	must(t, f.snapshot().Apply())
	for rel, want := range map[string]string{
		"d/shared": fmt.Sprint("-rw-rw-r--", fileOwner), "d/script": fmt.Sprint("-rwxr-x---", fileOwner),
		"d/n": fmt.Sprint("drwxr-xr-x", dirOwner), "d/n/new": fmt.Sprint("-rwxr-xr-x", dirOwner),
	} {
		info, err := os.Lstat(host.at(rel))
		must(t, err)
		equal(t, fmt.Sprint(info.Mode().String(), info.Sys().(*syscall.Stat_t).Uid), want)
	}
	equal(t, f.changes(), "[]")
}

func TestSymlinksThatLeaveAreRefused(t *testing.T) {
	f := open(t, newTree(t, "d/f=1", "out>"+t.TempDir(), "d/top>..", ".env=s"), Rules{})
	bad := []string{
		"abs>/etc",
		"up>../x",
		"d/deep>../../x",
		"back>d/top/..",
		"via>out/x",
		"chain>out",
		"secret>.env",
		"loop>loop",
		"second>up",
	}
	f.mine.edit(t, append(bad, "d/ok>../d/f", "ok>d/ok")...)
	equal(t, f.changes(), "[created:d/ok:protected created:ok:protected]")
	equal(t, len(f.snapshot().Skipped()), fmt.Sprint(len(bad)))
	_, err := f.Snapshot([]string{"up"})
	refused(t, err, "leaves the mount")
}

func TestSymlinksRedirectNothing(t *testing.T) {
	outside := newTree(t, "f=outside")
	f := open(t, newTree(t, "d/f=1", "e/f=1", ".git/hooks/", "src/a=1"), Rules{})

	// In the copy: neither the host's edit nor the snapshot passes through.
	f.mine.edit(t, "-d", "d>"+string(outside), "-e", "e>src")
	f.hostEdits("d/f=2", "e/f=2")
	mentions(t, f.Notices(), `"d/f" is missing from the copy`)
	equal(t, f.changes(), "[deleted:d/f:conflict created:e:protected deleted:e/f:conflict]")
	equal(t, outside, "f=outside")
	equal(t, tree(f.mine.at("src")), "a=1")
	f.mine.edit(t, "-d")
	f.hostEdits()
	equal(t, tree(f.mine.at("d")), "f.host-version=2")

	// On the host: a parent becomes a symlink after the approval.
	f.mine.edit(t, "src/pre-commit=evil")
	s := f.snapshot("src")
	f.theirs.edit(t, "-src", "src>.git/hooks")
	refused(t, s.Apply(), "nothing was applied")
	equal(t, f.theirs, ".git/hooks/ d/f=2 e/f=2 src>.git/hooks")
}

func TestEntriesSwappedAfterTheyWereSeen(t *testing.T) {
	d := newTree(t, "f=1", "other=secret")
	root, err := os.OpenRoot(string(d))
	must(t, err)
	defer root.Close()
	in := &folder{top: root, rel: "."}
	seen, err := in.lstat("f")
	must(t, err, os.Rename(d.at("f"), d.at("was")), os.Symlink("other", d.at("f")))
	_, err = in.read("f", seen)
	refused(t, err, "replaced")
	must(t, os.Remove(d.at("f")), syscall.Mkfifo(d.at("f"), 0o644))
	_, err = in.read("f", seen)
	refused(t, err, "replaced")
	refused(t, (&folder{top: root, rel: "f"}).open(), "where a folder should be")
}

const (
	beforeApply = "a=1 dir/x=1 file=1 gone/x=1 l>a"
	afterApply  = "a=2 dir=2 file/x=2 l>dir new/deep/x=2"
)

// planned has a change of every kind ready to apply.
func planned(t *testing.T) (*fixture, *Snapshot, *plan) {
	f := open(t, newTree(t, strings.Fields(beforeApply)...), Rules{})
	f.mine.edit(t, append([]string{"-dir", "-file", "-gone", "-l"}, strings.Fields(afterApply)...)...)
	s := f.snapshot()
	p, err := s.plan()
	must(t, err)
	return f, s, p
}

func TestCrashAtEveryStep(t *testing.T) {
	for done := 0; ; done++ {
		f, _, p := planned(t)
		must(t, f.begin(p))
		if done > len(p.Steps) {
			must(t, f.commit(p))
			f.crash()
			f.start(f.dir, Rules{})
			equal(t, f.theirs, afterApply)
			equal(t, f.changes(), "[]")
			return
		}
		for _, st := range p.Steps[:done] {
			must(t, f.run(st))
		}
		f.crash()
		f.start(f.dir, Rules{})
		equal(t, f.theirs, beforeApply)
		equal(t, f.mine, afterApply)
		mentions(t, f.Notices(), "interrupted")
	}
}

func TestUndoKeepsALaterSave(t *testing.T) {
	f, _, p := planned(t)
	must(t, f.begin(p))
	for _, st := range p.Steps {
		must(t, f.run(st))
	}
	f.crash()
	f.theirs.edit(t, "a=user")
	f.start(f.dir, Rules{})
	equal(t, f.theirs, strings.Replace(beforeApply, "a=1", "a=user", 1))
}

func TestFailedApplyWritesNothing(t *testing.T) {
	f, s, p := planned(t)
	must(t, os.WriteFile(s.find("new/deep/x").blob, []byte("3"), 0o600))
	refused(t, s.Apply(), "nothing was applied")
	equal(t, f.theirs, beforeApply)

	// The user saves once the plan is made.
	must(t, os.WriteFile(s.find("new/deep/x").blob, []byte("2"), 0o600), f.begin(p))
	f.theirs.edit(t, "a=user")
	if _, ok := errors.AsType[*ConflictError](f.commit(p)); !ok {
		t.Fatal("the save was not noticed")
	}
	must(t, f.undo(p))
	equal(t, f.theirs, strings.Replace(beforeApply, "a=1", "a=user", 1))
}

func TestHiddenFileKeepsItsFolder(t *testing.T) {
	f := open(t, newTree(t, "d/.env=s", "d/f=1", ".env=s"), Rules{})
	f.mine.edit(t, "-d", "d=file", ".env/x=1")
	equal(t, f.changes(), "[created:d:conflict deleted:d/f]")
	refused(t, f.snapshot().Apply(), "nothing was applied")
	equal(t, f.theirs, ".env=s d/.env=s d/f=1")
}
