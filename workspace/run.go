package workspace

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	// Hold is how long a call may keep its client waiting, since clients give up at 60 s.
	Hold = 44 * time.Second
	// progressEvery is how often a waiting call hears how its job is doing.
	progressEvery = 2 * time.Second
	// freshLinger is how long a fresh sandbox stays after its job has ended, for read_job.
	freshLinger = 5 * time.Minute
)

// RunOptions say how a job is started and waited for.
type RunOptions struct {
	Fresh    bool
	Until    time.Time // when to answer with a job that is still running
	Source   *wire.File
	Progress func(*wire.Job)
}

// Run starts a job and waits for it. Cancelling the context stops the job.
func (c *Call) Run(ctx context.Context, run wire.Run, options RunOptions) (*wire.Job, error) {
	s, err := c.sandboxFor(ctx, run.Job, options.Fresh)
	if err != nil {
		return nil, err
	}
	began, overruns := time.Now(), c.workspace.disk.overruns.Load()
	job, err := c.start(ctx, s, run, options)
	if err == nil && !job.Running {
		err = c.checkAfter(job, overruns)
	}
	switch {
	case err == nil && job.Running:
		c.follow(s, run.Job, run.Timeout-time.Since(began))
	case options.Fresh:
		s.retire()
	}
	if err == nil && (job.Running || len(job.Leftovers) > 0 || job.Stdout.Omitted+job.Stderr.Omitted > 0) {
		c.noteJob(run.Job)
	}
	return job, c.explain(err)
}

func (c *Call) sandboxFor(ctx context.Context, job string, fresh bool) (*liveSandbox, error) {
	if err := c.mayRun(); err != nil {
		return nil, err
	}
	if fresh {
		return c.freshSandbox(ctx, job)
	}
	return c.mainSandbox(ctx)
}

func (c *Call) start(ctx context.Context, s *liveSandbox, run wire.Run, options RunOptions) (*wire.Job, error) {
	if err := c.recheckToken(ctx); err != nil {
		return nil, err
	}
	if options.Source != nil {
		if _, err := s.fileRequest(ctx, wire.Request{Op: wire.OpWrite, File: options.Source}, nil, nil); err != nil {
			return nil, err
		}
	}
	finished := make(chan struct{})
	defer close(finished)
	defer context.AfterFunc(ctx, func() { s.cancel(run.Job, finished) })()
	s.jobs.add(run, c)
	run.Output = int(c.Scope.Limits.Output)
	job, err := c.wait(context.WithoutCancel(ctx), s, wire.OpStart, run, options)
	if err != nil {
		s.jobs.remove(run.Job)
	}
	return job, err
}

// checkAfter makes a job that has passed a bound on disk say so, even if it ended before that was seen.
func (c *Call) checkAfter(job *wire.Job, overrunsBefore int64) error {
	limit, err := c.check(context.Background())
	if d := &c.workspace.disk; limit == "" && d.overruns.Load() > overrunsBefore && c.sandbox.writesToHome() {
		limit = *d.lastLimit.Load()
	}
	if limit != "" && (job.Stopped == "" || job.Stopped == wire.StopLimit) {
		job.Stopped, job.Detail = wire.StopLimit, limit
	}
	if isGone(err) {
		return err
	}
	c.checked = err == nil
	return nil
}

// retire ends a fresh sandbox, once what it wrote in review mounts is safe.
func (s *liveSandbox) retire() {
	if len(s.plan.spec.Mounts) == 0 {
		s.end(wasFresh)
		return
	}
	s.workspace.turn.Lock()
	defer s.workspace.turn.Unlock()
	s.reportAppeared()
	s.stop(wasFresh)
}

