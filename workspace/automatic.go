package workspace

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// A checkpoint is made before each reset and restore. One that holds no unapplied change or commit is a spare: it
// gives way to later ones, and to the caller's own.
const (
	spareSuffix                     = "/spare" // of its owner
	sparesInAWorkspace, sparesInAll = 10, 100
	// largestAutomatic bounds the files that go into one, since the call waits for it.
	largestAutomatic = 256 << 20
)

// Dropped says what a reset or a restore did away with, and what brings it back.
type Dropped struct {
	Changes    []Changes
	Files      bool
	Checkpoint string // "" when none could be made
	FilesSaved bool
}

// saveBefore makes a checkpoint of what is about to be dropped, from the host's side. If undelivered work can't be
// saved, it refuses once. The turn is held.
func (c *Call) saveBefore(ctx context.Context, act string) (Dropped, error) {
	w := c.workspace
	var dropped Dropped
	if !w.folder.OnDisk() {
		return dropped, nil
	}
	content, mounts, placed := c.ownReviews(), c.reviewMounts(), w.folder.Record().Placed
	commits := false
	for _, folder := range content.header.Folders {
		if pending := view.Inspect(w.folder.Review(folder)); pending.Undelivered() {
			dropped.Changes, commits = append(dropped.Changes, changesOf(pending, mounts)), commits || pending.Commits
		}
	}
	count, bytes := w.folder.CountFiles(placed, largestAutomatic)
	dropped.Files = count > 0
	if !dropped.Files && len(dropped.Changes) == 0 {
		return dropped, nil
	}
	owner := w.key.owner + "/" + c.ID()
	if len(dropped.Changes) == 0 {
		owner += spareSuffix
	}
	name := "before-" + act + "-" + strings.ToLower(rand.Text()[:4])
	freed := w.countNow().Total
	err := c.mayStore("checkpoints")
	if err == nil && bytes <= largestAutomatic && c.wantedShape().onDisk {
		content.files = func(archive io.Writer) error { return w.folder.PackFiles(placed, archive) }
		_, err = c.store(ctx, owner, name, content, freed)
		dropped.FilesSaved = err == nil
	}
	if !dropped.FilesSaved && len(dropped.Changes) > 0 && !c.Withheld {
		content.files = nil
		_, err = c.store(ctx, owner, name, content, freed)
	}
	if err == nil && (dropped.FilesSaved || len(dropped.Changes) > 0) {
		dropped.Checkpoint = name
	}
	if err == nil && commits && content.lostGit {
		err = errors.New("git's own data is too large for a checkpoint")
	}
	if ctx.Err() != nil {
		return dropped, ctx.Err()
	}
	if what := fmt.Sprint(dropped.Changes); err != nil && len(dropped.Changes) > 0 && w.files.warned != what {
		w.files.warned = what
		return dropped, &sandbox.Failure{
			Message: fmt.Sprintf("no files were dropped: this would drop %s, and no checkpoint of that can be made (%v); "+
				"apply what you need first, or make this call again to drop it for good", strings.Trim(what, "[]"), err),
		}
	}
	w.files.warned = ""
	return dropped, nil
}

// pruneAutomatic comes once the reset or restore is done, which may have been reading the oldest spare.
func (c *Call) pruneAutomatic(ctx context.Context) {
	c.removeSpares(ctx, sparesInAWorkspace, sparesInAll)
	c.countCheckpoints(ctx)
}

// removeSpares keeps the caller's latest, and counts those that went.
func (c *Call) removeSpares(ctx context.Context, inAWorkspace, inAll int) (removed int) {
	m := c.workspace.manager
	all, err := c.checkpoints(ctx)
	all = slices.DeleteFunc(all, func(saved store.Checkpoint) bool { return !isSpare(saved) })
	slices.SortFunc(all, func(a, b store.Checkpoint) int { return b.Created.Compare(a.Created) })
	kept := map[string]int{}
	for i, spare := range all {
		kept[spare.Owner]++
		if kept[spare.Owner] > inAWorkspace || i-removed >= inAll {
			err = errors.Join(err, m.Store.RemoveCheckpoint(ctx, spare.Owner, spare.Name))
			removed++
		}
	}
	m.failed("removing old checkpoints", err)
	return removed
}

func isSpare(saved store.Checkpoint) bool { return strings.HasSuffix(saved.Owner, spareSuffix) }

func bringsBack(checkpoint string) string {
	if checkpoint == "" {
		return ""
	}
	return fmt.Sprintf("; restore with the name %q brings back what was there before", checkpoint)
}
