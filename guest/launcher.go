//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// launcher is the guest's handle on its fenced child. User code can kill that child, so it is started anew
// whenever it is found dead.
type launcher struct {
	mu       sync.Mutex
	control  *net.UnixConn
	exited   <-chan struct{}
	pid      atomic.Int64
	tagging  sync.Mutex
	spawning atomic.Int32
	cpu      atomic.Int64 // of file operations and the children that it reaped, when last looked at
}

const launcherTimeout = 20 * time.Second

var errLauncherGone = errors.New("the sandbox's launcher was killed in the middle of this call; try it again")

func (g *guest) ensureLauncher() error {
	l := &g.launcher
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.control != nil {
		select {
		case <-l.exited:
			l.control.Close()
			l.control = nil
		default:
			return unix.Kill(int(l.pid.Load()), unix.SIGCONT)
		}
	}
	// User code must not reach a launcher that has yet to fence itself. Landlock sees to that, where there is one.
	if g.ready.Load() && g.facts.Landlock == 0 {
		g.killWhere(func(process) bool { return true })
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	pid, exited, err := g.children.adopt(func() (int, error) {
		defer unix.Close(pair[1])
		return syscall.ForkExec("/proc/self/exe", []string{"glovebox-guest", "launcher"}, &syscall.ProcAttr{
			Env: []string{"GOMAXPROCS=1"}, Files: []uintptr{uintptr(pair[1]), uintptr(pair[1]), uintptr(pair[1])},
			Sys: &syscall.SysProcAttr{Setsid: true},
		})
	})
	control, connErr := unixConn(pair[0])
	if err = errors.Join(err, connErr); err != nil {
		return fmt.Errorf("starting the launcher: %w", err)
	}
	l.pid.Store(int64(pid))
	dead := make(chan struct{})
	go func() {
		// Its id may pass to a user process, which must not be spared in its place.
		<-exited
		close(dead)
		l.pid.CompareAndSwap(int64(pid), 0)
	}()
	if err := g.greet(control); err != nil {
		control.Close()
		_ = unix.Kill(pid, unix.SIGKILL)
		return fmt.Errorf("fencing the launcher: %w", err)
	}
	l.control, l.exited = control, dead
	return nil
}

// greet has the launcher fence itself, and takes the descriptor on which its system calls are reported.
func (g *guest) greet(control *net.UnixConn) error {
	conn, err := callLauncher(control)
	if err != nil {
		return err
	}
	defer conn.Close()
	setup := wire.Setup{Env: g.setup.Env, Mounts: g.setup.Mounts, NoSetuid: g.setup.NoSetuid, Limits: g.setup.Limits,
		Guardian: g.setup.Guardian, Runtime: wire.Runtime{RlimitProcs: g.setup.Runtime.RlimitProcs, LastThread: g.lastThread}}
	reply, err := exchange(conn, wire.Request{Op: wire.OpSetup, Setup: &setup})
	if err != nil {
		return err
	}
	if !g.ready.Load() {
		g.facts.Landlock, g.facts.Trace = reply.Facts.Landlock, reply.Facts.Trace
	}
	if reply.Facts.Trace {
		listener, err := receiveDescriptors(control)
		if err != nil {
			return err
		}
		go g.trace(listener[0])
	}
	return nil
}

func (g *guest) dialLauncher(descriptors ...int) (*os.File, error) {
	if err := g.ensureLauncher(); err != nil {
		return nil, err
	}
	g.launcher.mu.Lock()
	control := g.launcher.control
	g.launcher.mu.Unlock()
	if control == nil {
		return nil, errLauncherGone
	}
	return callLauncher(control, descriptors...)
}

// callLauncher hands the launcher a connection for one request, along with descriptors.
func callLauncher(control *net.UnixConn, descriptors ...int) (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[1])
	_ = control.SetWriteDeadline(time.Now().Add(launcherTimeout))
	if _, _, err := control.WriteMsgUnix([]byte{0}, unix.UnixRights(append([]int{pair[1]}, descriptors...)...), nil); err != nil {
		unix.Close(pair[0])
		return nil, errLauncherGone
	}
	return os.NewFile(uintptr(pair[0]), ""), nil
}

func exchange(conn *os.File, request wire.Request) (wire.Reply, error) {
	var reply wire.Reply
	_ = conn.SetDeadline(time.Now().Add(launcherTimeout))
	if wire.Send(conn, request) != nil || wire.Receive(conn, wire.MaxData, &reply, nil) != nil {
		return reply, errLauncherGone
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// spawn starts a program behind the fence, as the guest's own child. It closes the descriptors.
func (g *guest) spawn(run wire.Run, descriptors ...int) (int, <-chan unix.WaitStatus, error) {
	defer closeAll(descriptors)
	// The child inherits the launcher's tag, which the filter lets only the guest set.
	g.launcher.tagging.Lock()
	defer g.launcher.tagging.Unlock()
	conn, err := g.dialLauncher(descriptors...)
	if err != nil {
		return 0, nil, err
	}
	if pid := int(g.launcher.pid.Load()); pid == 0 || setTag(pid, run.Tag) != nil {
		conn.Close()
		return 0, nil, errLauncherGone
	}
	g.launcher.spawning.Add(1)
	defer g.launcher.spawning.Add(-1)
	pid, exited, err := g.children.adopt(func() (int, error) {
		reply, err := exchange(conn, wire.Request{Op: wire.OpSpawn, Run: &run})
		return int(reply.Count), err
	})
	go func() {
		defer conn.Close()
		var reaped wire.Reply
		if err == nil && conn.SetDeadline(time.Time{}) == nil && wire.Receive(conn, wire.MaxData, &reaped, nil) == nil {
			g.children.exited(pid, unix.WaitStatus(reaped.Count))
		}
	}()
	return pid, exited, err
}

// relay passes a file operation to the launcher and its answer back. Only a broken stream is an error.
func (g *guest) relay(stream io.ReadWriter, request []byte, hasUpload bool) error {
	upload := io.Reader(&wire.DataReader{R: stream})
	conn, err := g.dialLauncher()
	if err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(30 * time.Minute))
		err = wire.WriteFrame(conn, wire.Message, request)
	}
	if hasUpload {
		if err == nil {
			_, err = io.CopyBuffer(wire.DataWriter{W: conn}, upload, make([]byte, wire.MaxData))
		}
		if _, cut := io.Copy(io.Discard, upload); cut != nil {
			return cut
		}
		if err == nil {
			err = wire.WriteFrame(conn, wire.End, nil)
		}
	}
	for err == nil {
		kind, payload, readErr := wire.ReadFrame(conn, wire.MaxMessage)
		if readErr != nil {
			break
		}
		if err := wire.WriteFrame(stream, kind, payload); err != nil || kind == wire.Message {
			return err
		}
	}
	if g.counters.memoryKill() {
		return wire.Send(stream, wire.Reply{Error: "the sandbox ran out of memory", Limit: "memory"})
	}
	return wire.Send(stream, wire.Reply{Error: errLauncherGone.Error()})
}

func unixConn(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

func receiveDescriptors(conn *net.UnixConn) ([]int, error) {
	const mostDescriptors = 8
	extra := make([]byte, unix.CmsgSpace(4*mostDescriptors))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), extra)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(extra[:size])
	if err != nil || len(messages) != 1 {
		return nil, errors.New("a message without descriptors")
	}
	return unix.ParseUnixRights(&messages[0])
}

func closeAll(descriptors []int) {
	for _, fd := range descriptors {
		unix.Close(fd)
	}
}
