//go:build linux

package guest

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// interpreter keeps one language's variables between calls.
//
// Its driver talks on descriptor 3. It writes "X0\n" when ready. It then reads a byte that says whether the
// call has stdin ('1' or '0'), the code and a NUL, and writes an "I" line of base64 for each image and
// "X<exit code>\n". Descriptor 0 is a file that the guest rewrites with each call's stdin.
type interpreter struct {
	name    string
	argv    []string
	turn    chan struct{}
	current atomic.Pointer[job]
	pid     atomic.Int64

	// These belong to whoever holds the turn.
	channel *os.File
	stdin   int
	dirty   bool // stdin holds an earlier call's text
	used    bool
	out     *outlet
	endings chan ending
	exited  <-chan unix.WaitStatus
}

func (g *guest) interpreter(name string) *interpreter {
	g.mu.Lock()
	defer g.mu.Unlock()
	if argv := g.setup.Interpreters[name]; argv != nil && g.interpreters[name] == nil {
		g.interpreters[name] = &interpreter{name: name, argv: argv, turn: make(chan struct{}, 1)}
	}
	return g.interpreters[name]
}

// interpreterNames gives the name of each interpreter by its process id.
func (g *guest) interpreterNames() map[int]string {
	g.mu.Lock()
	defer g.mu.Unlock()
	names := map[int]string{}
	for _, in := range g.interpreters {
		names[int(in.pid.Load())] = in.name
	}
	return names
}

// available refuses to queue behind a job that may run for an hour.
func (in *interpreter) available() error {
	if j := in.current.Load(); j != nil && j.detached.Load() && j.running() {
		return fmt.Errorf("the %s interpreter is busy with job %s; use read_job or stop_job, or another sandbox", in.name, j.id)
	}
	return nil
}

func (g *guest) launch(in *interpreter) error {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	in.channel, in.dirty, in.used = pollable(pair[0]), false, false
	var writers []int
	theirs := -1
	if in.stdin, err = unix.MemfdCreate("stdin", unix.MFD_CLOEXEC); err == nil {
		theirs, err = unix.FcntlInt(uintptr(in.stdin), unix.F_DUPFD_CLOEXEC, 3)
	}
	if err == nil {
		in.out, writers, err = newOutlet(nil)
	}
	var pid int
	if err != nil {
		closeAll([]int{theirs, pair[1]})
	} else {
		pid, in.exited, err = g.spawn(
			wire.Run{Argv: in.argv, Dir: wire.Workspace, Tag: idleTag},
			theirs,
			writers[0],
			writers[1],
			pair[1],
		)
	}
	if err != nil {
		in.release()
		return err
	}
	in.pid.Store(int64(pid))
	in.endings = make(chan ending, 1)
	go readEndings(in.channel, in.endings)
	return nil
}

func (in *interpreter) release() {
	in.channel.Close()
	unix.Close(in.stdin)
	in.channel = nil
	in.pid.Store(0)
}

func readEndings(channel *os.File, endings chan<- ending) {
	const mostImages, mostImageBytes = 8, 12 << 20
	lines := bufio.NewScanner(channel)
	lines.Buffer(make([]byte, 256), mostImageBytes)
	var end ending
	ready, bytes := false, 0
	for lines.Scan() {
		line := lines.Bytes()
		switch {
		case len(line) < 2:
		case line[0] == 'I' && len(end.images) < mostImages && bytes+len(line) < mostImageBytes:
			if image, err := base64.StdEncoding.AppendDecode(nil, line[1:]); err == nil {
				end.images, bytes = append(end.images, image), bytes+len(line)
			}
		case line[0] == 'X' && !ready:
			ready = true
		case line[0] == 'X':
			end.exitCode, _ = strconv.Atoi(string(line[1:]))
			select {
			case endings <- end:
			default:
			}
			end, bytes = ending{}, 0
		}
	}
}

// evaluate runs one call's code, starting the interpreter if it has to.
func (g *guest) evaluate(in *interpreter, j *job, run *wire.Run) (ending, error) {
	select {
	case in.turn <- struct{}{}:
		defer func() { <-in.turn }()
	case <-j.halt:
		return ending{}, nil
	}
	in.current.Store(j)
	lostEarlier := false
	if in.channel != nil {
		select {
		case <-in.exited:
			lostEarlier = in.used
			in.release()
		case <-in.endings:
		default:
		}
	}
	if in.channel == nil {
		if err := g.launch(in); err != nil {
			return ending{lostVariables: lostEarlier}, err
		}
	}
	pid := int(in.pid.Load())
	in.used = true
	in.out.redirect(&j.output)
	_ = setTag(pid, j.tag)
	if err := in.submit(run); err != nil {
		return ending{}, err
	}
	var end ending
	select {
	case end = <-in.endings:
	case status := <-in.exited:
		end = ending{exitCode: exitCode(status), lostVariables: true}
	case <-j.halt:
		end = g.interrupt(in, j, pid)
	}
	in.out.drain()
	if end.lostVariables {
		in.release()
	}
	end.lostVariables = end.lostVariables || lostEarlier
	return end, nil
}

func (in *interpreter) submit(run *wire.Run) error {
	flag := "0"
	if len(run.Stdin) > 0 || in.dirty {
		_ = unix.Ftruncate(in.stdin, 0)
		if _, err := unix.Pwrite(in.stdin, run.Stdin, 0); err != nil {
			return fmt.Errorf("storing stdin: %w", err)
		}
		_, _ = unix.Seek(in.stdin, 0, 0)
		if in.dirty = len(run.Stdin) > 0; in.dirty {
			flag = "1"
		}
	}
	message, channel := flag+run.Code+"\x00", in.channel
	const fitsTheSocket = 32 << 10
	if len(message) < fitsTheSocket {
		_ = channel.SetWriteDeadline(time.Now().Add(time.Second))
		_, _ = channel.WriteString(message) // a dead interpreter shows as an exit
		return nil
	}
	_ = channel.SetWriteDeadline(time.Time{})
	go func() { _, _ = channel.WriteString(message) }()
	return nil
}

// interrupt kills the job's children and asks the interpreter to give up the call, or else kills it too.
func (g *guest) interrupt(in *interpreter, j *job, pid int) ending {
	_ = unix.Kill(pid, unix.SIGINT)
	g.killTree(j, 0, pid)
	select {
	case end := <-in.endings:
		g.killTree(j, 0, pid)
		if !g.staysBusy(pid) {
			return end
		}
	case <-time.After(time.Second):
	case <-in.exited:
	}
	g.killTree(j, pid, 0)
	<-in.exited
	return ending{exitCode: 128 + int(unix.SIGKILL), lostVariables: true}
}

// staysBusy reports whether an interpreter that says it has stopped goes on working, as its threads may.
func (g *guest) staysBusy(pid int) bool {
	used := func() time.Duration {
		time.Sleep(100 * time.Millisecond)
		for _, p := range g.userProcesses() {
			if p.pid == pid {
				return p.cpu
			}
		}
		return 0
	}
	before := used()
	return used()-before > 10*time.Millisecond
}
