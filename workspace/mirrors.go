package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/mirror"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// mirrors are the folders of a sandbox that can't be bound to the host's. The workspace's turn guards all but news.
type mirrors struct {
	own, reviews []*mirror.Mirror
	origins      map[string]string // what each review began with, for a replica that takes over
	used         int64             // what its own files took at the last pull
	allowed      int64             // what its own files may take before that counts as growth past the limit
	news         chan struct{}     // nil when there is nothing to mirror
}

func (m *mirrors) wake() {
	select {
	case m.news <- struct{}{}:
	default:
	}
}

func (s *liveSandbox) ownMirrors() []*mirror.Mirror {
	folder := s.workspace.folder
	except := append(s.targets(), path.Join(wire.Workspace, wire.Staged))
	for _, decoy := range s.plan.spec.Guardian.Tripwires {
		except = append(except, path.Clean(decoy))
	}
	return []*mirror.Mirror{
		{Source: folder.Own(sandbox.FilesDir), Target: wire.Workspace, Except: except, Owner: sandbox.Owner()},
		{Source: folder.Own(sandbox.HomeDir), Target: wire.Home, Except: except, Owner: sandbox.Owner()},
		{Target: "/tmp", Except: append(except, wire.Home, wire.Support)},
	}
}

func mountMirror(mount sandbox.Mount) *mirror.Mirror {
	return &mirror.Mirror{
		Source: mount.Source,
		Target: mount.Target,
		Mount:  true,
		Hidden: slices.Concat(mount.HiddenFiles, mount.HiddenDirs),
		Owner:  -1,
	}
}

func (s *liveSandbox) planMirrors() {
	m := &s.mirrors
	if s.shape.onDisk && s.box.Files != sandbox.Bound {
		m.own = s.ownMirrors()
	}
	for _, mount := range s.plan.spec.Mounts {
		if s.box.CopiesMounts && mount.Claim == "" && mount.Writable {
			m.reviews = append(m.reviews, mountMirror(mount))
		}
	}
	if len(m.own)+len(m.reviews) > 0 {
		m.news = make(chan struct{}, 1)
	}
}

// guest sends a mirror's requests. Files can be sparse and a guest can lie, so what comes back is bounded here.
func (s *liveSandbox) guest(ctx context.Context, request wire.Request, upload io.Reader, download io.Writer) (wire.Reply, error) {
	if download != nil {
		const forHeaders = 1 << 30
		download = &Bounded{W: download, Room: 2*s.plan.spec.Limits.Disk + forHeaders}
	}
	return s.fileRequest(ctx, request, upload, download)
}

// loadMounts copies the mounts into a sandbox that can't be shown them. An ro mount then stays as it was.
func (s *liveSandbox) loadMounts(ctx context.Context) error {
	if !s.box.CopiesMounts {
		return nil
	}
	all := slices.Clone(s.mirrors.reviews)
	for _, mount := range s.plan.spec.Mounts {
		if mount.Claim == "" && !mount.Writable {
			all = append(all, mountMirror(mount))
		}
	}
	for _, m := range all {
		if err := m.Push(ctx, s.guest); err != nil {
			return &sandbox.Unavailable{Reason: fmt.Sprintf("copying in %s, which must fit the disk limit: %v", m.Target, err)}
		}
	}
	return nil
}

func (s *liveSandbox) pushOwn(ctx context.Context) error {
	all := s.mirrors.own
	if all == nil {
		all = s.ownMirrors()
	}
	for _, m := range all {
		if m.Source != "" {
			if err := m.Push(ctx, s.guest); err != nil {
				return err
			}
			s.mirrors.allowed += m.Used()
			s.mirrors.used += m.Used()
		}
	}
	return nil
}

// startMirrors has the guest watch for changes from now on, when no code has run yet.
func (s *liveSandbox) startMirrors() error {
	if s.mirrors.news == nil {
		return nil
	}
	_, err := s.request(wire.Request{Op: wire.OpChanges})
	return err
}

