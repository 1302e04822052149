package workspace

import (
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// The limits on what is stored, as results name them.
const (
	LimitDisk     = "disk"
	LimitQuota    = "quota"
	LimitHostDisk = "host_disk"
)

// tolerance is the growth that a workspace past a limit is allowed, so that it can be tidied up.
const tolerance = 64 << 10

const unbounded = 1 << 60

// mostSlack is how far past a limit a job's files are left whole.
const mostSlack = 64 << 20

func slack(limit int64) int64 { return min(mostSlack, limit/4) }

// hostLeft is how much more of the host's disk a workspace may take. Each leaves free a share of its own size, so
// that a large one is stopped while there is still room for smaller ones.
func hostLeft(space storage.Space, size int64) int64 { return space.Room() - min(size/16, 1<<30) }

// usage is the bytes that a workspace takes: in the sandbox's own folders, and in all.
type usage struct{ own, total int64 }

// bounds are what it is held to. quotaLeft and hostLeft have that usage taken off already.
type bounds struct{ limit, quotaLeft, hostLeft int64 }

func (b bounds) headroom(now usage) int64 { return min(b.limit-now.own, b.quotaLeft, b.hostLeft) }

// overrun names the limit that a workspace has grown past since it was at base, and by how much. Being over one
// without growing is no overrun: a limit can be lowered, and others can fill the disk.
func overrun(base, now usage, b bounds) (limit string, excess int64) {
	grown := now.total - base.total
	switch {
	case now.own > b.limit && (base.own <= b.limit || now.own > base.own+tolerance):
		limit, excess = LimitDisk, now.own-max(b.limit, base.own)
	case b.quotaLeft < 0 && grown > tolerance:
		limit, excess = LimitQuota, min(grown, -b.quotaLeft)
	}
	if b.hostLeft < 0 && grown > tolerance && min(grown, -b.hostLeft) > excess {
		return LimitHostDisk, min(grown, -b.hostLeft)
	}
	return limit, excess
}

// rebased is what a workspace took before any job's growth, when the server has written there too. That growth is no
// more than the disk has lost, nor than the workspace has gained beyond what a sandbox's start writes.
func rebased(before, now, fallen int64) int64 {
	const forAStart = 512 << 10
	return max(0, now-fallen, min(now, before+forAStart))
}

// farPast reports whether an overrun is too large for the job's files to be left whole.
func farPast(limit string, now usage, b bounds, quota int64) bool {
	switch limit {
	case LimitDisk:
		return now.own-b.limit > slack(b.limit)
	case LimitQuota:
		return -b.quotaLeft > slack(quota)
	}
	return false
}

func (m *Manager) describeLimit(limit string, disk int64) string {
	switch limit {
	case LimitQuota:
		return fmt.Sprintf("your workspaces and checkpoints have reached your storage quota of %s", m.Config.Storage.Quota)
	case LimitHostDisk:
		return "the host's disk is full"
	}
	return fmt.Sprintf("the workspace has reached the disk limit of %s", units.Size(disk))
}

// blameFullDisk names the host's disk as the cause of a write of the server's own that found no space.
func blameFullDisk(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return &sandbox.Failure{Message: err.Error(), Limit: LimitHostDisk}
	}
	return err
}

// exact is a failure whose limit the host has named itself, and not guessed from a guest's "no space".
type exact struct{ error }

func (e exact) Unwrap() error { return e.error }

// Bounded is a writer that fails past Room bytes.
type Bounded struct {
	W    io.Writer
	Room int64
}

// ErrTooLarge is Bounded's error.
var ErrTooLarge = &sandbox.Failure{
	Message: "the files are larger than the sandbox's disk limit allows; sparse files count in full",
	Limit:   LimitDisk,
}

func (b *Bounded) Write(p []byte) (int, error) {
	if b.Room -= int64(len(p)); b.Room < 0 {
		return 0, ErrTooLarge
	}
	return b.W.Write(p)
}

type boundedReader struct {
	io.Reader
	room    int64
	tooMuch error
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.room -= int64(n); b.room < 0 {
		return 0, b.tooMuch
	}
	return n, err
}
