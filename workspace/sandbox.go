package workspace

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// liveSandbox is a sandbox that serves a workspace: its main one, or that of one fresh job.
type liveSandbox struct {
	workspace *Workspace
	box       *sandbox.Box
	plan      *plan
	shape     shape
	started   time.Time
	freshJob  string
	// approvedFor is the token of the last call that it was found fit for, whose approvals its mounts rest on.
	approvedFor atomic.Pointer[capabilities.Authority]
	lapsed      atomic.Bool // its processes were killed for a mount
	saved       atomic.Bool // it ended with all its changes on the host
	outOfDate   bool        // its review mounts can't be followed; the turn guards it
	session     *egress.Session
	jobs        jobs
	mirrors     mirrors

	endReported atomic.Bool // a result has told of its end
	discarded   atomic.Bool // its files end with it
	cpu, memory atomic.Int64
	ending      sync.Once
}

const (
	// answerWithin is how long a guest may take beyond what a request allows.
	answerWithin = 30 * time.Second
	// transferWithin is the same for a request that carries files.
	transferWithin = 30 * time.Minute
	// replyFirst lets a fresh call's reply go out before the end of its sandbox competes for the CPU.
	replyFirst = 3 * time.Millisecond
	wasFresh   = "it was fresh"
)

// afterAwake calls late once d has passed, unless stop comes first. The last seconds are counted one by one, so
// that a server that was asleep gives an answer the time to arrive.
func afterAwake(d time.Duration, late func()) (stop func()) {
	const counted = 15
	var stopped atomic.Bool
	timer := time.AfterFunc(d-counted*time.Second, func() {
		for range counted {
			time.Sleep(time.Second)
			if stopped.Load() {
				return
			}
		}
		late()
	})
	return func() {
		stopped.Store(true)
		timer.Stop()
	}
}

// request sends what the guest answers by itself, and destroys a sandbox that does not in time. It is never
// cancelled, since its reply may carry what jobs have spent.
func (s *liveSandbox) request(request wire.Request) (wire.Reply, error) {
	allowed := answerWithin
	if request.Run != nil {
		allowed += request.Run.Wait
	}
	defer afterAwake(allowed, func() { s.box.Close("its guest stopped answering") })()
	reply, err := s.box.Do(context.Background(), request, nil, nil)
	if reply.Job != nil {
		s.account(reply.Job.Usage)
	} else if reply.Usage != nil {
		s.account(*reply.Usage)
	}
	return reply, err
}

// order is request for what the guest must obey.
func (s *liveSandbox) order(request wire.Request) {
	if _, err := s.request(request); err != nil {
		s.box.Close("its guest did not obey")
	}
}

func (s *liveSandbox) usage() (*wire.Usage, error) {
	reply, err := s.request(wire.Request{Op: wire.OpUsage})
	if err == nil && reply.Usage == nil {
		err = wire.ErrProtocol
	}
	return reply.Usage, err
}

var errSlow = &sandbox.Failure{Message: "the file operation took too long and was given up, though it may yet take effect; " +
	"the sandbox and its files are as they were, so name fewer files or use run_command"}