// exchange brings the sandbox's changes to the host, runs work on the review copies, and takes work's changes
// back. The turn is held, and s may be nil.
func (s *liveSandbox) exchange(ctx context.Context, work func() error) error {
	if s == nil || len(s.mirrors.reviews) == 0 {
		return work()
	}
	if _, err := s.pull(ctx); err != nil {
		return err
	}
	err := work()
	for _, m := range s.mirrors.reviews {
		if s.box.Gone() == nil {
			err = errors.Join(err, s.excuse(m.Push(ctx, s.guest), "some of the host's changes have not reached "+m.Target))
		}
	}
	return err
}

// excuse turns what code can bring about, such as too many files, into a notice. As an error it would also refuse
// the call that puts it right. The next exchange tries again.
func (s *liveSandbox) excuse(err error, consequence string) error {
	if _, failed := errors.AsType[*sandbox.Failure](blameFullDisk(err)); failed {
		s.workspace.tell(fmt.Sprintf("%s: %.300s", consequence, err))
		return nil
	}
	return err
}

// pull brings the sandbox's changes to the host, and names a limit that they passed. The turn is held, and s may
// be nil.
func (s *liveSandbox) pull(ctx context.Context) (limit string, err error) {
	if s == nil || s.mirrors.news == nil || s.box.Gone() != nil {
		return "", nil
	}
	reply, err := s.request(wire.Request{Op: wire.OpChanges})
	if err != nil {
		return "", err
	}
	for _, m := range slices.Concat(s.mirrors.reviews, s.mirrors.own) {
		err = errors.Join(err, s.excuse(s.pullOne(ctx, m, reply.Paths), "some changes in "+m.Target+" are not saved yet"))
	}
	var used int64
	for _, m := range s.mirrors.own {
		used += m.Used()
	}
	grew := used > s.mirrors.used+tolerance
	s.mirrors.used = used
	if s.box.Files == sandbox.InImage && grew && storage.SpaceOn(s.workspace.manager.Config.Home).Full() {
		// Only the image's end gives its space back, and what the guest writes meanwhile is lost unseen.
		s.end("it filled the host's disk")
		return LimitHostDisk, err
	}
	over := used > max(s.plan.spec.Limits.Disk, s.mirrors.allowed+tolerance)
	if over || used < s.mirrors.allowed {
		s.mirrors.allowed = used
	}
	if over {
		s.workspace.overran(LimitDisk)
		return LimitDisk, err
	}
	return "", err
}

func (s *liveSandbox) pullOne(ctx context.Context, m *mirror.Mirror, changed []string) error {
	w := s.workspace
	underLimit, before := s.plan.spec.Limits.Disk, m.Stored()
	sharing := s.mirrors.own
	if m.Mount {
		sharing = []*mirror.Mirror{m}
	}
	for _, other := range sharing {
		underLimit -= other.Stored()
	}
	room, bound := w.spaceLeft(underLimit, 0)
	unsaved, err := m.Pull(ctx, s.guest, changed, room)
	w.disk.total.Add(m.Stored() - before)
	if len(unsaved.Unreadable) > 0 {
		w.tell("these can't be read, so changes to them are neither saved nor reviewed: " + Few(unsaved.Unreadable))
	}
	if len(unsaved.TooLarge) > 0 {
		w.tell(
			"these are not saved, and will end with the sandbox, as " + w.manager.describeLimit(
				bound,
				s.plan.spec.Limits.Disk,
			) + ": " + Few(
				unsaved.TooLarge,
			),
		)
	}
	return err
}

// watchChanges saves what jobs write between calls. It rests in proportion to what a pull costs.
func (s *liveSandbox) watchChanges() {
	w := s.workspace
	for rest := time.Duration(0); ; {
		select {
		case <-s.mirrors.news:
		case <-s.box.Ended():
			return
		}
		if !s.sleep(max(rest, 250*time.Millisecond)) {
			return
		}
		w.turn.Lock()
		began := time.Now()
		var err error
		if main, _ := w.live(); main == s || s.freshJob != "" {
			_, err = s.pull(w.manager.ctx)
		}
		rest = min(3*time.Since(began), time.Minute)
		w.turn.Unlock()
		if err != nil && !isGone(err) {
			w.manager.failed("saving a sandbox's changes", err)
			rest = max(rest, 5*time.Second)
			s.mirrors.wake()
		}
	}
}
