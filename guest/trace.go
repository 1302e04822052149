//go:build linux

package guest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"path"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/guest/fence"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// notification and response are the kernel's seccomp_notif and seccomp_notif_resp.
type notification struct {
	id           uint64
	pid, flags   uint32
	number       int32
	architecture uint32
	pointer      uint64
	arguments    [6]uint64
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) bool {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	return errno == 0
}

// trace records the system calls that the filter holds, and lets each go on. It grants nothing: a program
// can change an argument after it is read, so this is a record and never a barrier.
func (g *guest) trace(listener int) {
	defer unix.Close(listener)
	_ = unix.IoctlSetInt(listener, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP)
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil || ready[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var held notification
		if ready[0].Revents&unix.POLLIN == 0 || !ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&held)) {
			continue
		}
		g.inspect(&held)
		ioctl(
			listener,
			unix.SECCOMP_IOCTL_NOTIF_SEND,
			unsafe.Pointer(&response{id: held.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}),
		)
	}
}

func (g *guest) inspect(held *notification) {
	pid, tag := int(held.pid), tagOf(int(held.pid))
	switch call := fence.Name(int(held.number)); call {
	case "connect":
		address, ok := parseAddress(peek(pid, held.arguments[1], 28))
		if !ok || address.Addr().IsLoopback() {
			return
		}
		g.note(tag, address.String(), func(e *effects) *[]string { return &e.connections })
		if g.setup.Guardian.KillOnSSH && address.Port() == 22 {
			g.trip(tag, "ssh", "a connection to "+address.String())
		}
	case "execve", "execveat":
		name, readable := pathArgument(pid, held, call == "execveat")
		// The launcher's children can't be read until they have started, and a search of PATH tries names that don't exist.
		if !readable && g.launcher.spawning.Load() > 0 || readable && unix.Access(name, unix.F_OK) != nil {
			return
		}
		g.noteProgram(tag, name)
		if g.setup.Guardian.KillOnSSH && path.Base(name) == "ssh" {
			g.trip(tag, "ssh", "the program "+name)
		}
	default:
		if name, readable := pathArgument(pid, held, call == "openat"); readable && unix.Access(name, unix.F_OK) == nil {
			g.note(tag, name, func(e *effects) *[]string { return &e.opened })
		}
	}
}

func peek(pid int, address uint64, size int) []byte {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/mem", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	buffer := make([]byte, size)
	read, _ := unix.Pread(fd, buffer, int64(address))
	return buffer[:max(read, 0)]
}

func pathArgument(pid int, held *notification, atDirectory bool) (name string, readable bool) {
	base, address := "cwd", held.arguments[0]
	if atDirectory {
		address = held.arguments[1]
		if int32(held.arguments[0]) != unix.AT_FDCWD {
			base = "fd/" + strconv.Itoa(int(int32(held.arguments[0])))
		}
	}
	raw := peek(pid, address, 1024)
	if len(raw) == 0 {
		return "(a program that hid its name)", false
	}
	raw, _, _ = bytes.Cut(raw, []byte{0})
	if name = string(raw); !path.IsAbs(name) {
		dir, _ := os.Readlink("/proc/" + strconv.Itoa(pid) + "/" + base)
		name = path.Join(dir, name)
	}
	return name, true
}

func parseAddress(raw []byte) (netip.AddrPort, bool) {
	if len(raw) < 8 {
		return netip.AddrPort{}, false
	}
	port := binary.BigEndian.Uint16(raw[2:])
	switch family := binary.NativeEndian.Uint16(raw); {
	case family == unix.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(raw[4:8])), port), true
	case family == unix.AF_INET6 && len(raw) >= 24:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(raw[8:24])).Unmap(), port), true
	}
	return netip.AddrPort{}, false
}

// trip kills everything and tells the host why. The tag is 0 when the process is not known.
func (g *guest) trip(tag uint64, tripwire, detail string) {
	event := wire.Event{Job: g.accounts.jobID(tag), Tripwire: tripwire, Detail: detail}
	g.killEverything(wire.StopGuardian, detail)
	go func() {
		if stream, err := g.announce(event); err == nil {
			stream.Close()
		}
	}()
}
