//go:build unix

package install

import (
	"io/fs"
	"os"
	"syscall"
)

// copyOwner matters under sudo. Other users may not give files away, and needn't.
func copyOwner(f *os.File, from fs.FileInfo) {
	if stat, ok := from.Sys().(*syscall.Stat_t); ok {
		_ = f.Chown(int(stat.Uid), int(stat.Gid))
	}
}
