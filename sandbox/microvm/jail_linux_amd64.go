package microvm

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/internal/idmap"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// jail is a VMM's confinement. The guest program, in another role, builds it and is its PID 1.
type jail struct {
	argv  []string
	shown []wire.Bind // besides the system's programs and libraries
	kvm   bool
	// dataDisk may be nil. It is passed open, so that no other process of the VMM's user gains access to it.
	dataDisk *os.File
}

func (j jail) root() wire.Root {
	root := wire.Root{Links: map[string]string{}, Disk: 64 << 10}
	for _, name := range []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"} {
		if target, err := os.Readlink(name); err == nil {
			root.Links[name] = target
		} else if _, err := os.Stat(name); err == nil {
			root.Binds = append(root.Binds, wire.Bind{Source: name, Target: name})
		}
	}
	devices := []string{"/dev/null", "/dev/urandom"}
	if j.kvm {
		devices = append(devices, kvmDevice)
	}
	for _, name := range devices {
		root.Binds = append(root.Binds, wire.Bind{Source: name, Target: name, Writable: true})
	}
	return root
}

func (j jail) isolation() *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	if idmap.Needed() {
		uid, gid = idmap.Nobody, idmap.Nobody
		var device unix.Stat_t
		if j.kvm && unix.Stat(kvmDevice, &device) == nil && device.Gid != 0 {
			gid = int(device.Gid)
		}
	}
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: sandboxUser, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: sandboxUser, HostID: gid, Size: 1}},
		// Root's groups must be dropped. An ordinary user's can't be, and one of them opens KVM.
		GidMappingsEnableSetgroups: idmap.Needed(),
		Credential:                 &syscall.Credential{Uid: sandboxUser, Gid: sandboxUser, NoSetGroups: !idmap.Needed()},
		AmbientCaps:                []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN},
		Setsid:                     true,
	}
}

// sealed holds content in memory that nobody can change.
func sealed(name string, content []byte) (*os.File, error) {
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate(name, flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) {
		fd, err = unix.MemfdCreate(name, flags)
	}
	if err != nil {
		return nil, fmt.Errorf("holding the %s in memory: %w", name, err)
	}
	file := os.NewFile(uintptr(fd), name)
	_, err = file.Write(content)
	_, sealErr := unix.FcntlInt(
		uintptr(fd),
		unix.F_ADD_SEALS,
		unix.F_SEAL_SEAL|unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK,
	)
	return file, errors.Join(err, sealErr)
}

func (j jail) start(guest, initramfs []byte) (_ *sandbox.Instance, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	stream := os.NewFile(uintptr(pair[0]), "stream")
	program, programErr := sealed("guest", guest)
	archive, archiveErr := sealed("initramfs", initramfs)
	// These become descriptor 3, wire.JailStreamFD, wire.JailInitramfsFD and wire.JailDataDiskFD.
	inherited := []*os.File{program, os.NewFile(uintptr(pair[1]), "stream"), archive, j.dataDisk}
	defer func() {
		for _, file := range inherited {
			file.Close()
		}
		if err != nil {
			stream.Close()
		}
	}()
	if err := errors.Join(programErr, archiveErr); err != nil {
		return nil, err
	}
	plan := wire.Jail{Root: j.root(), Argv: j.argv}
	if j.dataDisk != nil {
		info, err := j.dataDisk.Stat()
		if err != nil {
			return nil, err
		}
		plan.DataDiskSize = info.Size()
	}
	for _, bind := range j.shown {
		// A jail that root starts is another user's, who could not reach the home by path.
		if idmap.Needed() {
			tree, err := idmap.Tree(bind.Source)
			if err != nil {
				return nil, err
			}
			bind.FD, inherited = 3+len(inherited), append(inherited, tree)
		}
		plan.Root.Binds = append(plan.Root.Binds, bind)
	}
	encoded, _ := json.Marshal(plan)
	console := &sandbox.LastWords{}
	process := &exec.Cmd{
		Path:        "/proc/self/fd/3",
		Args:        []string{"glovebox-guest", "jail", string(encoded)},
		Dir:         "/",
		Env:         []string{"GOMAXPROCS=1"},
		Stdout:      console,
		Stderr:      console,
		ExtraFiles:  inherited,
		SysProcAttr: j.isolation(),
	}
	// Nothing is written to this pipe. It stays open until Wait, or until the server dies.
	if _, err := process.StdinPipe(); err != nil {
		return nil, err
	}
	if err := process.Start(); err != nil {
		return nil, err
	}
	reap := sync.OnceFunc(func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	})
	return &sandbox.Instance{Stream: stream, Files: sandbox.InImage, Destroy: reap, Cause: func() (string, string) {
		reap()
		reason := console.After("its virtual machine stopped")
		if strings.Contains(reason, wire.MachineOutOfMemory) {
			return wire.MachineOutOfMemory, "memory"
		}
		return reason, ""
	}}, nil
}
