package storage

// Space is what is left on a disk.
type Space struct {
	Free, Inodes int64
	// Reserve is kept for the audit log and the store. No workspace may take it.
	Reserve int64
}

// SpaceOn reads the space on a folder's disk. Where that can't be told, it is ample.
func SpaceOn(dir string) Space {
	const ample, mostReserve = 1 << 60, 128 << 20
	free, size, inodes, err := diskSpace(dir)
	if err != nil || size == 0 {
		return Space{Free: ample}
	}
	return Space{Free: int64(min(free, ample)), Inodes: int64(min(inodes, 1<<40)), Reserve: int64(min(size/16, mostReserve))}
}

// Room is negative once the reserve has been broken into.
func (s Space) Room() int64 { return s.Free - s.Reserve }

// Full reports whether even the reserve has gone.
func (s Space) Full() bool { return s.Free < 1<<20 }
