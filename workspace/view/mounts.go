// Package view is the host's side of a mount. A Survey finds what must be
// masked in an ro or rw mount; a Copy is the private copy behind a review mount.
//
// Invariants:
//   - The sandbox is hostile, and writes in a copy or an rw source while this
//     package reads it. All access goes through os.Root, one folder at a time;
//     no symlink is followed, and a file's type is checked once it is open.
//   - A hidden file is never copied, never counts as changed or deleted, and is
//     never overwritten.
//   - Only Snapshot.Apply writes to the host. It writes the bytes that the
//     snapshot holds, all or none, and only over the version that they replace.
//   - Where both sides changed a file, neither version is overwritten.
//   - Passing a limit is an error, never a silent gap.
//
// Relative paths are slash-separated, with "." for the mount itself.
package view

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/paths"
)

const maxDepth = 100

// limits bound the work that a tree can cause.
type limits struct {
	entries     int   // files and folders in a tree
	masks       int   // in an ro or rw mount, pinned folders included
	copyBytes   int64 // of the host's files in a review copy
	changes     int   // files in a snapshot or checkpoint
	changeBytes int64
}

var defaultLimits = limits{entries: 1_000_000, masks: 2_000, copyBytes: 16 << 30, changes: 10_000, changeBytes: 1 << 30}

var errLimit = errors.New("over a limit")

func overLimit(format string, a ...any) error {
	return fmt.Errorf("%w: %s", errLimit, fmt.Sprintf(format, a...))
}

func tooDeep(rel string) error {
	if strings.Count(rel, "/") < maxDepth {
		return nil
	}
	return overLimit("folders are nested more than %d deep in %.80q; remove or hide them", maxDepth, rel)
}

// Rules say what a sandbox may not see of a mount.
type Rules struct {
	Hide, Show []string // globs as in .gitignore, in any letter case; Show wins
	Private    []string // relative folders that the sandbox has its own version of
	Forbidden  []string // absolute host paths that are hidden whatever Show says
}

// Check refuses a source that can't be mounted safely, and malformed rules.
func Check(source string, r Rules) error {
	_, _, err := prepare(source, r)
	return err
}

// prepare checks a source, and returns its real path and its compiled rules.
func prepare(source string, r Rules) (string, *filter, error) {
	abs, err := filepath.Abs(source)
	if err != nil || source == "" {
		return "", nil, fmt.Errorf("can't mount %q: give the folder's full path", source)
	}
	resolved, err := filepath.EvalSymlinks(abs)
	if err != nil {
		return "", nil, fmt.Errorf("can't mount %s: %w; create the folder or correct the path", source, err)
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return "", nil, fmt.Errorf("can't mount %s: it is not a folder; mount the folder that holds it", source)
	}
	if isSystem(resolved) {
		return "", nil, fmt.Errorf(
			"can't mount %s: it is the root or a system folder; mount only the folder that the work needs",
			source,
		)
	}
	for _, forbidden := range r.Forbidden {
		if isInside(resolved, forbidden) {
			return "", nil, fmt.Errorf(
				"can't mount %s: it is within %s, which holds Glovebox's own files; choose another folder",
				source,
				forbidden,
			)
		}
	}
	f, err := newFilter(resolved, r)
	return resolved, f, err
}

func isSystem(dir string) bool {
	if filepath.Dir(dir) == dir || dir == "/run" || dir == "/var/run" || dir == "/private/var/run" {
		return true
	}
	if strings.HasPrefix(dir, "/dev/shm/") { // ordinary folders, kept in memory
		return false
	}
	return paths.Within(dir, "/proc") || paths.Within(dir, "/sys") || paths.Within(dir, "/dev")
}

// isInside compares by identity, which also sees through letter case and bind mounts.
func isInside(dir, outer string) bool {
	want, err := os.Stat(outer)
	if err != nil {
		return false
	}
	for {
		if info, err := os.Stat(dir); err == nil && os.SameFile(info, want) {
			return true
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return false
		}
		dir = parent
	}
}

func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

func split(rel string) (dir, name string) {
	if i := strings.LastIndexByte(rel, '/'); i >= 0 {
		return rel[:i], rel[i+1:]
	}
	return ".", rel
}

// parents yields the folders above rel, outermost first, without the mount itself.
func parents(rel string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(rel) {
			if rel[i] == '/' && !yield(rel[:i]) {
				return
			}
		}
	}
}