// fileRequest sends an operation whose time depends on the files. One that is too slow fails alone, if the guest
// still answers.
func (s *liveSandbox) fileRequest(
	ctx context.Context,
	request wire.Request,
	upload io.Reader,
	download io.Writer,
) (wire.Reply, error) {
	allowed := answerWithin
	if upload != nil || download != nil || request.Op == wire.OpCommit || request.Op == wire.OpDiscard {
		allowed = transferWithin
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer afterAwake(allowed, func() {
		cancel(errSlow)
		_, _ = s.usage()
	})()
	return s.box.Do(ctx, request, upload, download)
}

// join connects a sandbox to the proxy and to its workspace.
func (s *liveSandbox) join(c *Call) error {
	w, m := s.workspace, s.workspace.manager
	s.jobs.last = c
	s.approvedFor.Store(c.Authority)
	if s.writesToHome() {
		w.disk.noteSpace(m.Config.Home)
	}
	s.session = m.Proxy.Session(judge{jobs: &s.jobs}, c.Scope.Secrets, s.plan.spec.CA)
	s.box.Listen(sandbox.Listener{Proxy: s.serveProxy, Tripwire: s.tripped, Changed: s.mirrors.wake})
	w.mu.Lock()
	was := w.state
	if was == idle {
		w.state = running
	}
	w.sandboxes = append(w.sandboxes, s)
	if was != closed {
		m.workers.Go(s.watch)
		if s.box.Handle != "" {
			m.workers.Go(s.removeUnlessTaken)
		}
	}
	w.mu.Unlock()
	switch was {
	case closed:
		s.end(serverStopped)
		return &sandbox.Unavailable{Reason: serverStopped}
	case frozen:
		s.order(wire.Request{Op: wire.OpFreeze})
	}
	select {
	case m.started <- struct{}{}:
	default:
	}
	return nil
}

// watch runs what guards the host from the sandbox, for as long as that lives.
func (s *liveSandbox) watch() {
	var guards sync.WaitGroup
	if len(s.plan.masked) > 0 && !s.box.CopiesMounts {
		guards.Go(s.watchMasks)
	}
	if s.writesToHome() {
		guards.Go(s.watchDisk)
	}
	if s.mirrors.news != nil {
		guards.Go(s.watchChanges)
	}
	guards.Wait()
}

// sleep reports false if the sandbox ended first.
func (s *liveSandbox) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.box.Ended():
		return false
	}
}

// stop ends the sandbox once what it has done is on the host. The turn is held.
func (s *liveSandbox) stop(reason string) {
	if s.box.Gone() == nil && s.jobs.lingering() {
		_, _ = s.usage()
	}
	if s.box.Gone() == nil && s.mirrors.news != nil {
		s.order(wire.Request{Op: wire.OpFreeze})
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if _, err := s.pull(ctx); err != nil {
			s.workspace.tell("the sandbox's last changes could not be saved before it ended: " + err.Error())
			s.workspace.manager.Log.Error().Err(err).Msg("saving a sandbox's last changes")
		} else {
			s.saved.Store(s.box.Gone() == nil)
		}
	}
	s.end(reason)
}

// end frees the sandbox's place at once, and destroys it in the background.
func (s *liveSandbox) end(reason string) {
	s.ending.Do(func() {
		w, m := s.workspace, s.workspace.manager
		if gone := s.box.Gone(); gone != nil {
			reason = gone.Reason
		}
		w.mu.Lock()
		w.sandboxes = slices.DeleteFunc(w.sandboxes, func(other *liveSandbox) bool { return other == s })
		wasMain := w.main == s
		if wasMain {
			w.main = nil
		}
		if len(w.sandboxes) == 0 && w.state != closed {
			w.state = idle
		}
		w.mu.Unlock()
		if wasMain && !s.endReported.Load() {
			w.tell(s.lossNotice(reason))
		}
		m.unreserve(w.tenant)
		s.session.Cut()
		m.workers.Go(func() {
			if reason == wasFresh && !s.jobs.lingering() {
				time.Sleep(replyFirst)
			}
			s.box.Close(reason)
		})
	})
}

func (s *liveSandbox) lossNotice(reason string) string {
	if s.shape.onDisk && !s.discarded.Load() {
		return "the sandbox ended because " + reason + "; its variables, jobs and /tmp were lost, and calls now go to a new one with the same files and packages"
	}
	return "the sandbox ended because " + reason + "; its variables, jobs and files outside mounts were lost, and calls now go to a new one"
}

// targets lists where the sandbox's mounts are.
func (s *liveSandbox) targets() []string {
	var targets []string
	for _, mount := range s.plan.spec.Mounts {
		targets = append(targets, mount.Target)
	}
	return targets
}

// pack writes the files of /workspace, without the mounts.
func (s *liveSandbox) pack(ctx context.Context, archive io.Writer) error {
	file := &wire.File{Paths: []string{wire.Workspace}, Except: append(s.targets(), wire.Workspace+"/"+wire.Staged)}
	_, err := s.fileRequest(ctx, wire.Request{Op: wire.OpPack, File: file}, nil, archive)
	return err
}

func isGone(err error) bool {
	_, gone := errors.AsType[*sandbox.Gone](err)
	return gone
}
