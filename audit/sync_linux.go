package audit

import (
	"errors"
	"os"
	"syscall"
)

// syncData skips the times, which nothing reads.
func syncData(f *os.File) error {
	for {
		if err := syscall.Fdatasync(int(f.Fd())); !errors.Is(err, syscall.EINTR) {
			return os.NewSyscallError("fdatasync", err)
		}
	}
}
