package setup

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// clone copies the checkout, less what git ignores.
func clone(h *testkit.Host) string {
	source := os.DirFS(testkit.Root())
	testkit.Check(h.T, fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (slices.Contains([]string{".git", "bin", "dist"}, name) || entry.Name() == "node_modules"):
			return fs.SkipDir
		case entry.Type().IsRegular():
			content, err := fs.ReadFile(source, name)
			h.Write("clone/"+name, string(content))
			return err
		}
		return nil
	}))
	return h.Path("clone")
}

func TestTheReadmesCommandsInAFreshClone(t *testing.T) {
	t.Parallel()
	h := newcomer(t, testkit.Native)
	// The caches are the developer's own, so that nothing is downloaded or compiled again.
	places := strings.Split(succeed(h, testkit.Root(), exec.Command("go", "env", "GOROOT", "GOCACHE", "GOMODCACHE")), "\n")
	h.Env = append(
		h.Env,
		"PATH="+h.Path("go/bin")+":"+filepath.Join(places[0], "bin")+":"+testkit.SystemPath,
		"GOCACHE="+places[1],
		"GOMODCACHE="+places[2],
		"GOFLAGS=-trimpath -buildvcs=false -ldflags=-w",
		"CGO_ENABLED=0",
		"GOPROXY=off",
	)
	h.Write("exports/sales.csv", "item,qty\nbolt,42\n")
	h.Write("src/app/main.py", "print(42)\n")
	checkout := clone(h)
	shell := func(dir, line string) string { return succeed(h, dir, h.Program("sh", "-c", line)) }
	shell(checkout, "go install ./cmd/glovebox")

	block := strings.Join(regexp.MustCompile("(?s)```sh\n.*?```").FindAllString(h.Read("clone/README.md"), 2), "\n")
	var outputs []string
	for _, line := range regexp.MustCompile(`(?m)^(go run|glovebox) .*`).FindAllString(block, -1) {
		outputs = append(outputs, shell(checkout, line))
	}
	if !strings.Contains(block, "go run ./cmd/glovebox run 'print(6*7)'") || outputs[0] != "42" {
		t.Fatalf("the README's commands:\n%s\nprinted %q", block, outputs)
	}

	// The home goes too, so that the guest is built from the source that the program carries.
	testkit.Check(t, os.RemoveAll(checkout))
	testkit.Check(t, os.RemoveAll(h.Path(".local/state/glovebox")))
	if got := shell(
		"/",
		`glovebox run 'import os; print(6*7, os.getcwd(), os.path.exists("`+h.Dir+`"))'`,
	); got != "42 /workspace False" {
		t.Errorf("got %q", got)
	}
}
