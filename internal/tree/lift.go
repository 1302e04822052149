package tree

import (
	"crypto/rand"
	"os"
	"path"
	"strings"
)

// Lift moves a folder that lies too deep to the top, and then whatever in it is still too deep. It gives their new
// names. What fails shows in the next walk.
func Lift(top, name string) (lifted []string) {
	// most keeps code that goes on nesting from keeping this going. A caller's own walk starts at most above levels up.
	const most, above = 1000, 4
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil
	}
	defer root.Close()
	for queue := []string{name}; len(queue) > 0 && len(lifted) < most; queue = queue[1:] {
		// A read-only folder can be neither left nor moved.
		for _, dir := range []string{".", path.Dir(queue[0]), queue[0]} {
			if info, err := root.Lstat(dir); err == nil && info.IsDir() {
				_ = root.Chmod(dir, info.Mode().Perm()|0o700)
			}
		}
		moved := "too-deep-" + strings.ToLower(rand.Text()[:8])
		if root.Rename(queue[0], moved) != nil {
			continue
		}
		lifted = append(lifted, moved)
		if info, err := root.Lstat(moved); err == nil {
			w := walk{visit: func(Entry) error { return nil }, rights: 0o500}
			_ = w.enter(Entry{info, moved, root}, above)
			queue = append(queue, w.tooDeep.Paths...)
		}
	}
	return lifted
}
