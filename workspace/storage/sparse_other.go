//go:build !linux

package storage

import "os"

func nextData(_ *os.File, from, size int64) (start, end int64) { return from, size }
