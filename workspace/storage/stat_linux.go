package storage

import (
	"io/fs"
	"syscall"
	"time"
)

// fileID is the inode, which a rename leaves as it is.
type fileID uint64

func factsOf(info fs.FileInfo, _ string) facts {
	const block = 512
	stat := info.Sys().(*syscall.Stat_t)
	return facts{id: fileID(stat.Ino), bytes: stat.Blocks * block, linked: stat.Nlink > 1, changed: time.Unix(stat.Ctim.Unix())}
}
