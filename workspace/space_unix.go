//go:build unix

package workspace

import (
	"math"

	"golang.org/x/sys/unix"
)

// freeSpace is the room on a folder's disk, or all there could be if that is not known.
func freeSpace(dir string) int64 {
	var disk unix.Statfs_t
	if unix.Statfs(dir, &disk) != nil {
		return math.MaxInt64
	}
	return int64(disk.Bavail * uint64(disk.Bsize))
}
