//go:build linux

package guest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// In a pod, the stream is that of an exec request. It runs the attach role, which hands its stdin and stdout
// to PID 1 through this socket, and stays until PID 1 is done with them.
var door = &net.UnixAddr{Net: "unix", Name: "@glovebox"}

// firstStreamPatience is how long a new pod waits for the server that made it.
const firstStreamPatience = 2 * time.Minute

func attach() error {
	conn, err := net.DialUnix("unix", nil, door)
	for tries := 0; err != nil && tries < 500; tries++ {
		time.Sleep(20 * time.Millisecond)
		conn, err = net.DialUnix("unix", nil, door)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	if _, _, err := conn.WriteMsgUnix([]byte{0}, unix.UnixRights(0, 1), nil); err != nil {
		return err
	}
	if replaced, _ := conn.Read(make([]byte, 1)); replaced > 0 {
		os.Exit(wire.ExitReplaced)
	}
	return nil
}

// visitor is one server's stream.
type visitor struct {
	io.ReadWriteCloser
	attach *net.UnixConn
	onRead func()
}

func (v *visitor) Read(p []byte) (int, error) {
	size, err := v.ReadWriteCloser.Read(p)
	if size > 0 {
		v.onRead()
	}
	return size, err
}

// linger is PID 1 of a pod. A sandbox that has been used waits, frozen, for a new stream when it has lost one.
func linger(duration string) error {
	longestWait, err := time.ParseDuration(duration)
	if err != nil {
		return err
	}
	g, err := becomeInit()
	if err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", door)
	if err != nil {
		return err
	}
	// The first line of each stream is the image's environment, which the server has no other way to learn.
	greeting, _ := json.Marshal(os.Environ())
	var used atomic.Bool
	var current *visitor
	arrivals, departures := make(chan *visitor), make(chan *visitor)
	go admit(listener, arrivals)
	giveUp, rounds := time.After(firstStreamPatience), time.Tick(330*time.Millisecond)
	for {
		select {
		case v := <-arrivals:
			if current != nil {
				_, _ = current.attach.Write([]byte{0})
				current.Close()
			}
			current, giveUp = v, nil
			v.onRead = func() { used.Store(g.ready.Load()) }
			go func() {
				if _, err := v.Write(append(greeting[:len(greeting):len(greeting)], '\n')); err == nil {
					_ = g.serve(v)
				}
				departures <- v
			}()
		case v := <-departures:
			v.Close()
			v.attach.Close()
			if v != current {
				continue
			}
			if !used.Load() {
				return nil
			}
			// No server watches its token or budget now.
			g.freeze()
			current, giveUp = nil, time.After(longestWait)
		case <-rounds:
			g.wakeOutsiders()
		case <-giveUp:
			return nil
		}
	}
}

func admit(listener *net.UnixListener, arrivals chan<- *visitor) {
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		if !startedOutside(peerOf(conn)) {
			conn.Close()
			continue
		}
		go func() {
			descriptors, err := receiveDescriptors(conn)
			defer closeAll(descriptors)
			if err != nil || len(descriptors) != 2 {
				conn.Close()
				return
			}
			arrivals <- &visitor{ReadWriteCloser: streamOf(descriptors[0], descriptors[1]), attach: conn}
		}()
	}
}

func peerOf(conn *net.UnixConn) (pid int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// startedOutside reports whether a process's parent is outside the PID namespace. That of user code never is,
// since its orphans fall to PID 1.
func startedOutside(pid int) bool {
	var buffer [1024]byte
	stat := readSmall("/proc/"+strconv.Itoa(pid)+"/stat", buffer[:])
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	// A process that is being reaped shows no parent either, and no threads.
	const parent, threads = 1, 17
	return pid > 1 && len(fields) > threads && string(fields[parent]) == "0" && string(fields[threads]) != "0" &&
		!errors.Is(unix.Kill(pid, 0), unix.ESRCH)
}

// wakeOutsiders lets the attach role get on in a frozen sandbox, where every process is stopped again and again.
func (g *guest) wakeOutsiders() {
	g.procs.mu.Lock()
	defer g.procs.mu.Unlock()
	if g.procs.frozen == nil {
		return
	}
	for _, pid := range numberedEntries("/proc") {
		if startedOutside(pid) {
			_ = unix.Kill(pid, unix.SIGCONT)
		}
	}
}
