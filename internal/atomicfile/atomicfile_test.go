package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func put(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// expect checks a file's content, and that nothing else is in its folder.
func expect(t *testing.T, path, content string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != content {
		t.Errorf("%s holds %q, %v; want %q", path, got, err, content)
	}
	if entries, _ := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestWrite(t *testing.T) {
	elsewhere := filepath.Join(t.TempDir(), "elsewhere")
	put(t, elsewhere, "untouched")
	for name, prepare := range map[string]func(t *testing.T, path string){
		"no file":       func(*testing.T, string) {},
		"a longer file": func(t *testing.T, path string) { put(t, path, "old and longer") },
		"a link": func(t *testing.T, path string) {
			if err := os.Symlink(elsewhere, path); err != nil {
				t.Skip("this test needs symbolic links:", err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			prepare(t, path)
			if err := Write(path, []byte("new"), 0o664); err != nil {
				t.Fatal(err)
			}
			expect(t, path, "new")
			expect(t, elsewhere, "untouched")
			if info, err := os.Lstat(path); err != nil || info.Mode() != 0o664 && runtime.GOOS != "windows" {
				t.Errorf("got %v, %v", info, err)
			}
		})
	}
}

func TestFill(t *testing.T) {
	viaLeftover := func(path string, mode fs.FileMode, fill func(*os.File) error) error {
		put(t, path+".new", "left by a crash")
		return FillVia(path+".new", path, mode, fill)
	}
	for _, write := range []func(string, fs.FileMode, func(*os.File) error) error{Fill, viaLeftover} {
		for want, failure := range map[string]error{"new": nil, "old": errors.New("the disk is full")} {
			path := filepath.Join(t.TempDir(), "file")
			put(t, path, "old")
			err := write(path, 0o600, func(file *os.File) error {
				_, err := file.WriteString("new")
				return errors.Join(err, failure)
			})
			if !errors.Is(err, failure) {
				t.Errorf("got %v, want %v", err, failure)
			}
			expect(t, path, want)
		}
	}
}

func TestAFailedRenameLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "folder")
	if err := os.Mkdir(path, 0o700); err != nil {
		t.Fatal(err)
	}
	err := Write(path, nil, 0o600)
	if entries, _ := os.ReadDir(dir); err == nil || len(entries) != 1 {
		t.Errorf("got %v, and the folder holds %v", err, entries)
	}
}
