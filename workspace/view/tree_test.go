package view

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func refused(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want one with %q", err, want)
	}
}

func equal(t testing.TB, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Fatalf("got  %s\nwant %s", text, want)
	}
}

// A tree is a folder that tests edit and read in short form: "file=content",
// "link>target", "folder/", and "-removed".
type tree string

func newTree(t testing.TB, edits ...string) tree {
	d := tree(t.TempDir())
	d.edit(t, edits...)
	return d
}

func (d tree) at(rel string) string { return filepath.Join(string(d), rel) }

func (d tree) edit(t testing.TB, edits ...string) {
	t.Helper()
	for _, e := range edits {
		if rel, ok := strings.CutPrefix(e, "-"); ok {
			must(t, os.RemoveAll(d.at(rel)))
		} else if rel, text, ok := strings.Cut(e, "="); ok {
			must(t, os.MkdirAll(filepath.Dir(d.at(rel)), 0o755), os.WriteFile(d.at(rel), []byte(text), 0o644))
		} else if rel, target, ok := strings.Cut(e, ">"); ok {
			must(t, os.MkdirAll(filepath.Dir(d.at(rel)), 0o755), os.Symlink(target, d.at(rel)))
		} else {
			must(t, os.MkdirAll(d.at(e), 0o755))
		}
	}
}

// String lists files, symlinks and empty folders.
func (d tree) String() string {
	var all []string
	err := fs.WalkDir(os.DirFS(string(d)), ".", func(rel string, e fs.DirEntry, err error) error {
		if err != nil || rel == "." {
			return err
		}
		if target, err := os.Readlink(d.at(rel)); err == nil {
			all = append(all, rel+">"+target)
		} else if e.Type().IsRegular() {
			text, err := os.ReadFile(d.at(rel))
			all = append(all, rel+"="+string(text))
			return err
		} else if e.IsDir() {
			if inside, _ := os.ReadDir(d.at(rel)); len(inside) == 0 {
				all = append(all, rel+"/")
			}
		}
		return nil
	})
	if err != nil {
		return err.Error()
	}
	return strings.Join(all, " ")
}
