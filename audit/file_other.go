//go:build !linux

package audit

import (
	"errors"
	"os"
)

func syncData(f *os.File) error { return f.Sync() }

// Only Linux keeps a reserve.

func allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }
func lock(*os.File) error                   { return errors.ErrUnsupported }
func openToLock(string) (*os.File, error)   { return nil, errors.ErrUnsupported }
func freeBytes(*os.File) (uint64, error)    { return 0, errors.ErrUnsupported }
func hasReserve(string) bool                { return false }
