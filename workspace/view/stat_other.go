//go:build !linux && !darwin

package view

import "io/fs"

// identity adds nothing here, so a stamp is a file's size and mtime.
func identity(fs.FileInfo) (changed int64, inode uint64) { return 0, 0 }
