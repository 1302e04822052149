package workspace

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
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
func (v *Visit) Run(ctx context.Context, run wire.Run, options RunOptions) (*wire.Job, error) {
	r, err := v.roomFor(ctx, run.Job, options.Fresh)
	if err != nil {
		return nil, err
	}
	r.witness.Store(&v.Witness)
	began := time.Now()
	if err = v.stillStands(ctx); err == nil && options.Source != nil {
		_, err = r.do(ctx, wire.Request{Op: wire.OpWrite, File: options.Source})
	}
	var job *wire.Job
	if err == nil {
		finished := make(chan struct{})
		release := context.AfterFunc(ctx, func() { r.cancel(run.Job, finished) })
		run.Output = int(v.Scope.Limits.Output)
		job, err = v.wait(context.WithoutCancel(ctx), r, wire.OpStart, run, options)
		release()
		close(finished)
	}
	switch {
	case err == nil && job.Running:
		v.follow(r, run.Job, run.Timeout-time.Since(began))
	case options.Fresh:
		v.retire(r)
	}
	return job, v.mourn(err)
}

func (v *Visit) roomFor(ctx context.Context, job string, fresh bool) (*room, error) {
	if !fresh {
		return v.main(ctx)
	}
	v.cell.building.Lock()
	defer v.cell.building.Unlock()
	main, _ := v.cell.snapshot()
	if err := main.pull(ctx); err != nil {
		return nil, err
	}
	r, err := v.cell.openRoom(ctx, v.Scope, v.Witness, nil, true)
	if err == nil {
		r.job.Store(&job)
		v.room = r
	}
	return r, err
}

// retire ends a fresh room, once what it wrote in review mounts is safe.
func (v *Visit) retire(r *room) {
	if len(r.plan.spec.Mounts) > 0 && r.box.Gone() == nil {
		v.cell.building.Lock()
		_, appeared, _ := r.plan.recheck()
		v.cell.tellAppeared(appeared)
		if err := r.pull(v.cell.warden.ctx); err != nil {
			v.cell.tell("a fresh sandbox's changes in review mounts were lost: " + err.Error())
		}
		r.mirrors = nil
		v.cell.building.Unlock()
	}
	r.close("it was fresh")
}

// cancel stops a job, which the guest may not have heard of yet.
func (r *room) cancel(job string, finished <-chan struct{}) {
	for {
		_, err := r.do(r.cell.warden.ctx, wire.Request{Op: wire.OpStop, Run: &wire.Run{Job: job, Reason: wire.StopCancel}})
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
func (v *Visit) wait(ctx context.Context, r *room, op wire.Op, run wire.Run, options RunOptions) (*wire.Job, error) {
	for {
		left := time.Until(options.Until)
		run.Wait, run.Detach = max(0, min(left, progressEvery)), left <= progressEvery
		reply, err := r.do(ctx, wire.Request{Op: op, Run: &run})
		if err != nil {
			return nil, err
		}
		if reply.Job == nil {
			r.box.Close("its guest broke the protocol")
			return nil, r.box.Gone()
		}
		if op == wire.OpStart && reply.Job.Stopped != wire.StopRevoked {
			v.remember()
		}
		if !reply.Job.Running || run.Detach {
			used, _ := r.charge(reply.Job.Usage)
			v.CPU += used
			return reply.Job, nil
		}
		if options.Progress != nil {
			options.Progress(reply.Job)
		}
		op, run = wire.OpWait, wire.Run{Job: run.Job, Output: run.Output, Offset: run.Offset}
	}
}

// follow keeps a job's cell busy until the job ends, and tells its call's witness. A guest that lets the job
// outrun its time is destroyed.
func (v *Visit) follow(r *room, id string, left time.Duration) {
	c, w := v.cell, v.cell.warden
	w.mu.Lock()
	c.visits, c.jobs = c.visits+1, c.jobs+1
	w.mu.Unlock()
	w.workers.Go(func() {
		reply, err := r.do(w.ctx, wire.Request{Op: wire.OpWait, Run: &wire.Run{Job: id, Wait: max(left, 0) + guestPatience}})
		if err == nil && (reply.Job == nil || reply.Job.Running) {
			r.box.Close("a job outran its timeout")
			err = r.box.Gone()
		}
		if err == nil {
			_, _ = r.charge(reply.Job.Usage)
		}
		v.Witness.JobEnded(id, reply.Job, err)
		w.mu.Lock()
		c.visits, c.jobs, c.lastUsed = c.visits-1, c.jobs-1, time.Now()
		w.mu.Unlock()
		if r.job.Load() != nil {
			_, _ = r.do(w.ctx, wire.Request{Op: wire.OpKill, Run: &wire.Run{Reason: wire.StopAsked}})
			select {
			case <-r.box.Ended():
			case <-w.ctx.Done():
			case <-time.After(freshLinger):
			}
			v.retire(r)
		}
	})
}

// ErrNoJob is the answer for a job that does not exist, or is another owner's.
var ErrNoJob = &sandbox.Failure{Message: "no such job in this sandbox; sandbox_info lists those that are running"}

// Job waits for, pages or stops a job that an earlier call started.
func (v *Visit) Job(ctx context.Context, op wire.Op, run wire.Run, options RunOptions) (*wire.Job, error) {
	if v.cell.warden.inherits(v.cell.key) {
		if _, err := v.main(ctx); err != nil {
			return nil, err
		}
	}
	r, rooms := v.cell.snapshot()
	for _, other := range rooms {
		if id := other.job.Load(); id != nil && *id == run.Job {
			r = other
		}
	}
	if r == nil {
		return nil, ErrNoJob
	}
	v.room, run.Output = r, int(v.Scope.Limits.Output)
	job, err := v.wait(ctx, r, op, run, options)
	return job, v.mourn(err)
}

// withPlaceholders lets a caller with no sandbox name a secret as $NAME or ${NAME} in a header.
func withPlaceholders(headers map[string]string, secrets []string) map[string]string {
	var pairs []string
	// The longer of two names that start alike must be tried first.
	for _, name := range slices.Backward(slices.Sorted(slices.Values(secrets))) {
		pairs = append(pairs, "${"+name+"}", egress.Placeholder(name), "$"+name, egress.Placeholder(name))
	}
	replacer, filled := strings.NewReplacer(pairs...), map[string]string{}
	for name, value := range headers {
		filled[name] = replacer.Replace(value)
	}
	return filled
}
