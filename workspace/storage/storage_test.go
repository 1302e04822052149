package storage

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir string, names ...string) {
	t.Helper()
	for _, name := range names {
		full := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(full), 0o755), os.WriteFile(full, []byte(name), 0o644))
	}
}

func expectFiles(t *testing.T, dir, want string) {
	t.Helper()
	var got []string
	check(t, tree.Walk(dir, func(entry tree.Entry) error {
		if !entry.IsDir() {
			got = append(got, entry.Path)
		}
		return nil
	}))
	slices.Sort(got)
	if strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func saved(t *testing.T, h Home, server string, keep time.Duration) *Folder {
	f := h.New(Record{Tenant: "t", Name: "default", Owner: "o"}, server)
	check(t, f.Save(func(r *Record) { r.LastUsed, r.Expires = time.Now(), time.Now().Add(keep) }))
	t.Cleanup(f.Drop)
	return f
}

func TestCandidates(t *testing.T) {
	records := []Record{
		{ID: "other-project", Owner: "o", Name: "n", Folders: map[string]bool{"/b": true, "/a": false}},
		{ID: "no-project", Owner: "o", Name: "n", Folders: map[string]bool{"/a": false}},
		{ID: "other-owner", Owner: "p", Name: "n", Folders: map[string]bool{"/a": true}},
		{ID: "other-name", Owner: "o", Name: "m", Folders: map[string]bool{"/a": true}},
		{ID: "damaged", Owner: "o", Name: "n", Damage: "yes"},
		{ID: "newer", Owner: "o", Name: "n", Folders: map[string]bool{"/a": true, "/c": true}},
		{ID: "older", Owner: "o", Name: "n", Folders: map[string]bool{"/a": true}},
	}
	for want, writable := range map[string]map[string]bool{
		"newer older no-project":               {"/a": true},
		"other-project newer no-project":       {"/b": true, "/c": true, "/a": false},
		"no-project":                           {},
		"other-project no-project newer older": nil,
	} {
		var got []string
		for _, r := range (Wanted{Owners: []string{"o"}, Name: "n", Writable: writable}).Candidates(records) {
			got = append(got, r.ID)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("with %v: got %q, want %q", writable, got, want)
		}
	}
}

func TestOneServerHasAWorkspaceAtATime(t *testing.T) {
	h := Home(t.TempDir())
	server, err := presence.Claim(string(h))
	check(t, err)
	defer server.Release()
	first := saved(t, h, server.ID, time.Hour)
	write(t, first.Own(filesDir), "note")
	if _, err := h.Claim(t.Context(), first.Record(), "second"); !errors.Is(err, ErrInUse) {
		t.Fatalf("a second server got %v", err)
	}
	first.Leaving()
	released := make(chan error, 1)
	go func() { released <- first.Release(nil, nil) }()
	second, err := h.Claim(t.Context(), first.Record(), "second")
	check(t, err, <-released)
	if r := second.Record(); !r.Settled || !r.Contents.Files || r.Contents.Bytes == 0 {
		t.Errorf("it was left as %+v", r)
	}
	check(t, second.ClearOwn(), second.Release(nil, nil))
	if _, err := h.Claim(t.Context(), first.Record(), "third"); !errors.Is(err, ErrGone) {
		t.Errorf("an empty workspace gave %v", err)
	}
}

func TestFilesExpireAndUnappliedChangesDoNot(t *testing.T) {
	h := Home(t.TempDir())
	withCopy := func(f *Folder, files ...string) string {
		source, err := filepath.EvalSymlinks(t.TempDir())
		check(t, err)
		copied, err := view.OpenCopy(f.Review(source), source, view.Rules{})
		check(t, err)
		write(t, copied.Work(), files...)
		_, err = copied.Close()
		check(t, err)
		return source
	}
	fresh, old, pending := saved(t, h, "", time.Hour), saved(t, h, "", -time.Hour), saved(t, h, "", -time.Hour)
	withCopy(old, "__pycache__/a.pyc")
	withCopy(pending, "__pycache__/a.pyc")
	source := withCopy(pending, "fix.py")
	for _, f := range []*Folder{fresh, old, pending} {
		write(t, f.Own(homeDir), "package")
		f.Drop() // as a crash would
	}
	check(t, h.Sweep(t.Context()))
	records, err := h.Records("t")
	check(t, err)
	if len(records) != 2 || records[0].ID != pending.Record().ID || records[0].Overdue(time.Now()) {
		t.Fatalf("left: %+v", records)
	}
	if got := h.Contents(records[0]); got.Files || len(got.Reviews) != 1 || got.Reviews[0].Changes != 1 {
		t.Errorf("it holds %+v", got)
	}
	expectFiles(t, view.WorkOf(pending.Review(source)), "fix.py")
	expectFiles(t, fresh.Own(homeDir), "package")
}

func TestADamagedRecordIsListedAndLeftAlone(t *testing.T) {
	h := Home(t.TempDir())
	f := saved(t, h, "", -time.Hour)
	write(t, f.Own(filesDir), "note")
	f.Drop()
	for _, content := range []string{"{", `{"version": 99}`} {
		check(t, os.WriteFile(f.path(recordFile), []byte(content), 0o600), h.Sweep(t.Context()))
		if records, err := h.Records("t"); err != nil || len(records) != 1 || records[0].Damage == "" {
			t.Errorf("%s: got %+v, %v", content, records, err)
		}
		expectFiles(t, f.Own(filesDir), "note")
	}
}

func TestFill(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux binds a workspace's folder")
	}
	h, outside := Home(t.TempDir()), t.TempDir()
	f := saved(t, h, "", time.Hour)
	write(
		t,
		f.path(ownDir),
		"files/note",
		"files/app/mine",
		"files/locked/x",
		"home/.local/lib/a",
		"home/.ssh/known",
		"home/.ssh/decoy",
		"home/trap/x",
		"tmp/scratch",
	)
	check(t, os.Chmod(f.Own("files/locked"), 0o555), f.Save(func(r *Record) { r.Placed = []string{"home/.ssh/decoy"} }))
	t.Cleanup(func() { check(t, tree.Remove(string(h))) })

	renamed, err := f.Clear([]string{"files/app", "home/.ssh/decoy"})
	check(t, err)
	if !slices.Equal(renamed, []string{"files/app"}) {
		t.Errorf("renamed %q", renamed)
	}
	bound := filepath.Join(string(h), "spare")
	write(t, bound, "home/.local/lib/b", "home/.ssh/decoy", "tmp/support")
	check(t, os.MkdirAll(bound+"/files/app", 0o755), os.Symlink(outside, bound+"/home/trap"))
	before, err := os.Stat(bound + "/files")
	check(t, err, f.Fill(bound))
	const all = "files/app.kept/mine files/locked/x files/note home/.local/lib/a home/.local/lib/b home/.ssh/decoy home/.ssh/known home/trap home/trap.kept/x"
	expectFiles(t, f.path(ownDir), all+" tmp/support")
	expectFiles(t, outside, "")
	after, err := os.Stat(f.Own(filesDir))
	locked, lockedErr := os.Stat(f.Own("files/locked"))
	check(t, err, lockedErr)
	if !os.SameFile(before, after) || locked.Mode().Perm() != 0o555 {
		t.Error("the sandbox's folder was replaced, or a mode was changed")
	}

	// A crash with half of the files moved.
	check(
		t,
		os.MkdirAll(f.path(incomingDir, homeDir), 0o755),
		os.Mkdir(f.path(incomingDir, filesDir), 0o755),
		os.Rename(f.Own("files/note"), f.path(incomingDir, "files/note")),
	)
	_, err = f.Clear(nil)
	check(t, err)
	expectFiles(t, f.path(ownDir), strings.Replace(all, " home/.ssh/decoy", "", 1))
}

