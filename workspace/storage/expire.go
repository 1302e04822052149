package storage

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/tree"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// abandonedAfter is when what a crash left is put in order, if no server has come back for it.
const abandonedAfter = time.Hour

// Overdue reports whether the workspace may hold something whose time is up.
func (r Record) Overdue(now time.Time) bool {
	expiring := func(p view.Pending) bool { return !p.Undelivered() }
	onlyLasting := r.Settled && !r.Contents.Files && r.Contents.Undelivered() &&
		!slices.ContainsFunc(r.Contents.Reviews, expiring)
	return now.After(r.Expires) && !onlyLasting
}

// Expire removes what is overdue, and reports whether the workspace is still there.
func (f *Folder) Expire() (kept bool, err error) {
	if !f.Record().Overdue(time.Now()) {
		return true, nil
	}
	return f.settle(nil)
}

func (f *Folder) settle(known []view.Pending) (kept bool, err error) {
	if _, err := f.FinishReset(); err != nil {
		return true, err
	}
	r := f.Record()
	expired := time.Now().After(r.Expires)
	contents := Contents{Reviews: f.reviews(known), Restoring: f.Unfinished() != nil && !expired}
	if expired {
		contents.Reviews = slices.DeleteFunc(contents.Reviews, func(p view.Pending) bool { return !p.Undelivered() })
		if err := f.keepOnly(contents.Reviews); err != nil {
			return true, err
		}
	}
	contents.Files = f.holdsFiles(r.Placed)
	if contents.Empty() && (expired || len(r.Jobs) == 0) {
		return false, f.Remove()
	}
	size, err := f.Measure()
	contents.Bytes = size.Total
	if err != nil {
		contents.Bytes = max(size.Total, r.Contents.Bytes)
	}
	return true, f.Save(func(r *Record) { r.Settled, r.Contents = true, contents })
}

func (f *Folder) keepOnly(reviews []view.Pending) error {
	doomed := []string{f.path(ownDir), f.path(incomingDir), f.path(privateDir)}
	copies, err := names(f.path(reviewDir))
	for _, name := range copies {
		// A copy that can't be read names no folder.
		if !slices.ContainsFunc(reviews, func(p view.Pending) bool { return p.Folder == "" || Digest(p.Folder) == name }) {
			doomed = append(doomed, f.path(reviewDir, name))
		}
	}
	return errors.Join(err, f.discard(doomed...))
}

// Sweep removes what has expired in the workspaces that no server is using.
func (h Home) Sweep(ctx context.Context) error {
	tenants, err := h.Tenants()
	for _, tenant := range tenants {
		ids, listErr := names(h.dir(tenant, ""))
		err = errors.Join(err, listErr)
		for _, id := range ids {
			if ctx.Err() != nil {
				return err
			}
			err = errors.Join(err, h.sweepOne(ctx, tenant, id))
		}
	}
	return err
}

func (h Home) sweepOne(ctx context.Context, tenant, id string) error {
	r, err := h.read(tenant, id)
	if errors.Is(err, fs.ErrNotExist) {
		if info, err := os.Stat(h.dir(tenant, id)); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			return tree.Remove(h.dir(tenant, id))
		}
		return nil
	}
	abandoned := !r.Settled && time.Since(r.LastUsed) > abandonedAfter
	if err != nil || r.Damage != "" || !abandoned && !r.Overdue(time.Now()) {
		return err
	}
	f, err := h.Claim(ctx, r, "")
	if errors.Is(err, ErrInUse) || errors.Is(err, ErrGone) || ctx.Err() != nil && f == nil {
		return nil
	} else if err != nil {
		return err
	}
	return f.Release(nil, nil)
}
