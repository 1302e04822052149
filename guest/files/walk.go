//go:build linux

package files

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// bulky folders are entered only when the path or the glob names them.
var bulky = []string{".git", "node_modules", "__pycache__", ".venv", ".tox", ".mypy_cache", ".pytest_cache"}

const walkPatience = 20 * time.Second

// walk visits, in order, what lies under the request's path and matches its glob, until visit returns false.
func walk(request *wire.File, listing *wire.Listing, visit func(name string, entry fs.DirEntry) bool) error {
	glob := strings.TrimPrefix(strings.TrimPrefix(request.Glob, request.Path+"/"), "./")
	if glob != "" && !doublestar.ValidatePattern(glob) {
		return fmt.Errorf("the glob %q is malformed; write it like *.py or src/**/*.{js,ts}", glob)
	}
	info, err := os.Stat(request.Path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		visit(request.Path, fs.FileInfoToDirEntry(info))
		return nil
	}
	deadline := time.Now().Add(walkPatience)
	var descend func(relative string, depth int) bool
	descend = func(relative string, depth int) bool {
		entries, _ := os.ReadDir(path.Join(request.Path, relative))
		for _, entry := range entries {
			if time.Now().After(deadline) {
				listing.Capped = "it stopped after 20 s; name a smaller folder"
				return false
			}
			inner := path.Join(relative, entry.Name())
			name, subject := path.Join(request.Path, inner), entry.Name()
			if strings.Contains(request.Glob, "/") {
				subject = inner
			}
			if (glob == "" || doublestar.MatchUnvalidated(glob, subject)) && !visit(name, entry) {
				return false
			}
			switch {
			case !entry.IsDir() || depth == request.Depth || name == "/proc" || name == "/sys" || name == "/etc" || name == wire.Decoys:
			case slices.Contains(bulky, entry.Name()) && !strings.Contains(glob, entry.Name()):
				if len(listing.Skipped) < 20 {
					listing.Skipped = append(listing.Skipped, name)
				}
			case !descend(inner, depth+1):
				return false
			}
		}
		return true
	}
	descend("", 1)
	return nil
}

func list(request *wire.File) (*wire.Listing, error) {
	listing := &wire.Listing{}
	room := int(request.Max)
	return listing, walk(request, listing, func(name string, entry fs.DirEntry) bool {
		if room -= len(name) + 8; room < 0 {
			listing.Capped = fmt.Sprintf("only the first %d entries are listed; name a folder or a glob", len(listing.Entries))
			return false
		}
		listed := wire.Entry{Path: name, Kind: kindOf(entry.Type())}
		if info, err := entry.Info(); err == nil && entry.Type().IsRegular() {
			listed.Size = info.Size()
		}
		listing.Entries = append(listing.Entries, listed)
		return true
	})
}
