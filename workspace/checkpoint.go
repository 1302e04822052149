package workspace

import (
	"bufio"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// A checkpoint is gzip over: this header as one line of JSON, each review mount's saved changes in the
// header's order, and a tar archive of the workspace's own files.
type checkpointHeader struct {
	Version int      `json:"version"`
	Reviews []string `json:"reviews"`
}

const checkpointVersion = 1

// Checkpoint stores the workspace's files under a name.
func (v *Visit) Checkpoint(ctx context.Context, name string) (store.Checkpoint, error) {
	w := v.cell.warden
	if err := v.cell.mayStore("checkpoints"); err != nil {
		return store.Checkpoint{}, err
	}
	r, err := v.main(ctx)
	if err != nil {
		return store.Checkpoint{}, err
	}
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := v.writeCheckpoint(ctx, r, writer)
		writer.CloseWithError(err)
		written <- err
	}()
	saved, err := w.Store.SaveCheckpoint(ctx, store.Checkpoint{
		Owner: v.cell.owner, Subject: v.Authority.Subject, Name: name, Labels: w.Labels(v.cell.owner, v.Name, v.Scope),
		Expires: time.Now().Add(w.Config.Storage.CheckpointTTL.D()),
	}, reader, v.roomBesideStore(ctx))
	reader.Close()
	if writeErr := <-written; errors.Is(err, store.ErrQuota) {
		return saved, &Refusal{fmt.Sprintf("the checkpoint would take you over your storage quota of %s; delete files, or save over an older checkpoint's name", w.Config.Storage.Quota)}
	} else if writeErr != nil && !errors.Is(writeErr, io.ErrClosedPipe) {
		return saved, v.mourn(writeErr)
	}
	return saved, err
}

func (v *Visit) writeCheckpoint(ctx context.Context, r *room, w io.Writer) error {
	header := checkpointHeader{Version: checkpointVersion}
	for _, name := range v.Scope.MountNames() {
		if v.Scope.Mounts[name].Mode == capabilities.Review {
			header.Reviews = append(header.Reviews, name)
		}
	}
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	if err := json.NewEncoder(zipped).Encode(header); err != nil {
		return err
	}
	for _, name := range header.Reviews {
		if err := v.Review(ctx, name, func(copied *view.Copy) error { return copied.Save(zipped) }); err != nil {
			return err
		}
	}
	// Files can be sparse, and a guest can lie, so the archive is bounded here.
	if err := r.pack(ctx, &Bounded{W: zipped, Room: 2*int64(v.Scope.Limits.Disk) + 1<<20}); err != nil {
		return err
	}
	return zipped.Close()
}

// Bounded is a writer that fails past Room bytes.
type Bounded struct {
	W    io.Writer
	Room int64
}

// ErrTooLarge is Bounded's error.
var ErrTooLarge = &sandbox.Failure{Message: "the files are larger than the sandbox's disk limit allows; sparse files count in full", Limit: "disk"}

func (b *Bounded) Write(p []byte) (int, error) {
	if b.Room -= int64(len(p)); b.Room < 0 {
		return 0, ErrTooLarge
	}
	return b.W.Write(p)
}

// Checkpoints lists the owner's.
func (v *Visit) Checkpoints(ctx context.Context) ([]string, error) {
	all, err := v.cell.warden.Store.Checkpoints(ctx, v.cell.owner)
	names := []string{}
	for _, checkpoint := range all {
		names = append(names, checkpoint.Name)
	}
	return names, err
}

// Restore replaces the workspace's files with a checkpoint's, and takes on its labels.
func (v *Visit) Restore(ctx context.Context, name string) error {
	c, w := v.cell, v.cell.warden
	saved, content, err := w.Store.OpenCheckpoint(ctx, c.owner, name)
	if errors.Is(err, store.ErrNotFound) {
		return &sandbox.Failure{Message: "you have no checkpoint of that name, or it has expired; sandbox_info lists yours"}
	} else if err != nil {
		return err
	}
	unzipped, err := gzip.NewReader(content)
	if err != nil {
		return err
	}
	reader := bufio.NewReader(unzipped)
	var header checkpointHeader
	if line, err := reader.ReadBytes('\n'); err != nil || json.Unmarshal(line, &header) != nil || header.Version != checkpointVersion {
		return errors.New("the checkpoint is damaged, or a newer Glovebox made it")
	}
	if i := slices.IndexFunc(header.Reviews, func(name string) bool { return v.Scope.Mounts[name].Mode != capabilities.Review }); i >= 0 {
		return &Refusal{"the checkpoint holds changes to the review mount " + header.Reviews[i] + ", which you no longer have; use request_access"}
	}
	w.mu.Lock()
	c.labels = union(c.labels, saved.Labels)
	w.mu.Unlock()
	r, err := v.main(ctx)
	if err != nil {
		return err
	}
	// Code that is already running acts under its own call's labels, so it must not see what comes back.
	if len(saved.Labels) > 0 {
		r.witness.Store(&v.Witness)
		r.session.Cut()
	}
	for _, name := range header.Reviews {
		if err := v.Review(ctx, name, func(copied *view.Copy) error { return copied.Load(reader) }); err != nil {
			return err
		}
	}
	return v.mourn(r.unpack(ctx, reader))
}
