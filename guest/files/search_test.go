//go:build linux

package files

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

func TestNeedlesFindWhatTheRegexpAloneWould(t *testing.T) {
	lines := []string{"TODO: größe", "", "fixme later", "GRÖSSE Größe", "class Cart:", "x = 12", "todo FIXME", "def total():"}
	path := filepath.Join(t.TempDir(), "text")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, pattern := range []string{"TODO|FIXME", "(?i)todo|fixme", "(?i:cart)|GRÖSSE", "(?i)GRÖßE", `^(def|class) \w+`, `later$|\d+`, "^$", "(TODO)?:", "[Tt]o+", "absent|total"} {
		var got, want []int
		for i, line := range lines {
			if regexp.MustCompile(pattern).MatchString(line) {
				want = append(want, i+1)
			}
		}
		listing, err := search(&wire.File{Path: path, Pattern: pattern, Max: 1 << 20})
		if err != nil {
			t.Fatal(err)
		}
		for _, entry := range listing.Entries {
			got = append(got, entry.Line)
		}
		if len(want) == 0 || !slices.Equal(got, want) {
			t.Errorf("%s: got lines %v, want %v", pattern, got, want)
		}
	}
}
