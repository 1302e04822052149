package tree

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestAWalkFollowsNoLinkAndARemovalNoMode(t *testing.T) {
	top, outside := filepath.Join(t.TempDir(), "top"), t.TempDir()
	err := errors.Join(
		os.WriteFile(filepath.Join(outside, "theirs"), nil, 0o600),
		os.MkdirAll(filepath.Join(top, "shut"), 0o700),
		os.WriteFile(filepath.Join(top, "shut", "file"), nil, 0o600),
		os.Symlink(outside, filepath.Join(top, "link")),
		os.Chmod(filepath.Join(top, "shut"), 0),
	)
	var seen []string
	err = errors.Join(err, Walk(top, func(entry Entry) error {
		seen = append(seen, entry.Path)
		return nil
	}))
	slices.Sort(seen)
	if err != nil || !slices.Equal(seen, []string{"link", "shut", "shut/file"}) {
		t.Errorf("saw %q: %v", seen, err)
	}
	if err := Remove(top); err != nil {
		t.Error(err)
	}
	_, gone := os.Lstat(top)
	if _, err := os.Stat(filepath.Join(outside, "theirs")); err != nil || gone == nil {
		t.Errorf("the link's target: %v; the folder: %v", err, gone)
	}
}