func TestTrimCutsTheExcessFromWhatGrewLast(t *testing.T) {
	const mb = 1 << 20
	f := saved(t, Home(t.TempDir()), "", time.Hour)
	grow := func(name string, size int) {
		check(t, os.MkdirAll(f.Own(filesDir), 0o755), os.WriteFile(f.Own("files/"+name), make([]byte, size), 0o644))
		time.Sleep(20 * time.Millisecond) // so that each has a time of its own
	}
	grow("database", 4*mb)
	grow("log", 2*mb)
	check(t, os.Link(f.Own("files/database"), f.Own("files/again")))
	before, err := f.Measure()
	check(t, err)
	if before.Own < 6*mb || before.Own > 7*mb {
		t.Errorf("6 MiB measure as %d", before.Own)
	}
	grow("acknowledged", 3*mb)
	since := time.Now().Add(-10 * time.Millisecond)
	grow("log", 5*mb)
	check(t, os.MkdirAll(f.Review("/a"), 0o700), os.WriteFile(f.Review("/a")+"/manifest", make([]byte, 2*mb), 0o600))
	grow("runaway", 9*mb)
	grow("database", 4*mb)
	now, err := f.Measure()
	check(t, err)
	trimmed, err := f.Trim(now, Excess{Bytes: 99 * mb, Before: before, Since: since, Floor: func(string) int64 { return 0 }})
	check(t, err)
	if len(trimmed) != 2 {
		t.Errorf("trimmed %q", trimmed)
	}
	for name, want := range map[string]int64{"database": 4 * mb, "acknowledged": 3 * mb, "log": 2 * mb, "runaway": mb} {
		if info, err := os.Stat(f.Own("files/" + name)); err != nil || info.Size() != want {
			t.Errorf("%s: got %v, %v, want %d bytes", name, info, err, want)
		}
	}
}

