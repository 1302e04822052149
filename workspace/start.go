package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// wantedShape is that of the main sandbox that the call needs.
func (c *Call) wantedShape() shape {
	l := c.Scope.Limits
	return shape{
		mounts: c.Scope.mountModes(),
		limits: fmt.Sprint(int64(l.Memory), int64(l.Disk), l.Processes, l.OpenFiles, l.CPUs, int64(l.MaxTimeout)),
		onDisk: c.workspace.manager.keepsFiles() && !c.Withheld && c.Scope.Server == nil,
	}
}

func (c *Call) mainSandbox(ctx context.Context) (*liveSandbox, error) {
	c.workspace.turn.Lock()
	defer c.workspace.turn.Unlock()
	s, err := c.readySandbox(ctx)
	if err == nil {
		err = c.finishRestore(ctx, s)
	}
	return s, c.explain(err)
}

// readySandbox gives the main sandbox, fit for the call. The turn is held.
func (c *Call) readySandbox(ctx context.Context) (*liveSandbox, error) {
	w, want := c.workspace, c.wantedShape()
	if len(c.Labels()) > len(c.Judged) {
		return nil, &sandbox.Unavailable{
			Reason: "the workspace took on a label while this call waited, so it must be judged again; repeat it",
		}
	}
	if err := c.keepRecord(want.onDisk); err != nil {
		return nil, err
	}
	old, _ := w.live()
	if old == nil {
		old = c.takeOver(ctx)
	}
	if old != nil && old.box.Gone() != nil {
		old.end(old.box.Gone().Reason)
		old = nil
	}
	why := ""
	if old != nil {
		c.sandbox = old
		exposed, err := old.recheckMasks()
		if err != nil {
			return nil, err
		}
		if why = whyRestart(old.shape, want); why == "" && exposed != "" {
			why = exposed + " is new or was replaced, and has to be masked"
		}
		if old.outOfDate {
			why = "its review mounts were out of date"
		}
		if why == "" {
			old.approvedFor.Store(c.Authority)
			old.lapsed.Store(false)
		}
		if why == "" && len(w.files.copies) == 0 {
			return old, w.leaveHandle(ctx, old)
		} else if why == "" {
			return old, errors.Join(w.leaveHandle(ctx, old), old.exchange(ctx, c.followHost))
		}
		want.onDisk = want.onDisk && old.shape.onDisk
	}
	s, err := c.replace(ctx, old, want, why)
	if err != nil {
		return nil, err
	}
	c.sandbox = s
	w.tell(s.plan.notices...)
	return s, w.leaveHandle(ctx, s)
}

// replace starts a main sandbox with the workspace's files. The old one, if any, ends only once there is another.
func (c *Call) replace(ctx context.Context, old *liveSandbox, want shape, why string) (*liveSandbox, error) {
	w := c.workspace
	if _, err := old.pull(ctx); err != nil {
		return nil, err
	}
	s, err := c.startSandbox(ctx, want, "", old != nil)
	if err != nil {
		return nil, err
	}
	var notMoved error
	if old != nil {
		if !old.shape.onDisk {
			notMoved = moveFiles(ctx, old, s)
		}
		old.endReported.Store(true)
		old.stop("it was restarted, as " + why)
	}
	w.files.waitForLast()
	err = s.loadMounts(ctx)
	if err == nil && (old == nil || old.shape.onDisk) {
		err = s.loadOwn(ctx)
	}
	if old != nil && notMoved != nil {
		w.tell(old.lossNotice(why + ", and its files could not be moved (" + notMoved.Error() + ")"))
	} else if old != nil {
		w.tell(
			"the sandbox was restarted because " + why + "; files in /workspace were kept, but variables, jobs and /tmp were lost",
		)
	}
	w.files.last = s
	if err != nil {
		s.end("its files could not be put in it")
		return nil, err
	}
	return s, w.makeMain(s)
}

func (w *Workspace) makeMain(s *liveSandbox) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, joined := range w.sandboxes {
		if joined == s {
			w.main = s
			return nil
		}
	}
	return &sandbox.Unavailable{Reason: "the sandbox was stopped as it started; call again"}
}

// moveFiles takes /workspace from one sandbox that stores nothing to the next.
func moveFiles(ctx context.Context, from, to *liveSandbox) error {
	if _, err := from.request(killRequest(wire.StopAsked, "")); err != nil {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() { writer.CloseWithError(from.pack(ctx, writer)) }()
	_, err := to.fileRequest(
		ctx,
		wire.Request{Op: wire.OpUnpack, File: &wire.File{Path: wire.Workspace, Except: to.targets()}},
		reader,
		nil,
	)
	return err
}

// freshSandbox gives a sandbox for one job, with the mounts and none of the workspace's own files.
func (c *Call) freshSandbox(ctx context.Context, job string) (*liveSandbox, error) {
	w, want := c.workspace, c.wantedShape()
	want.onDisk = false
	w.turn.Lock()
	defer w.turn.Unlock()
	if err := c.finishAnyRestore(ctx); err != nil {
		return nil, err
	}
	if err := c.keepRecord(false); err != nil {
		return nil, c.explain(err)
	}
	if main, _ := w.live(); c.Scope.personal() {
		if _, err := main.pull(ctx); err != nil {
			return nil, err
		}
	}
	s, err := c.startSandbox(ctx, want, job, false)
	if err != nil {
		return nil, c.explain(err)
	}
	if err := s.loadMounts(ctx); err != nil {
		s.end("its mounts could not be copied in")
		return nil, err
	}
	c.sandbox = s
	return s, nil
}

// startSandbox takes a clean sandbox, and joins it to the workspace. The turn is held.
func (c *Call) startSandbox(ctx context.Context, want shape, freshJob string, replaces bool) (*liveSandbox, error) {
	w, m := c.workspace, c.workspace.manager
	opened, err := m.openBackend(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.reserve(w.tenant, replaces); err != nil {
		return nil, err
	}
	s := &liveSandbox{workspace: w, shape: want, started: time.Now(), freshJob: freshJob}
	for tries := 0; s.box == nil; tries++ {
		if s.plan, err = m.plan(c, c.Scope, opened.Describe(), want.onDisk); err == nil {
			err = c.followHost()
		}
		if err == nil {
			s.box, err = opened.pool.Take(ctx, s.plan.spec, freshJob != "" || !c.Scope.personal())
		}
		if s.plan != nil && !s.plan.current() {
			if s.box != nil {
				s.box.Close("its masks were out of date")
			}
			s.box, err = nil, nil
			if tries == 3 {
				err = &sandbox.Unavailable{
					Reason: "hidden or protected files in a mount keep changing; try again when they have settled",
				}
			}
		}
		if err != nil {
			m.unreserve(w.tenant)
			return nil, err
		}
	}
	s.planMirrors()
	return s, s.join(c)
}
