//go:build linux

package guest

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	mostRunningJobs = 64
	mostKeptJobs    = 32
	mostKeptOutput  = 32 << 20
)

// job is one call's run, from its start until its output is forgotten.
type job struct {
	id       string
	tag      uint64
	began    time.Time
	output   output
	effects  *effects
	detached atomic.Bool // its caller has stopped waiting
	halt     chan struct{}
	done     chan struct{}

	mu     sync.Mutex
	result wire.Job
}

func (j *job) running() bool {
	select {
	case <-j.done:
		return false
	default:
		return true
	}
}

// mark notes the first reason for stopping the job, and wakes whoever runs it.
func (j *job) mark(reason, detail string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.result.Stopped == "" && j.running() {
		j.result.Stopped, j.result.Detail = reason, detail
		close(j.halt)
	}
}

func (j *job) hasLeftovers() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.result.Leftovers) > 0
}

// ending is how a job's program finished.
type ending struct {
	exitCode      int
	lostVariables bool
	images        [][]byte
}

func (g *guest) start(run *wire.Run) (*job, error) {
	in := g.interpreter(run.Interpreter)
	if in != nil {
		if err := in.available(); err != nil {
			return nil, err
		}
	}
	j, err := g.admit(run)
	if err != nil {
		return nil, err
	}
	go func() {
		timer := time.AfterFunc(run.Timeout, func() { j.mark(wire.StopTimeout, "") })
		defer timer.Stop()
		var end ending
		var err error
		if in != nil {
			end, err = g.evaluate(in, j, run)
		} else {
			end, err = g.execute(j, run)
		}
		if err != nil {
			const cannotRun = 127
			j.output.write(1, []byte(err.Error()+"\n"))
			end.exitCode = cannotRun
		}
		g.finish(j, end)
	}()
	return j, nil
}

func (g *guest) admit(run *wire.Run) (*job, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	running, finished, bytes := 0, 0, 0
	for i := len(g.jobs) - 1; i >= 0; i-- {
		old := g.jobs[i]
		if old.running() {
			running++
			continue
		}
		logged, total := old.output.size()
		notable := old.detached.Load() || total > int64(run.Output)
		if notable {
			finished, bytes = finished+1, bytes+logged
		}
		if !old.hasLeftovers() &&
			(!notable && len(g.jobs)-i > mostRunningJobs || notable && (finished > mostKeptJobs || bytes > mostKeptOutput)) {
			g.jobs = slices.Delete(g.jobs, i, i+1)
		}
	}
	if running >= mostRunningJobs {
		return nil, fmt.Errorf("%d jobs are running in this sandbox, which is the most; wait for one, or use stop_job", running)
	}
	g.started++
	g.stayAwake()
	j := &job{id: run.Job, tag: idleTag + g.started, began: time.Now(), halt: make(chan struct{}), done: make(chan struct{})}
	j.output.keep = run.Output + wire.Margin
	j.effects = g.observer.begin(j.tag)
	g.accounts.open(j)
	g.jobs = append(g.jobs, j)
	select {
	case g.wake <- struct{}{}:
	default:
	}
	return j, nil
}

func (g *guest) allJobs() []*job {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.jobs)
}

func (g *guest) find(id string) *job {
	for _, j := range g.allJobs() {
		if j.id == id {
			return j
		}
	}
	return nil
}

// execute runs a command until its main process exits or the job is stopped.
func (g *guest) execute(j *job, run *wire.Run) (ending, error) {
	stdin, err := stdinOf(run.Stdin)
	if err != nil {
		return ending{}, err
	}
	out, writers, err := newOutlet(&j.output)
	if err != nil {
		unix.Close(stdin)
		return ending{}, err
	}
	if len(run.Argv) > 0 {
		g.noteProgram(j.tag, run.Argv[0])
	}
	pid, exited, err := g.spawn(
		wire.Run{Argv: run.Argv, Shell: run.Shell, Dir: run.Dir, Tag: j.tag},
		stdin,
		writers[0],
		writers[1],
	)
	if err != nil {
		return ending{}, err
	}
	var status unix.WaitStatus
	select {
	case status = <-exited:
	case <-j.halt:
		g.killTree(j, pid, 0)
		status = <-exited
	}
	out.drain()
	return ending{exitCode: exitCode(status)}, nil
}

