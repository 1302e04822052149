//go:build linux

// Package rootfs builds a sandbox's file system, enters it and gives up every privilege.
package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	staging  = "/tmp" // the new root is built over this folder, in the sandbox's own mount namespace
	inert    = unix.MS_NOSUID | unix.MS_NODEV
	blankDir = staging + "/.glovebox/blank"
)

// Enter builds root and moves the whole process into it. A user other than 0 is the one to become.
func Enter(root *wire.Root, user int) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	// Sources are taken first, since some may lie under the staging folder.
	trees := make([]int, len(root.Binds))
	for i, bind := range root.Binds {
		var err error
		if trees[i], err = detach(bind); err != nil {
			return fmt.Errorf("mounting %s: %w", bind.Target, err)
		}
	}
	if err := skeleton(root, user); err != nil {
		return fmt.Errorf("building the root: %w", err)
	}
	for i, bind := range root.Binds {
		if err := attach(trees[i], bind); err != nil {
			return fmt.Errorf("mounting %s: %w", bind.Target, err)
		}
	}
	if err := pivot(); err != nil {
		return fmt.Errorf("entering the root: %w", err)
	}
	if err := errors.Join(unix.Sethostname([]byte("glovebox")), loopbackUp()); err != nil {
		return err
	}
	// The host counts these for all of a user's sandboxes together, so none may take them all.
	_ = os.WriteFile("/proc/sys/user/max_inotify_instances", []byte("16"), 0)
	_ = os.WriteFile("/proc/sys/user/max_inotify_watches", []byte("65536"), 0)
	return DropPrivileges(user)
}

func skeleton(root *wire.Root, user int) error {
	err := unix.Mount("tmpfs", staging, "tmpfs", inert, "mode=755,size=1m")
	do := func(next error) { err = errors.Join(err, next) }
	mount := func(kind, target string, flags uintptr, options string) {
		do(os.MkdirAll(staging+target, 0o755))
		do(unix.Mount(kind, staging+target, kind, flags, options))
	}
	owner := ""
	if user != 0 {
		owner = fmt.Sprintf(",uid=%d,gid=%d", user, user)
	}
	sized := fmt.Sprintf("size=%d,nr_inodes=%d%s", root.Disk, max(root.Disk>>12, 1024), owner)
	mount("tmpfs", wire.Workspace, inert, "mode=755,"+sized)
	mount("tmpfs", "/tmp", inert, "mode=1777,"+sized)
	mount("tmpfs", "/dev/shm", inert, "mode=1777,"+sized)
	mount("tmpfs", wire.Decoys, inert, "mode=755,size=64k"+owner)
	mount("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,max=256")
	mount("proc", "/proc", inert|unix.MS_NOEXEC, "")
	do(os.MkdirAll(blankDir, 0o755))
	do(os.Mkdir(blankDir+"/dir", 0o555))
	do(os.WriteFile(blankDir+"/file", nil, 0o444))
	for name, content := range root.Files {
		do(os.MkdirAll(path.Dir(staging+name), 0o755))
		do(os.WriteFile(staging+name, []byte(content), 0o444))
	}
	for name, target := range root.Links {
		do(os.MkdirAll(path.Dir(staging+name), 0o755))
		do(os.Symlink(target, staging+name))
	}
	return err
}

func pivot() error {
	err := unix.Chdir(staging)
	if err == nil {
		err = unix.PivotRoot(".", ".")
	}
	if err == nil {
		err = unix.Unmount(".", unix.MNT_DETACH)
	}
	if err != nil {
		return err
	}
	return errors.Join(
		unix.Chdir("/"),
		unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}),
	)
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}

// DropPrivileges becomes the user, unless that is 0, and gives up every capability.
func DropPrivileges(user int) error {
	if user != 0 {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(user), syscall.Setuid(user)); err != nil {
			return fmt.Errorf("becoming user %d: %w", user, err)
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var none [2]unix.CapUserData
	if _, _, errno := syscall.AllThreadsSyscall(
		unix.SYS_CAPSET,
		uintptr(unsafe.Pointer(&header)),
		uintptr(unsafe.Pointer(&none)),
		0,
	); errno != 0 {
		return fmt.Errorf("dropping capabilities: %w", errno)
	}
	return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
}
