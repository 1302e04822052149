package storage

import (
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/tree"
)

// Measure is Stored's, for the one who holds the workspace. Folders that lie too deep to be walked would hide what
// they hold, so they are first moved to the top of the folder that the sandbox has them in.
func (f *Folder) Measure() (Size, error) {
	size, err := f.Stored.Measure()
	tooDeep, found := errors.AsType[*tree.TooDeep](err)
	if !found {
		return size, err
	}
	var lifted []string
	for _, name := range tooDeep.Paths {
		levels := 2
		if strings.HasPrefix(name, reviewDir+"/") {
			levels = 3
		}
		parts := strings.SplitN(name, "/", levels+1)
		lifted = append(lifted, lift(f.path(parts[:levels]...), parts[levels])...)
	}
	size, err = f.Stored.Measure()
	size.Lifted = lifted
	return size, err
}

// lift moves a folder to the top, and then whatever in it is still too deep. What fails shows in the next walk.
func lift(top, name string) (lifted []string) {
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil
	}
	defer root.Close()
	// Code that goes on nesting must not keep this going.
	const most, deepestTop = 1000, 4
	for queue := []string{name}; len(queue) > 0 && len(lifted) < most; queue = queue[1:] {
		moved := "too-deep-" + strings.ToLower(rand.Text()[:8])
		if root.Rename(queue[0], moved) != nil {
			continue
		}
		lifted = append(lifted, moved)
		if deeper, found := errors.AsType[*tree.TooDeep](
			tree.WalkIn(root, moved, deepestTop, func(tree.Entry) error { return nil }),
		); found {
			queue = append(queue, deeper.Paths...)
		}
	}
	return lifted
}