func TestFoldersTooDeepToMeasureAreMovedUp(t *testing.T) {
	f := saved(t, Home(t.TempDir()), "", time.Hour)
	check(t, os.MkdirAll(f.Own(filesDir), 0o755))
	at, err := os.OpenRoot(f.Own(filesDir))
	check(t, err)
	for range 1200 {
		check(t, at.Mkdir("d", 0o755))
		inner, err := at.OpenRoot("d")
		check(t, err, at.Close())
		at = inner
	}
	check(t, at.WriteFile("hidden", make([]byte, 8<<20), 0o644), at.Close())
	size, err := f.Measure()
	if err != nil || size.Own < 8<<20 || len(size.Lifted) != 2 {
		t.Errorf("got %d bytes, with %q moved: %v", size.Own, size.Lifted, err)
	}
}

func TestAResetThatWasCutShortIsFinishedOnce(t *testing.T) {
	h := Home(t.TempDir())
	f := saved(t, h, "", time.Hour)
	write(t, f.Own(filesDir), "note")
	check(t, f.Begin(Journal{Reset: true, Before: "before-reset-abcd"}))
	f.Drop()
	if !h.Contents(f.Record()).Empty() {
		t.Error("what the reset drops is still listed")
	}
	for _, wanted := range []bool{true, false} {
		next, err := h.Claim(t.Context(), f.Record(), "")
		check(t, err)
		j, err := next.FinishReset()
		check(t, err)
		if (j != nil) != wanted {
			t.Errorf("got the journal %+v", j)
		}
		write(t, next.Own(filesDir), "later")
		next.Drop()
	}
	expectFiles(t, f.Own(filesDir), "later")
}

func TestMayEnter(t *testing.T) {
	inA := Record{Owner: "o", Folders: map[string]bool{"/a": true}}
	for name, c := range map[string]struct {
		Wanted
		may bool
	}{
		"its own project": {Wanted{Owners: []string{"o"}, Writable: map[string]bool{"/a": true}}, true},
		"no project":      {Wanted{Owners: []string{"o"}, Writable: map[string]bool{"/b": false}}, true},
		"another project": {Wanted{Owners: []string{"o"}, Writable: map[string]bool{"/b": true}}, false},
		"another owner":   {Wanted{Owners: []string{"p"}}, false},
	} {
		if c.MayEnter(inA) != c.may {
			t.Errorf("from %s: want %v", name, c.may)
		}
	}
}
