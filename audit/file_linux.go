package audit

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func retried(name string, call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError(name, err)
		}
	}
}

// syncData skips the times, which nothing reads.
func syncData(f *os.File) error {
	return retried("fdatasync", func() error { return unix.Fdatasync(int(f.Fd())) })
}

// allocate leaves the file's size as it is, so readers see nothing of the space.
func allocate(f *os.File, offset, length int64) error {
	return retried("fallocate", func() error { return unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length) })
}

// lock fails at once if another open file holds the lock.
func lock(f *os.File) error {
	return retried("flock", func() error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) })
}

func openToLock(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

func freeBytes(f *os.File) (uint64, error) {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(int(f.Fd()), &disk); err != nil {
		return 0, err
	}
	if disk.Blocks == 0 { // a tmpfs with no size, for one
		return 0, errors.ErrUnsupported
	}
	return disk.Bavail * uint64(disk.Bsize), nil
}

// hasReserve reports whether a file takes more space than rounding to blocks explains.
func hasReserve(path string) bool {
	const sector, rounding = 512, 256 << 10
	var stat unix.Stat_t
	return unix.Lstat(path, &stat) == nil && stat.Blocks*sector > stat.Size+rounding
}
