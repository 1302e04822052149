// Package idmap lets a server that runs as root give a folder to a sandbox that does not: a mapped mount
// shows the folder's owner as the sandbox's user, and stores what that user makes as the owner's.
package idmap

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Needed reports whether sandboxes run as Nobody and not as the server's user.
func Needed() bool { return os.Geteuid() == 0 }

// CanGive reports whether this process can give a file to Nobody. The root of a user namespace may have no such user.
var CanGive = sync.OnceValue(func() bool {
	ranges, _ := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(ranges)) {
		var first, outside, count int64
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil && first <= Nobody && Nobody < first+count {
			return Needed()
		}
	}
	return false
})

// Tree gives a detached copy of the mount at source, unmapped.
func Tree(source string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return os.NewFile(uintptr(fd), source), nil
}

// Mapped gives a detached mount of source that Nobody owns. A folder that needs no mapping to be used as
// asked is given as it is where the file system can't be mapped.
func Mapped(source string, writable bool) (*os.File, error) {
	tree, err := Tree(source)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	var namespace *os.File
	if err = unix.Fstat(int(tree.Fd()), &stat); err == nil {
		namespace, err = namespaceFor(stat.Uid, stat.Gid)
	}
	if err == nil {
		err = unix.MountSetattr(int(tree.Fd()), "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE,
			&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd()), Propagation: unix.MS_PRIVATE})
	}
	if err == nil || stat.Uid == Nobody || !writable && stat.Mode&0o005 == 0o005 {
		return tree, nil
	}
	tree.Close()
	return nil, fmt.Errorf("sandboxes never run as root, and %s can't be mapped to their user (%w); "+
		"run Glovebox as the folder's owner, or give the folder to user %d", source, err, Nobody)
}

// Stage attaches a mapped mount of source at an empty folder, for a daemon to bind from.
func Stage(source, at string, writable bool) error {
	tree, err := Mapped(source, writable)
	if err != nil {
		return err
	}
	defer tree.Close()
	return unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, at, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// Unstage detaches what Stage attached, if anything.
func Unstage(at string) { _ = unix.Unmount(at, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) }

// mapping shows the owner as Nobody. Root needs a place in it too, as gVisor makes each file as root and then
// gives it away.
func mapping(owner uint32) []syscall.SysProcIDMap {
	spare := Nobody
	if owner == Nobody {
		spare = 0
	}
	return []syscall.SysProcIDMap{{ContainerID: int(owner), HostID: Nobody, Size: 1}, {ContainerID: spare, HostID: 0, Size: 1}}
}

var namespaces sync.Map

// namespaceFor gives a user namespace that holds only the mapping. It takes a process to make one: that
// process is stopped before its first instruction, and killed.
func namespaceFor(uid, gid uint32) (*os.File, error) {
	key := [2]uint32{uid, gid}
	if known, ok := namespaces.Load(key); ok {
		return known.(*os.File), nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	holder, err := os.StartProcess("/proc/self/exe", []string{"glovebox", "version"}, &os.ProcAttr{Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER, Ptrace: true, Pdeathsig: unix.SIGKILL,
		UidMappings: mapping(uid),
		GidMappings: mapping(gid),
	}})
	if err != nil {
		return nil, err
	}
	namespace, err := os.Open("/proc/" + strconv.Itoa(holder.Pid) + "/ns/user")
	_ = holder.Kill()
	for {
		state, waitErr := holder.Wait()
		if waitErr != nil || !state.Sys().(syscall.WaitStatus).Stopped() {
			err = errors.Join(err, waitErr)
			break
		}
	}
	if err != nil {
		return nil, err
	}
	namespaces.Store(key, namespace)
	return namespace, nil
}
