//go:build linux

package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	// diskRoot is where a microVM's root is put together. The rest of the initramfs stays behind.
	diskRoot = "/root-disk"
	// dataRoot is the top of the data disk. The sandbox sees only folders beneath it, and so no lost+found.
	dataRoot = "/data-disk"
)

// assembly gathers the errors of many steps.
type assembly struct {
	machine *wire.Machine
	err     error
}

func (a *assembly) do(err error) { a.err = errors.Join(a.err, err) }

func (a *assembly) mount(source, target, kind string, flags uintptr, options string) {
	if _, err := os.Lstat(target); err != nil {
		a.do(os.MkdirAll(target, 0o755))
	}
	if err := unix.Mount(source, target, kind, flags, options); err != nil {
		a.do(fmt.Errorf("mounting %s: %w", target, err))
	}
}

func (a *assembly) bind(source, target string, flags uintptr) {
	a.mount(source, diskRoot+target, "", unix.MS_BIND, "")
	a.mount("", diskRoot+target, "", unix.MS_BIND|unix.MS_REMOUNT|flags, "")
}

// inMemory mounts a file system of the sandbox's user at target.
func (a *assembly) inMemory(target string, mode uint32) {
	size, user := a.machine.InMemory, a.machine.User
	options := fmt.Sprintf("mode=%o,size=%d,nr_inodes=%d,uid=%d,gid=%d", mode, size, max(size>>12, 1024), user, user)
	a.mount("tmpfs", target, "tmpfs", inert, options)
}

// writable mounts an empty folder of the sandbox's user at target: one on the data disk, if there is such a disk.
func (a *assembly) writable(target string, mode uint32) {
	if !a.machine.OnDisk {
		a.inMemory(target, mode)
		return
	}
	folder, err := os.MkdirTemp(dataRoot, path.Base(target)+"-")
	if err != nil {
		a.do(err)
		return
	}
	a.do(unix.Chown(folder, a.machine.User, a.machine.User))
	a.do(unix.Chmod(folder, mode))
	// It inherits the flags of the disk's mount.
	a.mount(folder, target, "", unix.MS_BIND, "")
}

// Disks are a microVM's block devices. Data is for a machine that is OnDisk.
type Disks struct{ Root, Data string }

// EnterDisk makes a microVM's read-only disk the root of the whole process, and gives up every privilege.
func EnterDisk(disks Disks, cgroup string, machine *wire.Machine) error {
	a := assembly{machine: machine}
	a.mount(disks.Root, diskRoot, "squashfs", inert|unix.MS_RDONLY, "")
	if machine.OnDisk {
		// The host's file stays sparse: freed blocks are given back, and unused inode tables are never written.
		a.mount(disks.Data, dataRoot, "ext4", inert, "discard,noinit_itable")
	}
	if a.err != nil {
		return a.err
	}
	owner := fmt.Sprintf(",uid=%d,gid=%d", machine.User, machine.User)
	a.devices()
	a.writable(diskRoot+wire.Workspace, 0o755)
	a.writable(diskRoot+"/tmp", 0o1777)
	// As a mount point, the home can't be renamed or replaced with a link.
	a.writable(diskRoot+wire.Home, 0o700)
	a.inMemory(diskRoot+"/dev/shm", 0o1777)
	a.mount("tmpfs", diskRoot+wire.Decoys, "tmpfs", inert, "mode=755,size=64k"+owner)
	a.mount("tmpfs", diskRoot+wire.Inbox, "tmpfs", inert, "mode=755,size=64k")
	a.mount("proc", diskRoot+"/proc", "proc", inert|unix.MS_NOEXEC, "")
	a.bind(diskRoot+"/tmp", "/var/tmp", inert)
	a.bind(cgroup, "/sys/fs/cgroup", inert|unix.MS_RDONLY)
	for name, content := range machine.Files {
		own := "/file-" + path.Base(name)
		a.do(os.WriteFile(own, []byte(content), 0o444))
		a.bind(own, name, inert|unix.MS_RDONLY)
	}
	for _, mount := range machine.Mounts {
		a.copied(mount)
	}
	if a.err != nil {
		return a.err
	}
	// An initramfs can't be pivoted away from. Without privilege there is no way out of a chroot.
	if err := errors.Join(
		unix.Chroot(diskRoot),
		unix.Chdir("/"),
		unix.Sethostname([]byte("glovebox")),
		loopbackUp(),
	); err != nil {
		return err
	}
	return DropPrivileges(machine.User)
}

// copied makes a mount's folder. Its writable side is reached through a descriptor of the guest's, which no
// other process can follow: Landlock alone would let code chmod or truncate the files of an ro mount there.
func (a *assembly) copied(mount wire.Bind) {
	name := path.Base(mount.Target)
	folder, flags := "/mounts/"+name, uintptr(inert)
	if !mount.Writable {
		flags |= unix.MS_RDONLY
	}
	a.writable(folder, 0o755)
	a.bind(folder, mount.Target, flags)
	held, err := unix.Open(folder, unix.O_PATH|unix.O_CLOEXEC, 0)
	a.do(err)
	a.do(os.Symlink(fmt.Sprintf("/proc/1/fd/%d", held), path.Join(diskRoot, wire.Inbox, name)))
}

// devices makes a /dev that lacks the disk, the console and the port.
func (a *assembly) devices() {
	const dev = diskRoot + "/dev/"
	a.mount("tmpfs", dev, "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=755,size=64k")
	for name, number := range map[string][2]uint32{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}} {
		a.do(unix.Mknod(dev+name, unix.S_IFCHR, int(unix.Mkdev(number[0], number[1]))))
		a.do(os.Chmod(dev+name, 0o666))
	}
	for name, target := range map[string]string{"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"} {
		a.do(os.Symlink(target, dev+name))
	}
	a.mount("devpts", dev+"pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,max=256")
}
