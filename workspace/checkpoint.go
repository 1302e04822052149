package workspace

import (
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// A checkpoint is gzip over: this header as one line of JSON, each review mount's saved changes in the header's
// order, and unless NoFiles is set, a tar archive of /workspace.
type checkpointHeader struct {
	Version int      `json:"version"`
	Reviews []string `json:"reviews"`
	// Folders has the real path of each of Reviews. Version 1 has only their names.
	Folders []string `json:"folders,omitempty"`
	NoFiles bool     `json:"no_files,omitempty"`
}

const checkpointVersion = 2

// saving is what goes into a checkpoint.
type saving struct {
	from    storage.Stored
	header  checkpointHeader
	files   func(io.Writer) error // nil to leave them out
	lostGit bool                  // set by write, when commits were too large to go in
}

func (s *saving) addReview(name, folder string) {
	if _, err := os.Stat(view.WorkOf(s.from.Review(folder))); err == nil {
		s.header.Reviews, s.header.Folders = append(s.header.Reviews, name), append(s.header.Folders, folder)
	}
}

func (s *saving) write(w io.Writer) error {
	s.header.Version, s.header.NoFiles = checkpointVersion, s.files == nil
	if err := json.NewEncoder(w).Encode(s.header); err != nil {
		return err
	}
	for _, folder := range s.header.Folders {
		withGit, err := view.Save(s.from.Review(folder), w)
		if err != nil {
			return err
		}
		s.lostGit = s.lostGit || !withGit
	}
	if s.files == nil {
		return nil
	}
	return s.files(w)
}

// piped gives what write produces as a reader. done ends it, and gives write's own error.
func piped(write func(io.Writer) error) (r io.Reader, done func() error) {
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(writer)
		writer.CloseWithError(err)
		written <- err
	}()
	return reader, func() error {
		reader.Close()
		if err := <-written; !errors.Is(err, io.ErrClosedPipe) {
			return err
		}
		return nil
	}
}

// ownReviews starts a saving with the changes in the call's review mounts.
func (c *Call) ownReviews() *saving {
	s := &saving{from: c.workspace.folder.Stored}
	for _, name := range c.Scope.ReviewMounts() {
		s.addReview(name, realPath(c.Scope.Mounts[name].Path))
	}
	return s
}

// checkpointOwner keeps apart the checkpoints of the self-signed token's projects, which may well use one name.
func (c *Call) checkpointOwner() string {
	if c.SelfSigned {
		return c.workspace.key.owner + "/" + c.ID()
	}
	return c.workspace.key.owner
}

// overQuota is the refusal of a checkpoint that does not fit.
type overQuota struct{ *Refusal }

func (q overQuota) Unwrap() error { return q.Refusal }

// store saves a checkpoint within the quota, counting on freed bytes that are about to go.
func (c *Call) store(ctx context.Context, owner, name string, content *saving, freed int64) (store.Checkpoint, error) {
	m := c.workspace.manager
	reader, done := piped(func(w io.Writer) error {
		zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
		if err := content.write(zipped); err != nil {
			return err
		}
		return zipped.Close()
	})
	quota, onHost := c.roomBesideStore()+freed, c.workspace.hostLeft()
	if !m.Store.Shared() {
		reader = &boundedReader{
			reader,
			onHost,
			&sandbox.Failure{Message: "there is no room for the checkpoint", Limit: LimitHostDisk},
		}
	}
	saved, err := m.Store.SaveCheckpoint(ctx, store.Checkpoint{
		Owner: owner, Caller: c.storeCaller(), Name: name, Labels: c.Labels(),
		Expires: time.Now().Add(m.Config.Storage.CheckpointTTL.D()),
	}, reader, quota)
	if writeErr := done(); errors.Is(err, store.ErrQuota) {
		return saved, overQuota{
			&Refusal{
				fmt.Sprintf(
					"the checkpoint would take you over your storage quota of %s; delete files, or save over an older checkpoint's name",
					m.Config.Storage.Quota,
				),
			},
		}
	} else if err != nil {
		return saved, cmp.Or(writeErr, err)
	}
	return saved, nil
}

// Checkpoint stores the workspace's files and changes under a name.
func (c *Call) Checkpoint(ctx context.Context, name string) (store.Checkpoint, error) {
	w := c.workspace
	if err := c.mayStore("checkpoints"); err != nil {
		return store.Checkpoint{}, err
	}
	w.turn.Lock()
	defer w.turn.Unlock()
	s, err := c.readySandbox(ctx)
	if err == nil {
		err = c.finishRestore(ctx, s)
	}
	if err != nil {
		return store.Checkpoint{}, c.explain(err)
	}
	w.countNow()
	content := c.ownReviews()
	content.files = func(archive io.Writer) error {
		// Files can be sparse, and a guest can lie, so the archive is bounded here.
		return s.pack(ctx, &Bounded{W: archive, Room: 2*int64(c.Scope.Limits.Disk) + 1<<20})
	}
	saved, err := c.store(ctx, c.checkpointOwner(), name, content, 0)
	if _, full := errors.AsType[overQuota](err); full && c.removeSpares(ctx, 0, 0) > 0 {
		w.tell("automatic checkpoints that held only files were removed, to make room")
		saved, err = c.store(ctx, c.checkpointOwner(), name, content, 0)
	}
	c.countCheckpoints(ctx)
	if err == nil && content.lostGit {
		w.tell("git's own data was too large for the checkpoint, so it has your changed files but not your commits")
	}
	return saved, c.explain(err)
}

// checkpoints lists the caller's, the best of each name first: those of this server's workspaces, then the latest.
func (c *Call) checkpoints(ctx context.Context) ([]store.Checkpoint, error) {
	w, m := c.workspace, c.workspace.manager
	all, err := m.Store.Checkpoints(ctx, c.storeCaller())
	// A token's exact grant owned its checkpoints in version 1 of the store.
	owners := append(c.owners(), c.Authority.Owner)
	here := map[string]bool{}
	for _, other := range m.openOf(w.tenant) {
		here[other.key.owner+"/"+other.id()] = true
	}
	var near, far []store.Checkpoint
	for _, checkpoint := range all {
		switch owner, _, _ := strings.Cut(checkpoint.Owner, "/"); {
		case !slices.Contains(owners, owner):
		case here[checkpoint.Owner]:
			near = append(near, checkpoint)
		default:
			far = append(far, checkpoint)
		}
	}
	return append(near, far...), err
}

// Checkpoints lists the names of the caller's.
func (c *Call) Checkpoints(ctx context.Context) ([]string, error) {
	all, err := c.checkpoints(ctx)
	names := []string{}
	for _, checkpoint := range all {
		names = append(names, checkpoint.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}
