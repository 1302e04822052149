//go:build linux

package guest

import (
	"bytes"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// limitCounters reads the kernel's counts of memory kills and refused forks, so that a result can name its cause.
type limitCounters struct{ memory, processes, cpuMicros, cpuNanos counter }

type counter struct {
	mu          sync.Mutex
	fd          int
	key         string
	first, last int64
}

func (c *limitCounters) open() {
	c.memory.open("oom_kill ", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
	c.processes.open("max ", "/sys/fs/cgroup/pids.events", "/sys/fs/cgroup/pids/pids.events")
	c.cpuMicros.open("usage_usec ", "/sys/fs/cgroup/cpu.stat")
	c.cpuNanos.open("", "/sys/fs/cgroup/cpuacct/cpuacct.usage", "/sys/fs/cgroup/cpu/cpuacct.usage")
}

// cpu is the cgroup's count, which also has the children that nobody waited for. It is 0 without a cgroup.
func (c *limitCounters) cpu() time.Duration {
	return time.Duration(c.cpuMicros.growth())*time.Microsecond + time.Duration(c.cpuNanos.growth())
}

// growth is how much the count has risen since it was opened.
func (c *counter) growth() int64 {
	c.rose()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.last - c.first
}

func (c *limitCounters) memoryKill() bool { return c.memory.rose() }

func (c *counter) open(key string, paths ...string) {
	for _, path := range paths {
		if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			c.fd, c.key = fd, key
			c.rose()
			c.first = c.last
			return
		}
	}
}

// rose reports whether the count grew since it was last asked.
func (c *counter) rose() bool {
	if c.fd == 0 {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var buffer [256]byte
	size, _ := unix.Pread(c.fd, buffer[:], 0)
	previous := c.last
	c.last = max(c.last, valueAfter(buffer[:max(size, 0)], c.key))
	return c.last > previous
}

// valueAfter gives the number on the line that starts with key.
func valueAfter(text []byte, key string) int64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(key)); ok {
			value, _ := strconv.ParseInt(string(bytes.Trim(rest, " \t\nkB")), 10, 64)
			return value
		}
	}
	return 0
}

// limitBehind names the limit that made a job fail, if one did. Limits that only refuse a system call leave
// no count everywhere, so the program's last words are read too.
func (g *guest) limitBehind(j *job, end ending) string {
	if g.counters.memoryKill() {
		return "memory"
	}
	refusedFork := g.counters.processes.rose()
	if end.exitCode == 0 {
		return ""
	}
	j.output.mu.Lock()
	defer j.output.mu.Unlock()
	tail := j.output.streams[1].tail
	tail = bytes.ToLower(tail[max(0, len(tail)-2048):])
	says := func(words string) bool { return bytes.Contains(tail, []byte(words)) }
	switch {
	case refusedFork, says("can't start new thread"), says("limit of processes"),
		says("resource temporarily unavailable") && (says("fork") || says("subprocess") || says("thread")):
		return "processes"
	case says("too many open files"):
		return "open_files"
	case says("no space left on device"):
		return "disk"
	}
	return ""
}

// watchdog holds the limits that the runtime can't: closely while a job runs, and once a second between jobs.
func (g *guest) watchdog() {
	runtime, limits := g.setup.Runtime, g.setup.Limits
	if !runtime.WatchMemory && !runtime.WatchProcesses {
		return
	}
	<-g.wake
	for {
		interval := time.Second
		for _, j := range g.allJobs() {
			if j.running() || j.hasLeftovers() {
				interval = 20 * time.Millisecond
			}
		}
		select {
		case <-g.wake:
			time.Sleep(20 * time.Millisecond)
		case <-time.After(interval):
		}
		processes := g.userProcesses()
		var largest, newest process
		var tasks, resident int64
		for _, p := range processes {
			tasks, resident, newest = tasks+int64(max(p.threads, 1)), resident+p.resident, p
			if p.resident > largest.resident {
				largest = p
			}
		}
		switch {
		case runtime.WatchProcesses && tasks > limits.Processes:
			g.overLimit(newest, "processes")
		case runtime.WatchMemory && resident > limits.Memory && proportional(processes) > limits.Memory:
			g.overLimit(largest, "memory")
		}
	}
}

// proportional counts shared pages once, which is too slow to do on every round.
func proportional(processes []process) int64 {
	var total int64
	var buffer [1024]byte
	for _, p := range processes {
		if share := valueAfter(readSmall("/proc/"+strconv.Itoa(p.pid)+"/smaps_rollup", buffer[:]), "Pss:"); share > 0 {
			total += share << 10
		} else {
			total += p.resident
		}
	}
	return total
}

func (g *guest) overLimit(culprit process, limit string) {
	tag := culprit.tag
	for _, j := range g.allJobs() {
		if j.tag == tag {
			j.mark(wire.StopLimit, limit)
		}
	}
	g.killWhere(func(p process) bool { return p.pid == culprit.pid || p.tag == tag })
}

// stayAwake puts off the time when code that no call accounts for, such as an interpreter's own threads, is
// stopped until the next call. The guest's lock is held.
func (g *guest) stayAwake() {
	if g.procs.resting.Swap(false) {
		g.procs.thaw()
	}
	period := 2 * max(g.setup.Limits.Leftovers, time.Second)
	if g.rest != nil {
		g.rest.Reset(period)
		return
	}
	g.rest = time.AfterFunc(period, func() {
		before := g.usageOf(g.userProcesses()).CPU
		time.Sleep(time.Second)
		processes := g.userProcesses()
		active := g.usageOf(processes).CPU-before > 10*time.Millisecond ||
			slices.ContainsFunc(processes, func(p process) bool { return p.threads > 1 })
		g.mu.Lock()
		defer g.mu.Unlock()
		if active && !slices.ContainsFunc(g.jobs, (*job).running) {
			g.procs.resting.Store(true)
			g.freeze()
			return
		}
		g.rest.Reset(period)
	})
}
