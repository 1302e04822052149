package workspace

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// A restore is all or nothing. First everything is read and set aside, which can fail or be cancelled and changes
// nothing. Then the record names the source, and the parts are put in place. If the server dies just then, the
// next call does the restore again.

// Source is what a restore reads: a checkpoint, whose files replace the workspace's, or another workspace, whose
// files go on top of them.
type Source = storage.Source

// staged is a restore that is ready to be put in place.
type staged struct {
	sandbox *liveSandbox
	replace bool
	files   bool
	reviews []*view.Snapshot
}

// Restore brings in a source's files and changes, and takes on its labels.
func (c *Call) Restore(ctx context.Context, from Source) (Dropped, error) {
	w := c.workspace
	w.turn.Lock()
	defer w.turn.Unlock()
	s, err := c.readySandbox(ctx)
	if err != nil {
		return Dropped{}, c.explain(err)
	}
	ready, err := c.stage(ctx, s, from)
	defer ready.discard()
	if err == nil {
		_, err = s.pull(ctx)
	}
	var dropped Dropped
	if err == nil {
		dropped, err = c.saveBefore(ctx, "restore")
	}
	if err == nil {
		err = c.commit(context.WithoutCancel(ctx), ready, from)
	}
	if err != nil {
		return Dropped{}, c.explain(err)
	}
	if !ready.files {
		dropped.Files = false
	}
	c.pruneAutomatic(ctx)
	return dropped, nil
}

// finishRestore does again a restore that was cut short. The turn is held.
func (c *Call) finishRestore(ctx context.Context, s *liveSandbox) {
	w := c.workspace
	from := w.folder.Record().Restoring
	if from == nil || c.Withheld {
		return
	}
	ready, err := c.stage(ctx, s, *from)
	defer ready.discard()
	if err == nil {
		err = c.commit(context.WithoutCancel(ctx), ready, *from)
	}
	name := from.Checkpoint + from.Workspace
	if err != nil {
		w.tell(fmt.Sprintf("the restore of %s was cut short and can't be finished (%v), so the files are a mix of before and after; "+
			"restore a checkpoint, or use reset_sandbox", name, err))
		return
	}
	w.tell("the restore of " + name + " was cut short, and has now been finished")
}