// cancel stops a job, which the guest may not have heard of yet.
func (s *liveSandbox) cancel(job string, finished <-chan struct{}) {
	for {
		_, err := s.request(wire.Request{Op: wire.OpStop, Run: &wire.Run{Job: job, Reason: wire.StopCancel}})
		if _, unknown := errors.AsType[*sandbox.Failure](err); !unknown {
			return
		}
		select {
		case <-finished:
			return
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// wait sends op, and then waits on the job until it ends or the time is up.
func (c *Call) wait(ctx context.Context, s *liveSandbox, op wire.Op, run wire.Run, options RunOptions) (*wire.Job, error) {
	for ctx.Err() == nil {
		left := time.Until(options.Until)
		run.Wait, run.Detach = max(0, min(left, progressEvery)), left <= progressEvery
		job, err := s.jobRequest(op, run)
		if err != nil {
			return nil, err
		}
		if op == wire.OpStart && job.Stopped != wire.StopRevoked {
			c.watchToken()
		}
		if !job.Running || run.Detach {
			return job, nil
		}
		if options.Progress != nil {
			options.Progress(job)
		}
		op, run = wire.OpWait, wire.Run{Job: run.Job, Output: run.Output, Offset: run.Offset}
	}
	return nil, ctx.Err()
}

func (s *liveSandbox) jobRequest(op wire.Op, run wire.Run) (*wire.Job, error) {
	reply, err := s.request(wire.Request{Op: op, Run: &run})
	if err != nil {
		return nil, err
	}
	state := reply.Job
	if state == nil {
		s.box.Close("its guest broke the protocol")
		return nil, s.box.Gone()
	}
	if !state.Running {
		s.jobs.change(run.Job, func(j *job) { j.finished, j.leftovers = true, len(state.Leftovers) > 0 })
	}
	if state.Stopped == wire.StopLimit && state.Detail == LimitDisk {
		state.Detail = s.causeOfNoSpace()
	} else if state.Stopped == stopOverrun {
		state.Stopped = wire.StopLimit
	}
	return state, nil
}

// follow keeps the workspace busy until a job ends, and tells its call's witness. A guest that lets the job outrun
// its time is destroyed.
func (c *Call) follow(s *liveSandbox, id string, left time.Duration) {
	w := c.workspace
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state == closed {
		return
	}
	w.jobs++
	w.manager.workers.Go(func() {
		job, err := s.jobRequest(wire.OpWait, wire.Run{Job: id, Wait: max(left, 0) + answerWithin})
		if err == nil && job.Running {
			s.box.Close("a job outran its timeout")
			err = s.box.Gone()
		}
		s.mirrors.wake()
		c.Witness.JobEnded(id, job, err)
		w.mu.Lock()
		w.jobs--
		w.lastUsed = time.Now()
		w.mu.Unlock()
		if s.freshJob != "" {
			s.order(killRequest(wire.StopAsked, ""))
			s.sleep(freshLinger)
			s.retire()
		}
	})
}

// The answers for a job that can't be found. Another caller's is one that does not exist.
var (
	errNoJob  = &sandbox.Failure{Message: "no such job in this sandbox; sandbox_info lists those that are running"}
	errOldJob = &sandbox.Failure{
		Message: "that job ended with the server that ran it, and its output is gone; the files that it wrote are still there",
	}
	errForgotJob = &sandbox.Failure{Message: "that job has ended with its sandbox or been forgotten, and its output is gone"}
)

// Job waits for, pages or stops a job that an earlier call started.
func (c *Call) Job(ctx context.Context, op wire.Op, run wire.Run, options RunOptions) (*wire.Job, error) {
	w := c.workspace
	if w.manager.leases.inherited(w.key) != nil {
		if _, err := c.mainSandbox(ctx); err != nil {
			return nil, err
		}
	}
	s, all := w.live()
	if i := slices.IndexFunc(all, func(s *liveSandbox) bool { return s.freshJob == run.Job }); i >= 0 {
		s = all[i]
	}
	if s == nil {
		return nil, w.missingJob(run.Job)
	}
	c.sandbox, run.Output = s, int(c.Scope.Limits.Output)
	job, err := c.wait(ctx, s, op, run, options)
	if _, unknown := errors.AsType[*sandbox.Failure](err); unknown {
		return nil, w.missingJob(run.Job)
	}
	return job, c.explain(err)
}

func (w *Workspace) missingJob(id string) error {
	for _, noted := range w.folder.Record().Jobs {
		if noted.ID == id && noted.Server != w.manager.Server {
			return errOldJob
		} else if noted.ID == id {
			return errForgotJob
		}
	}
	return errNoJob
}
