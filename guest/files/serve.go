//go:build linux

// Package files does the file tools' work. It runs in the fenced launcher, so it can do no more than code can.
package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Serves reports whether op is a file operation.
func Serves(op wire.Op) bool {
	switch op {
	case wire.OpRead, wire.OpWrite, wire.OpEdit, wire.OpList, wire.OpSearch, wire.OpPack, wire.OpUnpack,
		wire.OpStage, wire.OpCommit, wire.OpDiscard:
		return true
	}
	return false
}

// changing lets one change run at a time, so that edits made at once all land.
var changing sync.Mutex

// Serve does one operation. Its upload, and any data that it produces, travel on conn.
func Serve(request *wire.Request, conn io.ReadWriter) wire.Reply {
	var upload io.Reader
	if request.Upload {
		upload = &wire.DataReader{R: conn}
		defer func() { _, _ = io.Copy(io.Discard, upload) }()
	}
	file := request.File
	var reply wire.Reply
	var err error
	switch request.Op {
	case wire.OpRead:
		reply.Content, err = read(file)
	case wire.OpWrite:
		reply.Count, reply.Created, err = write(file, upload)
	case wire.OpEdit:
		reply.Count, err = edit(file)
	case wire.OpList:
		reply.Listing, err = list(file)
	case wire.OpSearch:
		reply.Listing, err = search(file)
	case wire.OpPack:
		err = pack(file, wire.DataWriter{W: conn})
	case wire.OpUnpack:
		err = unpack(file, upload)
	case wire.OpStage:
		err = stage(file, upload)
	case wire.OpCommit:
		err = commit(file)
	case wire.OpDiscard:
		err = discard(file)
	}
	if err == nil {
		return reply
	}
	reply = wire.Reply{Error: explain(file.Path, err)}
	if errors.Is(err, unix.ENOSPC) {
		reply.Limit = "disk"
	}
	return reply
}

func explain(path string, err error) string {
	if failure, ok := errors.AsType[*fs.PathError](err); ok && !strings.Contains(failure.Path, temporaryPrefix) {
		path = failure.Path
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return path + " does not exist; list_files shows what does"
	case errors.Is(err, unix.EROFS), errors.Is(err, unix.EBUSY):
		return path + " is read-only; write elsewhere under /workspace, and see sandbox_info for each mount's mode"
	case errors.Is(err, fs.ErrPermission):
		return path + ": permission denied; only /workspace and /tmp can be written"
	case errors.Is(err, unix.ENOSPC):
		return "no space is left for " + path + "; delete files that you no longer need"
	case errors.Is(err, unix.ENOTDIR):
		return "a part of " + path + " is a file, not a folder"
	}
	return err.Error()
}

// openRegular refuses what would block or never end.
func openRegular(path string, flags int) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, flags|unix.O_NONBLOCK|unix.O_NOCTTY, 0o644)
	if errors.Is(err, unix.EISDIR) {
		return nil, nil, fmt.Errorf("%s is a folder; use list_files", path)
	}
	if errors.Is(err, unix.ENXIO) {
		return nil, nil, fmt.Errorf("%s is a pipe or socket, not a regular file", path)
	}
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	var system unix.Statfs_t
	switch {
	case err != nil:
	case info.IsDir():
		err = fmt.Errorf("%s is a folder; use list_files", path)
	case !info.Mode().IsRegular():
		err = fmt.Errorf("%s is a %s, not a regular file", path, kindOf(info.Mode()))
	case info.Size() == 0 && unix.Fstatfs(int(file.Fd()), &system) == nil && system.Type == unix.PROC_SUPER_MAGIC:
		// Here /proc/self would be the launcher, whose memory code can't read.
		err = fmt.Errorf("%s is not a file on disk; read it with run_command", path)
	}
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

func kindOf(mode fs.FileMode) string {
	switch mode.Type() {
	case 0:
		return "file"
	case fs.ModeDir:
		return "folder"
	case fs.ModeSymlink:
		return "link"
	case fs.ModeNamedPipe:
		return "pipe"
	case fs.ModeSocket:
		return "socket"
	}
	return "device"
}
