//go:build linux

// Package guest is PID 1 of a sandbox.
//
// The guest holds the stream to the host, the jobs and the guardian, and never runs user code or opens a path
// that user code chose. Its one child, the launcher, fences itself with seccomp and Landlock, starts every
// program and does every file operation. When the stream ends the guest exits, and the kernel ends the rest.
package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Main runs the role that args name.
func Main(args []string) error {
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(50)
	if len(args) == 0 {
		return errors.New("this program is started by Glovebox, inside a sandbox")
	}
	switch role, rest := args[0], args[1:]; {
	case role == "serve":
		return serveStdio()
	case role == "launcher":
		return runLauncher()

	// In a Kubernetes pod.
	case role == "install" && len(rest) == 1:
		return install(rest[0])
	case role == "canary" && len(rest) == 1:
		return canary(rest[0])
	case role == "linger" && len(rest) == 1:
		return linger(rest[0])
	case role == "attach":
		return attach()

	// Around and in a microVM.
	case role == "jail":
		return runJail(rest)
	case role == "machine":
		return bootMachine(rest)
	case role == "machine-guest":
		return serveMachine(rest)
	}
	return fmt.Errorf("unknown role %q", args)
}

func serveStdio() error {
	g, err := becomeInit()
	if err != nil {
		return err
	}
	return g.serve(streamOf(0, 1))
}

func becomeInit() (*guest, error) {
	// The guest signals every process that it can see, which is safe only in a PID namespace of its own.
	if os.Getpid() != 1 {
		return nil, errors.New("the guest must be PID 1 of its own namespace")
	}
	for _, inherited := range numberedEntries("/proc/self/fd") {
		unix.CloseOnExec(inherited)
	}
	dropSignalHandlers()
	return newGuest(), nil
}

// dropSignalHandlers makes the guest deaf: the kernel discards a signal sent to PID 1 from inside its
// namespace unless it has a handler. SIGURG stays, as the runtime preempts with it.
func dropSignalHandlers() {
	var byDefault [4]uint64
	for signal := uintptr(1); signal <= 64; signal++ {
		const allThreadsCall = 33 // the runtime's own, for AllThreadsSyscall
		if signal != uintptr(unix.SIGURG) && signal != allThreadsCall {
			_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
		}
	}
}

// reserveThreads starts idle threads now, since a fork bomb leaves the runtime no room to start one later.
func reserveThreads(count int) {
	var started, finished sync.WaitGroup
	started.Add(count)
	for range count {
		finished.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			started.Done()
			started.Wait()
		})
	}
	finished.Wait()
}

// pollable wraps a descriptor so that waiting on it takes no thread.
func pollable(fd int) *os.File {
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), "")
}

func streamOf(in, out int) io.ReadWriteCloser {
	// The runtime may have put the standard descriptors in its poller already, and each can be there only once.
	in, _ = unix.FcntlInt(uintptr(in), unix.F_DUPFD_CLOEXEC, 3)
	out, _ = unix.FcntlInt(uintptr(out), unix.F_DUPFD_CLOEXEC, 3)
	reader, writer := pollable(in), pollable(out)
	return wire.Pipe{Reader: reader, Writer: writer, OnClose: func() error {
		return errors.Join(reader.Close(), writer.Close())
	}}
}
