package storage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// nextData finds the first stretch of a file, from an offset and below size, that is not a hole.
func nextData(file *os.File, from, size int64) (start, end int64) {
	start, err := file.Seek(from, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size
	} else if err != nil {
		return from, size
	}
	if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil || end <= start {
		end = size
	}
	return min(start, size), min(end, size)
}
