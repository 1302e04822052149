//go:build linux

package guest

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// A process belongs to the job whose tag it carries. The tag is the soft limit on resident memory, which Linux
// ignores, and which survives fork, exec and setsid. The filter keeps code from changing it. A process with an unknown tag is killed along with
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
	tag                  uint64
	zombie, awake        bool
	cpu                  time.Duration // its own and that of the children it reaped
	resident             int64
}

// procTable lists, stops and kills the sandbox's processes.
type procTable struct {
	mu       sync.Mutex
	frozen   chan struct{} // closed to thaw
	launcher *atomic.Int64 // its process id: it runs no code of its own, and must serve files while the rest is frozen
	resting  atomic.Bool   // frozen only for want of a job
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
		p.zombie, p.awake = fields[0][0] == 'Z' && p.threads <= 1, fields[0][0] == 'R' || fields[0][0] == 'S'
		if fields[0][0] == 'Z' && !p.zombie {
			p.resident = residentByThread(pid)
		}
		if pid == int(g.launcher.pid.Load()) {
			g.launcher.cpu.Store(int64(p.cpu))
		} else if p.parent != 0 {
			p.tag = tagOf(pid)
			found = append(found, p)
		}
	}
	return found
}

// residentByThread measures a process whose main thread has ended, which shows no memory of its own.
func residentByThread(pid int) (resident int64) {
	var buffer [2048]byte
	for _, thread := range numberedEntries("/proc/" + strconv.Itoa(pid) + "/task") {
		resident = max(resident, valueAfter(readSmall("/proc/"+strconv.Itoa(thread)+"/status", buffer[:]), "VmRSS:")<<10)
	}
	return resident
}

// pause stops every process at once, so that none can fork out of sight, and returns the way to go on.
func (t *procTable) pause() (resume func()) {
	t.mu.Lock()
	_ = unix.Kill(-1, unix.SIGSTOP)
	return func() {
		if t.frozen == nil {
			_ = unix.Kill(-1, unix.SIGCONT)
		} else if pid := int(t.launcher.Load()); pid > 0 {
			_ = unix.Kill(pid, unix.SIGCONT)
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

// freeze keeps every process stopped. If one has set a timer to continue itself, all are killed.
func (g *guest) freeze() {
	t := &g.procs
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.frozen != nil {
		return
	}
	thawed := make(chan struct{})
	t.frozen = thawed
	_ = unix.Kill(-1, unix.SIGSTOP)
	go func() {
		// On a busy machine a process may take a while to notice that it is stopped.
		const mostAwakeRounds, mostCPU = 10, 50 * time.Millisecond
		awake, spent, born := map[int]int{}, map[int]time.Duration{}, 0
		for round := 0; ; round++ {
			time.Sleep(100 * time.Millisecond)
			processes := g.userProcesses()
			select {
			case <-thawed:
				return
			default:
			}
			for _, p := range processes {
				if _, known := spent[p.pid]; !known {
					spent[p.pid] = p.cpu
					born += min(round, 1)
				}
				if p.awake {
					awake[p.pid]++
				}
				if awake[p.pid] > mostAwakeRounds || born > mostAwakeRounds || p.cpu-spent[p.pid] > mostCPU {
					g.killEverything(wire.StopGuardian, "running while its sandbox was frozen")
					clear(awake)
					break
				}
			}
			t.pause()()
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
