// Package watch reports what changes in a folder tree, at a cost that follows
// the changes and not the size of the tree.
//
// Invariants:
//   - No symlink below the root is followed, even one swapped in during a walk.
//   - When events may be missing, Drain says so. The exceptions are what the
//     kernel never reports: writes through a memory mapping, through a hard link
//     outside the tree, or from another machine to a network file system.
//   - An event may be repeated, or stale by the time it is read.
//   - A Tree starts no goroutine and imports little, since the guest links it.
package watch

// Op is what happened to a path. A rename is Deleted and then Created.
type Op uint8

// The operations. Changed covers content and attributes.
const (
	Created Op = iota + 1
	Changed
	Deleted
	Opened
)

// Event is one change. A new or moved-in folder also reports all that is in it
// as Created; a folder that is moved away reports only itself.
type Event struct {
	Path string // slash-separated, relative to the root
	Op   Op
	Dir  bool
}

// Options shape a Tree. The functions get relative paths, "." for the root.
type Options struct {
	Skip    func(dir string) bool // folders that are reported but not descended into
	Opens   func(dir string) bool // folders in which opening a file is reported too
	Closes  bool                  // closing a file that was open for writing is Changed, which covers writes through a mapping
	MaxDirs int                   // most folders watched; 0 means 50,000
}
