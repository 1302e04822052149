//go:build linux

package guest

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A process belongs to the job whose tag it carries. The tag is the soft limit on resident memory, which Linux
// ignores, and which survives fork, exec and setsid. A process with an unknown tag is killed along with
// whichever job is stopped next.
const (
	tagResource = unix.RLIMIT_RSS
	// idleTag marks an interpreter that has run no call yet. Jobs count up from it.
	idleTag = 1 << 50
)

func setTag(pid int, tag uint64) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, tagResource, nil, &limit); err != nil {
		return err
	}
	limit.Cur = tag
	return unix.Prlimit(pid, tagResource, &limit, nil)
}

func tagOf(pid int) uint64 {
	var limit unix.Rlimit
	_ = unix.Prlimit(pid, tagResource, nil, &limit)
	return limit.Cur
}

type process struct {
	pid, parent, threads int
	name                 string
	zombie               bool
	cpu                  time.Duration // its own and that of the children it reaped
	resident             int64
}

// procTable lists, stops and kills the sandbox's processes.
type procTable struct {
	mu     sync.Mutex
	frozen chan struct{} // closed to thaw
}

func (*procTable) init() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(tagResource, &limit); err != nil || limit.Max != unix.RLIM_INFINITY {
		return errors.New("the hard limit on resident memory (ulimit -Hm) must be unlimited")
	}
	return nil
}

func numberedEntries(dir string) []int {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	var buffer [4096]byte
	var numbers []int
	for {
		size, _ := unix.Getdents(fd, buffer[:])
		if size <= 0 {
			return numbers
		}
		_, _, names := unix.ParseDirent(buffer[:size], -1, nil)
		for _, name := range names {
			if name[0] >= '0' && name[0] <= '9' {
				number, _ := strconv.Atoi(name)
				numbers = append(numbers, number)
			}
		}
	}
}

func readSmall(path string, buffer []byte) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	size, _ := unix.Read(fd, buffer)
	return buffer[:max(size, 0)]
}

// userProcesses lists all but the guest, its launcher and what the runtime started from outside.
func (g *guest) userProcesses() []process {
	var found []process
	var buffer [1024]byte
	for _, pid := range numberedEntries("/proc") {
		if pid == 1 {
			continue
		}
		stat := readSmall("/proc/"+strconv.Itoa(pid)+"/stat", buffer[:])
		open, closing := bytes.IndexByte(stat, '('), bytes.LastIndexByte(stat, ')')
		fields := bytes.Fields(stat[closing+1:])
		if open < 0 || closing < open || len(fields) < 22 {
			continue
		}
		// Numbered as in proc_pid_stat(5).
		field := func(number int) int64 {
			value, _ := strconv.ParseInt(string(fields[number-3]), 10, 64)
			return value
		}
		const tick = 10 * time.Millisecond
		p := process{
			pid: pid, parent: int(field(4)), threads: int(field(20)), name: string(stat[open+1 : closing]),
			cpu: time.Duration(field(14)+field(15)+field(16)+field(17)) * tick, resident: field(24) * int64(os.Getpagesize()),
		}
		p.zombie = fields[0][0] == 'Z' && p.threads <= 1
		if pid == int(g.launcher.pid.Load()) {
			g.launcher.cpu.Store(int64(p.cpu))
		} else if p.parent != 0 {
			found = append(found, p)
		}
	}
	return found
}

// pause stops every process at once, so that none can fork out of sight, and returns the way to go on.
func (t *procTable) pause() (resume func()) {
	t.mu.Lock()
	_ = unix.Kill(-1, unix.SIGSTOP)
	return func() {
		if t.frozen == nil {
			_ = unix.Kill(-1, unix.SIGCONT)
		}
		t.mu.Unlock()
	}
}

func (g *guest) killWhere(doomed func(process) bool) {
	defer g.procs.pause()()
	// A second pass finds the child of a fork that was under way during the first.
	for range 50 {
		killed := false
		for _, p := range g.userProcesses() {
			if !p.zombie && doomed(p) {
				killed = unix.Kill(p.pid, unix.SIGKILL) == nil || killed
			}
		}
		if !killed {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}

// freeze keeps every process stopped, even one that set a timer to continue itself.
func (t *procTable) freeze() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.frozen != nil {
		return
	}
	thawed := make(chan struct{})
	t.frozen = thawed
	_ = unix.Kill(-1, unix.SIGSTOP)
	go func() {
		for {
			select {
			case <-thawed:
				return
			case <-time.After(100 * time.Millisecond):
				t.pause()()
			}
		}
	}()
}

func (t *procTable) thaw() {
	defer t.pause()()
	if t.frozen != nil {
		close(t.frozen)
		t.frozen = nil
	}
}
