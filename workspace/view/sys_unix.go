//go:build unix

package view

import (
	"io/fs"
	"os"
	"syscall"
)

// nonBlocking keeps a FIFO from stalling an open.
const nonBlocking = syscall.O_NONBLOCK | syscall.O_NOCTTY

// adopt gives a new entry the owner and group of like. Only root can always do so.
func adopt(like fs.FileInfo, chown func(uid, gid int) error) error {
	st, ok := like.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	if os.Geteuid() != 0 {
		_ = chown(-1, int(st.Gid))
		return nil
	}
	if int(st.Uid) == os.Geteuid() && int(st.Gid) == os.Getegid() {
		_ = chown(int(st.Uid), int(st.Gid)) // some file systems have no owners to set
		return nil
	}
	return chown(int(st.Uid), int(st.Gid))
}