// stdinOf gives a descriptor that reads as text and then ends.
func stdinOf(text []byte) (int, error) {
	if len(text) == 0 {
		return unix.Open("/dev/null", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC)
	if err == nil {
		_, err = unix.Pwrite(fd, text, 0)
	}
	return fd, err
}

// killTree kills root, all that carries the job's tag, and all that carries no known tag, but never spare.
func (g *guest) killTree(j *job, root, spare int) {
	others := map[uint64]bool{}
	for _, other := range g.allJobs() {
		others[other.tag] = other != j
	}
	interpreters := g.interpreterNames()
	g.killWhere(func(p process) bool {
		return p.pid == root || p.pid != spare && interpreters[p.pid] == "" && !others[p.tag]
	})
}

func (g *guest) finish(j *job, end ending) {
	listed, processes := time.Now(), g.userProcesses()
	interpreters := g.interpreterNames()
	var leftovers []string
	for _, p := range processes {
		if !p.zombie && interpreters[p.pid] == "" && len(leftovers) < 10 && p.tag == j.tag {
			leftovers = append(leftovers, fmt.Sprintf("%s (pid %d)", p.name, p.pid))
		}
	}
	if limit := g.limitBehind(j, end); limit != "" {
		j.mark(wire.StopLimit, limit)
	}
	g.checkDecoys()
	seen := g.observer.end(j.effects)
	usage := g.usageOf(processes)
	g.accounts.settle(usage.CPU, processes, listed, j)
	j.mu.Lock()
	defer j.mu.Unlock()
	r := &j.result
	r.ExitCode, r.LostVariables, r.Images, r.Leftovers = end.exitCode, end.lostVariables, end.images, leftovers
	r.Duration, r.Effects, r.Usage = time.Since(j.began), seen, usage
	close(j.done)
	if len(leftovers) > 0 {
		time.AfterFunc(g.setup.Limits.Leftovers, func() { g.stop(j, wire.StopTimeout, "") })
	}
}

// stop ends a running job, or what a finished one left behind.
func (g *guest) stop(j *job, reason, detail string) {
	j.mark(cmp.Or(reason, wire.StopAsked), detail)
	if !j.running() && j.hasLeftovers() {
		g.killTree(j, 0, 0)
		j.mu.Lock()
		j.result.Leftovers = nil
		j.mu.Unlock()
	}
}

// killJob ends every process that carries a job's tag, an interpreter too.
func (g *guest) killJob(id, reason string) {
	if j := g.accounts.find(id); j != nil {
		j.mark(reason, "")
		g.killWhere(func(p process) bool { return p.tag == j.tag })
	}
}

func (g *guest) killEverything(reason, detail string) {
	for _, j := range g.allJobs() {
		j.mark(reason, detail)
	}
	g.killWhere(func(process) bool { return true })
}

// await waits as long as the request allows, and reports on the job.
func (g *guest) await(j *job, run *wire.Run) *wire.Job {
	timer := time.NewTimer(run.Wait)
	defer timer.Stop()
	select {
	case <-j.done:
	case <-timer.C:
	}
	j.mu.Lock()
	state := j.result
	state.Running = j.running()
	if run.Output > 0 {
		j.result.Images = nil
	} else {
		state.Images = nil
	}
	j.mu.Unlock()
	if state.Running {
		state.Duration, state.Usage = time.Since(j.began), g.settledUsage()
		if run.Detach {
			j.detached.Store(true)
		}
	}
	state.Usage.Spent = g.accounts.report()
	if run.Offset != nil {
		j.output.page(&state, *run.Offset, run.Output)
	} else {
		j.output.summarize(&state, run.Output)
	}
	return &state
}

func (g *guest) usageOf(processes []process) wire.Usage {
	var reaped unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &reaped)
	usage := wire.Usage{
		CPU:       time.Duration(reaped.Utime.Nano() + reaped.Stime.Nano() + g.launcher.cpu.Load()),
		Processes: len(processes),
	}
	for _, p := range processes {
		usage.CPU += p.cpu
		usage.Memory += p.resident
	}
	usage.CPU = max(usage.CPU, g.counters.cpu())
	return usage
}

func (g *guest) settledUsage() wire.Usage {
	listed, processes := time.Now(), g.userProcesses()
	usage := g.usageOf(processes)
	g.accounts.settle(usage.CPU, processes, listed, nil)
	return usage
}

func (g *guest) usage() *wire.Usage {
	usage := g.settledUsage()
	usage.Spent = g.accounts.report()
	for _, j := range g.allJobs() {
		if j.running() {
			usage.Jobs = append(usage.Jobs, j.id)
		}
	}
	return &usage
}
