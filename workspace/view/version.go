package view

import (
	"crypto/sha256"
	"io"
	"io/fs"
	"sync"
	"time"
)

const maxLinkBytes = 4096

type kind uint8

const (
	none    kind = iota // nothing, or a folder: changes are made of files
	regular             // a file
	link
	special // a socket, FIFO or device
)

func kindOf(info fs.FileInfo) kind {
	switch {
	case info == nil || info.IsDir():
		return none
	case info.Mode().IsRegular():
		return regular
	case info.Mode()&fs.ModeSymlink != 0:
		return link
	}
	return special
}

// A version is all that counts when two files are compared.
type version struct {
	Kind kind
	Exec bool
	Size int64
	Sum  [sha256.Size]byte
}

// A stamp saves reading a file again. The zero stamp vouches for nothing.
type stamp struct {
	Size, Modified, Changed int64
	Inode                   uint64
}

// stampOf must be called before the file is read. A file written within the
// clock's last tick gets no stamp, as the next write could leave the same one.
func stampOf(info fs.FileInfo) stamp {
	if kindOf(info) == none {
		return stamp{}
	}
	tick := 50 * time.Millisecond
	if info.ModTime().Nanosecond() == 0 {
		tick = 3 * time.Second
	}
	if time.Since(info.ModTime()).Abs() < tick {
		return stamp{}
	}
	changed, inode := identity(info)
	return stamp{Size: info.Size(), Modified: info.ModTime().UnixNano(), Changed: changed, Inode: inode}
}

var buffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// digest copies content to w, and returns its version as a file of that mode.
func digest(w io.Writer, content io.Reader, mode fs.FileMode) (version, error) {
	buffer := buffers.Get().(*[128 << 10]byte)
	defer buffers.Put(buffer)
	hash := sha256.New()
	size, err := io.CopyBuffer(io.MultiWriter(w, hash), content, buffer[:])
	v := version{Kind: regular, Exec: mode&0o100 != 0, Size: size}
	if mode&fs.ModeSymlink != 0 {
		v.Kind, v.Exec = link, false
	}
	hash.Sum(v.Sum[:0])
	return v, err
}

func (f *folder) version(name string, info fs.FileInfo) (version, error) {
	if k := kindOf(info); k == none || k == special {
		return version{Kind: k}, nil
	}
	content, err := f.read(name, info)
	if err != nil {
		return version{}, err
	}
	defer content.Close()
	return digest(io.Discard, content, info.Mode())
}

// holds reports whether name is version v, which it was when it had the stamp
// known. It reads at most v's size, however large the file has become.
func (f *folder) holds(name string, info fs.FileInfo, v version, known stamp) (bool, error) {
	k := kindOf(info)
	if k != v.Kind || k == regular && (info.Size() != v.Size || (info.Mode()&0o100 != 0) != v.Exec) {
		return false, nil
	}
	if known != (stamp{}) && known == stampOf(info) {
		return true, nil
	}
	now, err := f.version(name, info)
	return err == nil && now == v, err
}
