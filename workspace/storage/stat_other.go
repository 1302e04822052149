//go:build !linux

package storage

import "io/fs"

type fileID string

func factsOf(info fs.FileInfo, path string) facts {
	return facts{id: fileID(path), bytes: info.Size(), changed: info.ModTime()}
}
