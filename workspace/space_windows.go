package workspace

import (
	"math"

	"golang.org/x/sys/windows"
)

// freeSpace is the room on a folder's disk, or all there could be if that is not known.
func freeSpace(dir string) int64 {
	var free uint64
	if name, err := windows.UTF16PtrFromString(dir); err != nil || windows.GetDiskFreeSpaceEx(name, &free, nil, nil) != nil {
		return math.MaxInt64
	}
	return int64(free)
}
