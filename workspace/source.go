package workspace

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// Source is what a restore reads: a checkpoint, whose files replace the workspace's, or another workspace, whose
// files go on top of them.
type Source = storage.Source

// resolve finds a source, and takes on its labels before the call gets its sandbox, as they may forbid one that stores.
func (c *Call) resolve(ctx context.Context, from Source) (found storage.Journal, err error) {
	w := c.workspace
	var labels []string
	found.Source = from
	if from.Workspace != "" {
		var r storage.Record
		r, err = c.findWorkspace(from.Workspace)
		labels = r.Labels
	} else {
		var saved store.Checkpoint
		saved, err = c.findCheckpoint(ctx, from.Checkpoint)
		labels, found.Owner = saved.Labels, saved.Owner
	}
	if err != nil {
		return found, err
	}
	c.addLabels(labels)
	c.Judged = union(c.Judged, labels)
	withheld := c.Withholds(c.Labels())
	w.mu.Lock()
	defer w.mu.Unlock()
	if withheld {
		c.Withheld = true
	}
	return found, nil
}

// addLabels reports whether any was new.
func (c *Call) addLabels(labels []string) bool {
	w := c.workspace
	before := len(w.currentLabels())
	w.addLabels(labels)
	if len(w.currentLabels()) == before {
		return false
	}
	// What was allowed to connect under the old labels must be judged again.
	w.cutConnections()
	return true
}

var errNoCheckpoint = &sandbox.Failure{
	Message: "you have no checkpoint of that name, or it has expired; sandbox_info lists yours",
}

func (c *Call) findCheckpoint(ctx context.Context, name string) (store.Checkpoint, error) {
	all, err := c.checkpoints(ctx)
	if i := slices.IndexFunc(all, func(saved store.Checkpoint) bool { return saved.Name == name }); i >= 0 {
		return all[i], nil
	} else if err == nil {
		err = errNoCheckpoint
	}
	return store.Checkpoint{}, err
}

func (c *Call) findWorkspace(id string) (storage.Record, error) {
	records, err := c.visible()
	if i := slices.IndexFunc(records, func(r storage.Record) bool { return r.ID == id }); i >= 0 && id != c.ID() {
		return records[i], nil
	} else if err == nil {
		err = &sandbox.Failure{Message: "you have no other workspace of that id, or it has expired; sandbox_info lists yours"}
	}
	return storage.Record{}, err
}

// open gives a source's content in the form of a checkpoint's, and its labels.
func (c *Call) open(
	ctx context.Context,
	from storage.Journal,
) (content io.Reader, labels []string, done func() error, err error) {
	if from.Workspace != "" {
		return c.openWorkspace(ctx, from.Workspace)
	}
	saved, content, err := c.workspace.manager.Store.OpenCheckpoint(ctx, from.Owner, from.Checkpoint)
	if errors.Is(err, store.ErrNotFound) {
		err = errNoCheckpoint
	}
	if err == nil {
		content, err = gzip.NewReader(content)
	}
	return content, saved.Labels, func() error { return nil }, err
}

func (c *Call) openWorkspace(ctx context.Context, id string) (content io.Reader, labels []string, done func() error, err error) {
	m := c.workspace.manager
	r, err := c.findWorkspace(id)
	if err != nil {
		return nil, nil, nil, err
	}
	source := &saving{from: m.home.Stored(r)}
	switch j := source.from.Unfinished(); {
	case j != nil && j.Checkpoint != "":
		// Its files are a mix, and its next call will make them the checkpoint's.
		c.workspace.tell(
			fmt.Sprintf(
				"the workspace %s was in the middle of restoring %s, so that checkpoint is what was copied",
				id,
				j.Checkpoint,
			),
		)
		content, labels, done, err = c.open(ctx, *j)
		return content, union(labels, r.Labels), done, err
	case j == nil || !j.Reset:
		source.files = func(archive io.Writer) error { return source.from.PackFiles(r.Placed, archive) }
	}
	mounts := c.reviewMounts()
	for _, pending := range m.home.Contents(r).Reviews {
		if changes := changesOf(pending, mounts); changes.Unmounted && changes.undelivered() {
			c.workspace.tell(fmt.Sprintf("not copied, and still in the workspace %s: %s%s", id, changes, exportHint(id)))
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
		again, readErr := c.findWorkspace(id)
		if readErr == nil {
			readErr = c.takeLabels(again.Labels)
		}
		return errors.Join(err, readErr)
	}, nil
}

// takeLabels is for those that a source has gained since the call looked.
func (c *Call) takeLabels(labels []string) error {
	w := c.workspace
	if !c.addLabels(labels) {
		return nil
	}
	if !c.Withheld && c.Withholds(c.Labels()) {
		return &sandbox.Unavailable{Reason: "nothing was restored, as its source took on a label meanwhile; repeat the call"}
	}
	return errors.Join(c.keepRecord(false), w.leaveHandle(w.manager.ctx, c.sandbox))
}
