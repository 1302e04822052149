//go:build linux

package fence

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// test looks at the low 32 bits of an argument, which is all that the kernel reads of an int. With high set
// it looks at the other half.
type test struct {
	argument int
	jump     uint16
	value    uint32
	not      bool
	high     bool
}

func equals(argument int, value uint32) test {
	return test{argument: argument, jump: unix.BPF_JEQ, value: value}
}

func differs(argument int, value uint32) test {
	return test{argument: argument, jump: unix.BPF_JEQ, value: value, not: true}
}

func hasAny(argument int, bits uint32) test {
	return test{argument: argument, jump: unix.BPF_JSET, value: bits}
}

// rule gives a call an answer when all its tests hold. The first rule that matches decides.
type rule struct {
	call   string
	answer uint32
	tests  []test
}

func fail(errno unix.Errno, call string, tests ...test) rule {
	return rule{call, unix.SECCOMP_RET_ERRNO | uint32(errno), tests}
}

func rules(setup *wire.Setup, trace bool) []rule {
	const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWUSER | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	const socketRaw = 2 // the bit that SOCK_RAW and SOCK_PACKET share with SOCK_DGRAM
	list := []rule{
		fail(unix.EPERM, "clone", hasAny(0, namespaces)),
		fail(unix.EPERM, "ioctl", equals(1, unix.TIOCSTI)),
		fail(unix.EPERM, "ioctl", equals(1, unix.TIOCLINUX)),
		fail(
			unix.EAFNOSUPPORT,
			"socket",
			differs(0, unix.AF_UNIX),
			differs(0, unix.AF_INET),
			differs(0, unix.AF_INET6),
			differs(0, unix.AF_NETLINK),
		),
		fail(unix.EAFNOSUPPORT, "socketpair", differs(0, unix.AF_UNIX)),
		fail(unix.EPROTONOSUPPORT, "socket", equals(0, unix.AF_NETLINK), differs(2, unix.NETLINK_ROUTE)),
		fail(unix.EPERM, "socket", differs(0, unix.AF_NETLINK), hasAny(1, socketRaw), hasAny(1, 1|8)),
		fail(unix.EPERM, "personality", differs(0, 0), differs(0, 0xffffffff)),
		// Another process's limits can be read but not set: it may be the guest.
		fail(unix.EPERM, "prlimit64", differs(0, 0), differs(2, 0)),
		fail(unix.EPERM, "prlimit64", differs(0, 0), test{argument: 2, jump: unix.BPF_JEQ, not: true, high: true}),
		// This limit is the tag that ties a process to its job.
		fail(unix.EPERM, "setrlimit", equals(0, unix.RLIMIT_RSS)),
		fail(unix.EPERM, "prlimit64", equals(1, unix.RLIMIT_RSS), differs(2, 0)),
		fail(unix.EPERM, "prlimit64", equals(1, unix.RLIMIT_RSS), test{argument: 2, jump: unix.BPF_JEQ, not: true, high: true}),
		// A whole user's priority is the guest's too.
		fail(unix.EPERM, "setpriority", equals(0, unix.PRIO_USER)),
		fail(unix.EPERM, "ioprio_set", equals(0, 3)),
	}
	// gVisor does not shield PID 1 from signals, and no kernel shields it from being starved of the CPU.
	isGuest := func(argument int) []test {
		return []test{
			differs(argument, 0),
			{argument: argument, jump: unix.BPF_JGT, value: uint32(setup.Runtime.LastThread), not: true},
		}
	}
	for _, call := range strings.Fields("kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_open sched_setscheduler sched_setattr sched_setparam sched_setaffinity") {
		list = append(list, fail(unix.EPERM, call, isGuest(0)...))
	}
	list = append(list, fail(unix.EPERM, "setpriority", isGuest(1)...), fail(unix.EPERM, "ioprio_set", isGuest(1)...))
	if setup.NoSetuid {
		const setID, creating = unix.S_ISUID | unix.S_ISGID, unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY
		for call, mode := range map[string]int{"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2, "creat": 1, "mknod": 1, "mknodat": 2} {
			list = append(list, fail(unix.EPERM, call, hasAny(mode, setID)))
		}
		list = append(list, fail(unix.EPERM, "open", hasAny(1, creating), hasAny(2, setID)),
			fail(unix.EPERM, "openat", hasAny(2, creating), hasAny(3, setID)))
	}
	if trace {
		traced := "execve execveat connect"
		if setup.Guardian.Trace == "full" {
			traced += " open openat"
		}
		for _, call := range strings.Fields(traced) {
			list = append(list, rule{call: call, answer: unix.SECCOMP_RET_USER_NOTIF})
		}
	}
	return list
}

