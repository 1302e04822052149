package workspace

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// A restore is all or nothing. First everything is read and set aside, which can fail or be cancelled and changes
// nothing. Then the record names the source, and the parts are put in place. If the server dies just then, the
// next call does the restore again.

// staged is a restore that is ready to be put in place.
type staged struct {
	sandbox *liveSandbox
	journal storage.Journal
	bytes   int64 // the most that it can add
	replace bool
	files   bool
	reviews []*view.Snapshot
}

// Restore brings in a source's files and changes, and takes on its labels.
func (c *Call) Restore(ctx context.Context, from Source) (Dropped, error) {
	w := c.workspace
	w.turn.Lock()
	defer w.turn.Unlock()
	journal, err := c.resolve(ctx, from)
	if err != nil {
		return Dropped{}, err
	}
	s, err := c.readySandbox(ctx)
	if err == nil {
		err = c.finishRestore(ctx, s)
	}
	if err != nil {
		return Dropped{}, c.explain(err)
	}
	ready, err := c.stage(ctx, s, journal)
	defer ready.discard()
	if err == nil {
		_, err = s.pull(ctx)
	}
	var dropped Dropped
	if err == nil {
		dropped, err = c.saveBefore(ctx, "restore")
	}
	if err == nil {
		err = c.commit(context.WithoutCancel(ctx), ready, dropped.Checkpoint)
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

// finishAnyRestore is finishRestore for a call that needs no main sandbox of its own. The turn is held.
func (c *Call) finishAnyRestore(ctx context.Context) error {
	if c.workspace.folder.Unfinished() == nil {
		return nil
	}
	s, err := c.readySandbox(ctx)
	if err == nil {
		err = c.finishRestore(ctx, s)
	}
	return c.explain(err)
}

// finishRestore does again a restore that was cut short. It has one try, since a later one would undo the work that
// came between. The turn is held.
func (c *Call) finishRestore(ctx context.Context, s *liveSandbox) error {
	w := c.workspace
	from := w.folder.Unfinished()
	if from == nil || from.Reset {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	ready, err := c.stage(ctx, s, *from)
	defer ready.discard()
	if err == nil {
		err = c.commit(ctx, ready, from.Before)
	}
	name := from.Checkpoint + from.Workspace
	switch {
	case isGone(err):
		return err
	case err != nil:
		w.tell(
			fmt.Sprintf(
				"the restore of %s was cut short and can't be finished (%v), so the files are a mix of before and after%s",
				name,
				err,
				bringsBack(from.Before),
			),
		)
		return w.folder.End()
	}
	w.tell("the restore of " + name + " was cut short, and has now been finished" + bringsBack(from.Before))
	return nil
}

// stage gives a value that must be discarded, even beside an error. The turn is held.
func (c *Call) stage(ctx context.Context, s *liveSandbox, from storage.Journal) (ready *staged, err error) {
	ready = &staged{sandbox: s, journal: from, replace: from.Workspace == ""}
	s.beforeRestore()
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
	if err := c.takeLabels(labels); err != nil {
		return ready, err
	}
	if err := c.stageReviews(ready, header, reader); err != nil || header.NoFiles {
		return ready, err
	}
	ready.files = true
	room, limit := s.spaceToRestore(ready.replace)
	archive := &boundedReader{
		reader,
		room + tolerance,
		&sandbox.Failure{Message: "nothing was restored, as its files don't fit", Limit: limit},
	}
	_, err = s.fileRequest(
		ctx,
		wire.Request{Op: wire.OpStage, File: &wire.File{Path: wire.Workspace, Except: s.targets()}},
		archive,
		nil,
	)
	// An entry takes up to eight times as much on disk as in the archive.
	ready.bytes += min(8*(room+tolerance-archive.room), room+tolerance)
	if archive.room < 0 {
		return ready, exact{archive.tooMuch}
	} else if failure, failed := errors.AsType[*sandbox.Failure](err); failed {
		return ready, &sandbox.Failure{Message: "nothing was restored: " + failure.Message, Limit: failure.Limit}
	}
	return ready, err
}

func (c *Call) stageReviews(ready *staged, header checkpointHeader, r io.Reader) error {
	mounts := c.reviewMounts()
	for i, name := range header.Reviews {
		folder := name
		if i < len(header.Folders) {
			folder, name = filepath.Base(header.Folders[i]), mounts[header.Folders[i]]
		}
		if !slices.Contains(c.Scope.ReviewMounts(), name) {
			if changes, err := view.Skip(r); err != nil {
				return err
			} else if changes > 0 {
				return &Refusal{
					"the checkpoint holds changes to the review mount " + folder + ", which you no longer have; use request_access, or have it mounted again",
				}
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
		ready.reviews = append(ready.reviews, snapshot)
		ready.bytes += snapshot.Bytes()
	}
	if ready.bytes > 0 && ready.bytes > c.workspace.hostLeft() {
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
		_, _ = s.fileRequest(
			context.Background(),
			wire.Request{Op: wire.OpDiscard, File: &wire.File{Path: wire.Workspace}},
			nil,
			nil,
		)
	}
	s.afterRestore(ready.bytes)
}

func (c *Call) commit(ctx context.Context, ready *staged, before string) error {
	w, s := c.workspace, ready.sandbox
	if !c.Withheld && w.folder.OnDisk() {
		ready.journal.Before = before
		if err := w.folder.Begin(ready.journal); err != nil {
			return err
		}
	}
	err := s.exchange(ctx, func() error {
		for _, snapshot := range ready.reviews {
			if err := snapshot.Restore(ready.replace); err != nil {
				return err
			}
		}
		return c.followHost()
	})
	if err == nil && ready.files {
		request := wire.Request{
			Op:   wire.OpCommit,
			File: &wire.File{Path: wire.Workspace, Except: s.targets(), Clear: ready.replace},
		}
		if _, err = s.fileRequest(ctx, request, nil, nil); err == nil {
			_, err = s.pull(ctx)
		}
	}
	if err != nil {
		return fmt.Errorf("the restore was cut short, and the next call will finish it: %w", err)
	}
	return w.folder.End()
}
