//go:build linux

package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/guest/rootfs"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const machineCgroup = "/cgroup/sandbox"

// bootMachine is the init of a microVM. It starts the guest in a PID namespace, where no kernel thread shows.
func bootMachine([]string) error {
	if _, err := os.Stat(wire.MachineFile); err != nil || os.Getpid() != 1 {
		return errors.New("this role is for the init of a microVM")
	}
	for _, mount := range [][2]string{{"devtmpfs", "/dev"}, {"cgroup2", "/cgroup"}} {
		if err := errors.Join(
			os.MkdirAll(mount[1], 0o755),
			unix.Mount(mount[0], mount[1], mount[0], unix.MS_NOSUID, ""),
		); err != nil {
			return fmt.Errorf("the kernel needs %s: %w", mount[0], err)
		}
	}
	if err := loadModules(); err != nil {
		return err
	}
	child := &exec.Cmd{
		Path:        "/init",
		Args:        []string{"glovebox-guest", "machine-guest"},
		Stderr:      os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID},
	}
	err := child.Run()
	// Nothing but the kernel's memory killer can send it this.
	if exit, ended := errors.AsType[*exec.ExitError](err); ended && exit.Sys().(syscall.WaitStatus).Signal() == unix.SIGKILL {
		return errors.New(wire.MachineOutOfMemory)
	}
	return err
}

// serveMachine starts as root in the initramfs, and serves as an ordinary user.
func serveMachine([]string) error {
	var machine wire.Machine
	encoded, err := os.ReadFile(wire.MachineFile)
	if err != nil || json.Unmarshal(encoded, &machine) != nil {
		return errors.New("this role is for the guest of a microVM")
	}
	port, err := openPort()
	if err != nil {
		return err
	}
	disks, err := awaitDisks(machine.OnDisk)
	if err != nil {
		return err
	}
	if err := enterCgroup(&machine); err != nil {
		return fmt.Errorf("setting the limits: %w", err)
	}
	if err := rootfs.EnterDisk(disks, machineCgroup, &machine); err != nil {
		return err
	}
	g, err := becomeInit()
	if err != nil {
		return err
	}
	return g.serve(pollable(port))
}

func loadModules() error {
	names, _ := filepath.Glob(wire.MachineModules + "/*")
	for _, name := range names {
		module, err := os.ReadFile(name)
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("loading %s, which must be built for this very kernel: %w", filepath.Base(name), err)
		}
	}
	return os.RemoveAll(wire.MachineModules)
}

// await polls, since drivers find their devices in the background.
func await(what string, ready func() bool) error {
	for deadline := time.Now().Add(time.Minute); !ready(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New(what + " did not appear; the kernel needs virtio_mmio, virtio_blk and virtio_console")
		}
	}
	return nil
}

func awaitDevice(pattern string) (name string, err error) {
	err = await(pattern, func() bool {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			name = found[0]
		}
		return name != ""
	})
	return name, err
}

// awaitDisks tells the disks apart by which is read-only, since their names depend on the order of probing.
func awaitDisks(withData bool) (disks rootfs.Disks, err error) {
	err = await("a disk", func() bool {
		names, _ := filepath.Glob("/dev/vd?")
		for _, name := range names {
			readOnly, err := isReadOnly(name)
			switch {
			case err != nil: // its driver is not ready yet
			case readOnly:
				disks.Root = name
			default:
				disks.Data = name
			}
		}
		return disks.Root != "" && (disks.Data != "" || !withData)
	})
	return disks, err
}

func isReadOnly(device string) (bool, error) {
	fd, err := unix.Open(device, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, err
	}
	defer unix.Close(fd)
	flag, err := unix.IoctlGetUint32(fd, unix.BLKROGET)
	return flag != 0, err
}

// openPort opens the stream to the host. Until the host's end is announced, a read would look like its end.
func openPort() (int, error) {
	name, err := awaitDevice("/dev/vport*p1")
	if err != nil {
		return 0, err
	}
	port := -1
	err = await("the host's end of "+name, func() bool {
		if port < 0 {
			port, _ = unix.Open(name, unix.O_RDWR|unix.O_CLOEXEC, 0)
		}
		state := []unix.PollFd{{Fd: int32(port), Events: unix.POLLOUT}}
		_, _ = unix.Poll(state, 0)
		return state[0].Revents == unix.POLLOUT
	})
	return port, err
}

func enterCgroup(machine *wire.Machine) error {
	const period, leastQuota = 100000, 1000
	err := os.Mkdir(machineCgroup, 0o755)
	for _, setting := range [][2]string{
		{"../cgroup.subtree_control", "+memory +pids +cpu"},
		{"memory.max", strconv.FormatInt(machine.Memory, 10)},
		{"pids.max", strconv.FormatInt(machine.Processes+wire.OwnTasks, 10)},
		{"cpu.max", fmt.Sprint(max(int64(machine.CPUs*period), leastQuota), period)},
		{"cgroup.procs", "1"},
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(machineCgroup, setting[0]), []byte(setting[1]), 0))
	}
	return err
}