var architecture, architectureErr = arch.GetInfo("")

// Name gives a system call's name.
func Name(number int) string { return architecture.SyscallNumbers[number] }

// assemble writes the filter. The library that names the calls has an assembler too, but it does not load the
// call's number again after testing an argument, and it compares all 64 bits.
func assemble(list []rule) []unix.SockFilter {
	const numberAt, architectureAt, argumentsAt = 0, 4, 16
	const noSuchCall = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
	load := func(offset int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(offset)}
	}
	jump := func(kind uint16, value uint32, ifTrue, ifFalse int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | kind, K: value, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
	}
	answer := func(value uint32) unix.SockFilter { return unix.SockFilter{Code: unix.BPF_RET, K: value} }

	program := []unix.SockFilter{
		load(architectureAt),
		jump(unix.BPF_JEQ, uint32(architecture.ID), 1, 0),
		answer(noSuchCall),
		load(numberAt),
	}
	for _, r := range list {
		number, exists := architecture.SyscallNames[r.call]
		if !exists {
			continue
		}
		program = append(program, jump(unix.BPF_JEQ, uint32(number), 0, 2*len(r.tests)+2))
		for i, t := range r.tests {
			offset, toNextRule := argumentsAt+8*t.argument, 2*(len(r.tests)-i)-1
			if t.high {
				offset += 4
			}
			if t.not {
				program = append(program, load(offset), jump(t.jump, t.value, toNextRule, 0))
			} else {
				program = append(program, load(offset), jump(t.jump, t.value, 0, toNextRule))
			}
		}
		program = append(program, answer(r.answer), load(numberAt))
	}
	// Runs of consecutive numbers keep the program short. Calls of the x32 ABI lie above them all.
	for _, group := range []struct {
		names  string
		answer uint32
	}{{allowed, unix.SECCOMP_RET_ALLOW}, {refused, unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)}} {
		for _, span := range spans(group.names) {
			program = append(program, jump(unix.BPF_JGE, span[0], 0, 2), jump(unix.BPF_JGT, span[1], 1, 0), answer(group.answer))
		}
	}
	return append(program, answer(noSuchCall))
}

func spans(names string) [][2]uint32 {
	var numbers []uint32
	for name := range strings.FieldsSeq(names) {
		if number, exists := architecture.SyscallNames[name]; exists {
			numbers = append(numbers, uint32(number))
		}
	}
	slices.Sort(numbers)
	var found [][2]uint32
	for _, number := range numbers {
		if last := len(found) - 1; last >= 0 && found[last][1]+1 >= number {
			found[last][1] = number
		} else {
			found = append(found, [2]uint32{number, number})
		}
	}
	return found
}

// filterCalls installs the filter, with tracing if that is wanted and the kernel has it.
func filterCalls(setup *wire.Setup) (listener int, traced bool, err error) {
	if architectureErr != nil {
		return 0, false, architectureErr
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, false, err
	}
	const everyThread = unix.SECCOMP_FILTER_FLAG_TSYNC
	const listening = everyThread | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH | unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	attempts := []uintptr{listening | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, listening, everyThread}
	if setup.Guardian.Trace == "off" {
		attempts = attempts[2:]
	}
	for _, flags := range attempts {
		traced = flags != everyThread
		program := assemble(rules(setup, traced))
		header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
		result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
		if errno == 0 && (traced || result == 0) {
			return int(result), traced, nil
		}
		err = fmt.Errorf("installing the seccomp filter: %w", errno)
	}
	return 0, false, err
}
