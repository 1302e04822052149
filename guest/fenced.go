//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/guest/fence"
	"github.com/glovebox-mcp/glovebox/guest/files"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// fenced is the launcher's own side: the process that all user code descends from.
type fenced struct {
	env []string
}

func runLauncher() error {
	control, err := unixConn(0)
	if err != nil {
		return err
	}
	var f *fenced
	for {
		descriptors, err := receiveDescriptors(control)
		if err != nil {
			return nil
		}
		conn := os.NewFile(uintptr(descriptors[0]), "")
		if f != nil {
			go f.answer(conn, descriptors[1:])
			continue
		}
		var request wire.Request
		if err := wire.Receive(conn, wire.MaxMessage, &request, nil); err != nil {
			return err
		}
		facts, listener, err := fence.Raise(request.Setup)
		if err != nil {
			return wire.Send(conn, wire.Reply{Error: err.Error()})
		}
		if facts.Trace {
			_, _, err = control.WriteMsgUnix([]byte{0}, unix.UnixRights(listener), nil)
			unix.Close(listener)
		}
		if err = errors.Join(err, wire.Send(conn, wire.Reply{Facts: &facts}), conn.Close()); err != nil {
			return err
		}
		f = &fenced{env: request.Setup.Env}
		for _, entry := range f.env {
			if path, ok := strings.CutPrefix(entry, "PATH="); ok {
				_ = os.Setenv("PATH", path)
			}
		}
	}
}

var reserveOnce sync.Once

func (f *fenced) answer(conn *os.File, descriptors []int) {
	defer conn.Close()
	var request wire.Request
	var reply wire.Reply
	switch {
	case wire.Receive(conn, wire.MaxMessage, &request, nil) != nil:
	case request.Op == wire.OpSpawn:
		pid, err := f.spawn(request.Run, descriptors)
		reply.Count = int64(pid)
		if err != nil {
			reply.Error = err.Error()
		}
	default:
		reply = files.Serve(&request, conn)
	}
	closeAll(descriptors)
	_ = wire.Send(conn, reply)
	reserveOnce.Do(func() { reserveThreads(3) })
	// gVisor ignores CLONE_PARENT, so there the child is ours to reap and to report.
	if request.Op == wire.OpSpawn && reply.Error == "" {
		var status unix.WaitStatus
		_, err := unix.Wait4(int(reply.Count), &status, 0, nil)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Wait4(int(reply.Count), &status, 0, nil)
		}
		if err == nil {
			_ = wire.Send(conn, wire.Reply{Count: int64(status)})
		}
	}
}

func (f *fenced) spawn(run *wire.Run, descriptors []int) (int, error) {
	argv := run.Argv
	if run.Shell != "" {
		argv = []string{"bash", "-c", run.Shell}
		if !installed("bash") {
			argv[0] = "sh"
		}
	}
	program, err := exec.LookPath(argv[0])
	if err != nil {
		return 0, fmt.Errorf("%s is not installed in this sandbox; choose an image or a toolchain that has it", argv[0])
	}
	if info, err := os.Stat(run.Dir); err != nil || !info.IsDir() {
		return 0, fmt.Errorf("%s is not a folder in the sandbox", run.Dir)
	}
	attributes := &syscall.ProcAttr{
		Dir: run.Dir,
		Env: f.env,
		Sys: &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_PARENT},
	}
	for _, fd := range descriptors {
		attributes.Files = append(attributes.Files, uintptr(fd))
	}
	pid, err := syscall.ForkExec(program, argv, attributes)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return 0, errors.New("the sandbox is at its limit of processes; stop a job, or use reset_sandbox")
	case errors.Is(err, unix.E2BIG):
		return 0, errors.New("the command is longer than the kernel takes (128 KiB); write it to a file and run that")
	case err != nil:
		return 0, fmt.Errorf("starting %s: %w", argv[0], err)
	}
	return pid, nil
}
