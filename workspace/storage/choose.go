package storage

import (
	"slices"
)

// Wanted describes the workspace that a call is looking for.
type Wanted struct {
	Owners []string
	Name   string
	// Writable holds the real paths of the server's writable folders. It is nil unless they have a say, as they
	// do for the self-signed token, whose servers tell their projects apart by them.
	Writable map[string]bool
}

// Candidates lists the records that fit, the best first. They must come the latest first.
func (want Wanted) Candidates(records []Record) []Record {
	var shared, without []Record
	for _, r := range records {
		switch {
		case r.Damage != "" || r.Name != want.Name || !slices.Contains(want.Owners, r.Owner):
		case want.Writable == nil || r.SharesWritable(want.Writable):
			shared = append(shared, r)
		case !r.SharesWritable(r.Folders):
			without = append(without, r)
		}
	}
	return append(shared, without...)
}

// MayEnter reports whether a workspace that was asked for by its id may be used. One of another project may not, as it
// would then belong to both.
func (want Wanted) MayEnter(r Record) bool {
	inAProject := Record{Folders: want.Writable}.SharesWritable(want.Writable)
	elsewhere := inAProject && r.SharesWritable(r.Folders) && !r.SharesWritable(want.Writable)
	return slices.Contains(want.Owners, r.Owner) && !elsewhere
}

// SharesWritable reports whether a folder is writable both in the workspace and among these.
func (r Record) SharesWritable(folders map[string]bool) bool {
	for folder, writable := range r.Folders {
		if writable && folders[folder] {
			return true
		}
	}
	return false
}
