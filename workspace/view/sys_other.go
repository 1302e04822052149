//go:build !unix

package view

import "io/fs"

const nonBlocking = 0

// adopt leaves a new entry with the access that its folder passes down.
func adopt(fs.FileInfo, func(uid, gid int) error) error { return nil }
