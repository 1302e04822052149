package audit

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// reserveBytes is the disk space that a chain's open file keeps past its end, to go on when the disk is full.
	reserveBytes = 4 << 20
	refillBelow  = 3 << 20
	refillRetry  = time.Second
)

// A file is the Segment of a Dir. Sync may run beside its other methods.
type file struct {
	f        *os.File
	size     atomic.Int64
	reserved atomic.Int64 // the offset up to which space is allocated
	// refillArmed is set while the next write that leaves the reserve low should start a refill.
	refillArmed atomic.Bool

	mu        sync.Mutex // orders reserving, truncating and closing; Write never takes it
	reserving bool
}

func (f *file) Write(p []byte) (int, error) {
	// What won't fit is refused before any of it is written, since cutting it away would give up the reserve.
	if room := f.room(); room > 0 && room < int64(len(p)) {
		if err := allocate(f.f, f.size.Load(), int64(len(p))); isFull(err) {
			return 0, err
		}
	}
	n, err := f.f.Write(p)
	f.size.Add(int64(n))
	if f.room() < refillBelow && f.refillArmed.CompareAndSwap(true, false) {
		go f.refill()
	}
	return n, err
}

func (f *file) Sync() error {
	if err := syncData(f.f); err != nil {
		return err
	}
	// Writes to a deleted file succeed, and are lost.
	_, err := os.Lstat(f.f.Name())
	return err
}

func (f *file) Truncate(size int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if info, err := f.f.Stat(); err == nil && info.Size() == size {
		return nil
	}
	if err := f.f.Truncate(size); err != nil {
		return err
	}
	f.size.Store(size)
	f.reserved.Store(size) // truncating frees the reserve, and the next write starts a refill
	_, err := f.f.Seek(size, io.SeekStart)
	return err
}

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.reserving {
		f.reserving = false
		freeReserve(f.f)
	}
	return f.f.Close()
}

// room is what is left of the reserve.
func (f *file) room() int64 { return f.reserved.Load() - f.size.Load() }

// startReserving keeps a reserve until Close, where the system and the disk allow one.
func (f *file) startReserving() {
	f.mu.Lock()
	f.reserving = lock(f.f) == nil
	f.mu.Unlock()
	f.refill()
}

// refill brings the reserve back to reserveBytes, and keeps trying while the disk is full.
func (f *file) refill() {
	switch err := f.reserveTo(f.size.Load() + reserveBytes); {
	case err == nil:
		f.refillArmed.Store(true)
	case !errors.Is(err, errors.ErrUnsupported):
		time.AfterFunc(refillRetry, f.refill)
	}
}

// reserveForNext reports whether the disk has room for another file's reserve, and holds that room until Close.
func (f *file) reserveForNext() bool {
	return !isFull(f.reserveTo(f.size.Load() + 2*reserveBytes))
}

// reserveTo gives errors.ErrUnsupported if there is no use in trying again.
func (f *file) reserveTo(end int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.reserving {
		return errors.ErrUnsupported
	}
	start := max(f.reserved.Load(), f.size.Load())
	if end <= start {
		return nil
	}
	// The last of a disk is left for the state store, which calls need too.
	if free, err := freeBytes(f.f); err == nil && free < uint64(end-start+reserveBytes) {
		return syscall.ENOSPC
	}
	if err := allocate(f.f, start, end-start); err != nil {
		return err
	}
	f.reserved.Store(end)
	return nil
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// freeReserve leaves a file's content as it is. If it fails, the space returns when the file is pruned.
func freeReserve(f *os.File) {
	if info, err := f.Stat(); err == nil {
		_ = f.Truncate(info.Size())
	}
}

// freeAbandonedReserves frees what killed writers left in the folder. A writer locks its file before it reserves
// space there, and the lock ends with its process.
func (f *file) freeAbandonedReserves() {
	folder := filepath.Dir(f.f.Name())
	chains, _, _ := listChains(dir(folder))
	for _, c := range chains {
		if len(c.segments) == 0 {
			continue
		}
		path := filepath.Join(folder, c.segments[len(c.segments)-1].name)
		if !hasReserve(path) {
			continue
		}
		if other, err := openToLock(path); err == nil {
			if lock(other) == nil {
				freeReserve(other)
			}
			other.Close()
		}
	}
}
