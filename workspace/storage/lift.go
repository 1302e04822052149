package storage

import (
	"errors"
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
		lifted = append(lifted, tree.Lift(f.path(parts[:levels]...), parts[levels])...)
	}
	size, err = f.Stored.Measure()
	size.Lifted = lifted
	return size, err
}