// open gives a source's content in the form of a checkpoint's, and its labels.
func (c *Call) open(ctx context.Context, from Source) (content io.Reader, labels []string, done func() error, err error) {
	m := c.workspace.manager
	if from.Workspace != "" {
		return c.openWorkspace(from.Workspace)
	}
	all, err := c.checkpoints(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	var saved store.Checkpoint
	err = store.ErrNotFound
	if i := slices.IndexFunc(all, func(checkpoint store.Checkpoint) bool { return checkpoint.Name == from.Checkpoint }); i >= 0 {
		saved, content, err = m.Store.OpenCheckpoint(ctx, all[i].Owner, from.Checkpoint)
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil, nil, &sandbox.Failure{Message: "you have no checkpoint of that name, or it has expired; sandbox_info lists yours"}
	} else if err != nil {
		return nil, nil, nil, err
	}
	unzipped, err := gzip.NewReader(content)
	return unzipped, saved.Labels, func() error { return nil }, err
}

func (c *Call) openWorkspace(id string) (content io.Reader, labels []string, done func() error, err error) {
	m := c.workspace.manager
	records, err := c.visible()
	if err != nil {
		return nil, nil, nil, err
	}
	i := slices.IndexFunc(records, func(r storage.Record) bool { return r.ID == id })
	if i < 0 || id == c.ID() {
		return nil, nil, nil, &sandbox.Failure{Message: "you have no other workspace of that id, or it has expired; sandbox_info lists yours"}
	}
	r := records[i]
	source := &saving{from: m.home.Stored(r)}
	source.files = func(archive io.Writer) error { return source.from.PackFiles(r.Placed, archive) }
	mounts := c.reviewMounts()
	for _, pending := range m.home.Contents(r).Reviews {
		if changes := changesOf(pending, mounts); changes.Unmounted && changes.undelivered() {
			c.workspace.tell(fmt.Sprintf("not copied, and still in the workspace %s: %s", id, changes))
		} else if changes.undelivered() {
			source.addReview(changes.Mount, pending.Folder)
		}
	}
	content, finish := piped(source.write)
	return content, r.Labels, func() error {
		err := finish()
		if source.lostGit {
			c.workspace.tell("git's own data was too large to copy, so its commits are still only in the workspace " + id)
		}
		// A workspace that is in use may have taken on a label while it was being read.
		again, readErr := c.visible()
		if i := slices.IndexFunc(again, func(r storage.Record) bool { return r.ID == id }); i >= 0 {
			readErr = c.takeLabels(again[i].Labels)
		}
		return errors.Join(err, readErr)
	}, nil
}

// takeLabels comes before the data that they describe.
func (c *Call) takeLabels(labels []string) error {
	w := c.workspace
	before := len(w.currentLabels())
	if w.addLabels(labels); len(w.currentLabels()) == before {
		return nil
	}
	// What was allowed to connect under the old labels must be judged again.
	w.cutConnections()
	return errors.Join(c.keepRecord(false), w.leaveHandle(w.manager.ctx, c.sandbox))
}

// stage gives a value that must be discarded, even beside an error. The turn is held.
func (c *Call) stage(ctx context.Context, s *liveSandbox, from Source) (ready *staged, err error) {
	ready = &staged{sandbox: s, replace: from.Workspace == ""}
	content, labels, done, err := c.open(ctx, from)
	if err != nil {
		return ready, err
	}
	defer func() {
		if sourceErr := done(); sourceErr != nil {
			err = sourceErr
		}
	}()
	reader := bufio.NewReader(content)
	var header checkpointHeader
	line, err := reader.ReadBytes('\n')
	if err != nil || json.Unmarshal(line, &header) != nil || header.Version < 1 || header.Version > checkpointVersion {
		return ready, errors.Join(errors.New("the checkpoint is damaged, or a newer Glovebox made it"), err)
	}
	if err := c.stageReviews(ready, header, reader); err != nil {
		return ready, err
	}
	if err := c.takeLabels(labels); err != nil || header.NoFiles {
		return ready, err
	}
	ready.files = true
	c.workspace.disk.pause()
	room, limit := s.plan.spec.Limits.Disk, LimitDisk
	if s.box.Files == sandbox.Bound {
		room, limit = c.roomToRestore(ready.replace)
	}
	archive := &boundedReader{reader, max(room, 0) + 1<<20, &sandbox.Failure{Message: "nothing was restored, as its files don't fit", Limit: limit}}
	_, err = s.fileRequest(ctx, wire.Request{Op: wire.OpStage, File: &wire.File{Path: wire.Workspace, Except: s.targets()}}, archive, nil)
	if archive.room < 0 {
		return ready, exact{archive.tooMuch}
	} else if failure, failed := errors.AsType[*sandbox.Failure](err); failed {
		return ready, &sandbox.Failure{Message: "nothing was restored: " + failure.Message, Limit: failure.Limit}
	}
	return ready, err
}

// roomToRestore lets the files that a restore replaces give up their share of the limit and the quota. On the
// host's disk both must fit for a moment.
func (c *Call) roomToRestore(replace bool) (room int64, limit string) {
	w := c.workspace
	size, _ := w.folder.Measure()
	var freed int64
	if replace {
		_, freed = w.folder.CountFiles(nil, 1<<60)
	}
	room, limit = int64(c.Scope.Limits.Disk)-size.Own+freed, LimitDisk
	if left := w.manager.quotaLeft(w.tenant) + w.disk.total.Load() - size.Total + freed; left < room {
		room, limit = left, LimitQuota
	}
	if left := storage.Room(w.manager.Config.Home); left < room {
		room, limit = left, LimitHostDisk
	}
	// A checkpoint that is no larger than what it replaces makes nothing worse.
	if limit != LimitHostDisk {
		room = max(room, freed)
	}
	return room, limit
}

func (c *Call) stageReviews(ready *staged, header checkpointHeader, r io.Reader) error {
	mounts := c.reviewMounts()
	var bytes int64
	for i, name := range header.Reviews {
		folder := name
		if i < len(header.Folders) {
			folder, name = filepath.Base(header.Folders[i]), mounts[header.Folders[i]]
		}
		if !slices.Contains(c.Scope.ReviewMounts(), name) {
			if changes, err := view.Skip(r); err != nil {
				return err
			} else if changes > 0 {
				return &Refusal{"the checkpoint holds changes to the review mount " + folder + ", which you no longer have; use request_access, or have it mounted again"}
			}
			continue
		}
		copied, err := c.copyOf(c.Scope.Mounts[name])
		if err != nil {
			return err
		}
		snapshot, err := copied.Receive(r)
		if err != nil {
			return err
		}
		ready.reviews, bytes = append(ready.reviews, snapshot), bytes+snapshot.Bytes()
	}
	if bytes > 0 && bytes > storage.Room(c.workspace.manager.Config.Home) {
		return &sandbox.Failure{Message: "nothing was restored, as its changes don't fit", Limit: LimitHostDisk}
	}
	return nil
}

func (ready *staged) discard() {
	s := ready.sandbox
	for _, snapshot := range ready.reviews {
		s.workspace.manager.failed("clearing up after a restore", snapshot.Close())
	}
	if ready.files {
		// What stays is removed when the next sandbox starts.
		_, _ = s.fileRequest(context.Background(), wire.Request{Op: wire.OpDiscard, File: &wire.File{Path: wire.Workspace}}, nil, nil)
		s.workspace.disk.resume()
	}
}

func (c *Call) commit(ctx context.Context, ready *staged, from Source) error {
	w, s := c.workspace, ready.sandbox
	note := func(from *Source) error {
		if c.Withheld || !w.folder.OnDisk() {
			return nil
		}
		return w.folder.Save(func(r *storage.Record) { r.Restoring = from })
	}
	if err := note(&from); err != nil {
		return err
	}
	defer w.disk.hostWrote()
	err := s.exchange(ctx, func() error {
		for _, snapshot := range ready.reviews {
			if err := snapshot.Restore(ready.replace); err != nil {
				return err
			}
		}
		return c.followHost()
	})
	if err == nil && ready.files {
		request := wire.Request{Op: wire.OpCommit, File: &wire.File{Path: wire.Workspace, Except: s.targets(), Clear: ready.replace}}
		if _, err = s.fileRequest(ctx, request, nil, nil); err == nil {
			_, err = s.pull(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("the restore was cut short, and the next call will finish it: %w", err)
	}
	return note(nil)
}
