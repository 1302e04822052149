package sanitize

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

// library asks a toolchain where its standard library is.
func library(t testing.TB, command ...string) string {
	t.Helper()
	out, err := exec.Command(command[0], command[1:]...).Output()
	if err != nil {
		if os.Getenv("GLOVEBOX_TEST_REQUIRE") == "all" {
			t.Fatalf("%s: %v", command[0], err)
		}
		t.Skipf("needs %s: %v", command[0], err)
	}
	return strings.TrimSpace(string(out))
}

func goSource(t testing.TB) string { return filepath.Join(library(t, "go", "env", "GOROOT"), "src") }

func eachSource(t testing.TB, root, extension string, visit func(path, text string)) {
	t.Helper()
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.Name() == "site-packages":
			return fs.SkipDir
		case d.Type().IsRegular() && strings.HasSuffix(path, extension):
			data, err := os.ReadFile(filepath.Join(root, path))
			visit(path, string(data))
			return err
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func sampleSource(t testing.TB) string {
	var all strings.Builder
	eachSource(t, filepath.Join(goSource(t), "net", "http"), ".go", func(path, text string) {
		if !strings.HasSuffix(path, "_test.go") {
			all.WriteString(text)
		}
	})
	return all.String()
}

// The judges here share no code with the sanitizer. Go renames its test keys to get past scanners.
var keyBlock = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*(PRIVATE|TESTING) KEY-----.*?-----END`)

func isKeyMaterial(text, line string) bool {
	for _, block := range keyBlock.FindAllString(text, -1) {
		if strings.Contains(block, strings.TrimSpace(line)) || strings.Contains(line, block) {
			return true
		}
	}
	return false
}

func hasControl(line string) bool {
	return !utf8.ValidString(line) || strings.ContainsFunc(strings.TrimSuffix(line, "\r"), func(c rune) bool {
		return c != '\t' && c != '\f' && unicode.In(c, unicode.Cc, unicode.Bidi_Control)
	})
}

func TestStandardLibrariesChangeOnlyInKeysAndControls(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves out the large corpora")
	}
	s := newSanitizer(t, Options{})
	check := func(t *testing.T, root, extension string) {
		var files, size, changed, keyLines, controlLines int
		var r Report
		eachSource(t, root, extension, func(path, text string) {
			files++
			size += len(text)
			got := s.Text(text, &r)
			if got == text {
				return
			}
			changed++
			before, after := strings.Split(text, "\n"), strings.Split(got, "\n")
			if len(before) != len(after) {
				t.Fatalf("%s: %d lines became %d", path, len(before), len(after))
			}
			for i, line := range before {
				switch masked := HasMask(after[i]); {
				case line == after[i]:
				case masked && isKeyMaterial(text, line):
					keyLines++
				case !masked && hasControl(line):
					controlLines++
				default:
					t.Errorf("%s:%d: %.200q became %.200q", path, i+1, line, after[i])
				}
			}
		})
		if files < 100 {
			t.Fatalf("only %d files in %s", files, root)
		}
		t.Logf("%d files, %d MB: %d files changed, in %d lines of keys (%v) and %d lines with controls; flags %q",
			files, size/1e6, changed, keyLines, r.Masked, controlLines, r.Flags)
	}
	t.Run("go", func(t *testing.T) { check(t, goSource(t), ".go") })
	t.Run("python", func(t *testing.T) {
		check(t, library(t, "python3", "-c", "import sysconfig; print(sysconfig.get_path('stdlib'))"), ".py")
	})
}
