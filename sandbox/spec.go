// Package sandbox starts sandboxes on a back end, keeps a pool of clean ones, and talks to their guests.
//
// A back end only starts the guest and hands back its stream. All that comes up that stream is bounded and
// none of it is trusted. A sandbox that has run anything is destroyed, never pooled.
package sandbox

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"io"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Spec is everything that shapes a sandbox. Sandboxes of equal specs are interchangeable until used.
type Spec struct {
	Image    string // "" for the back end's own
	Mounts   []Mount
	Limits   Limits
	Env      []string
	Files    map[string][]byte // placed in the sandbox's support folder
	CA       []byte
	Guardian wire.Guardian
	Cold     bool // start no interpreter ahead
	// OnDisk keeps /workspace and the home on a disk, outside the memory limit. Otherwise no file reaches one.
	OnDisk bool
	// Folder is for a sandbox that is OnDisk: a folder on the host that is its alone. The pool makes it.
	Folder string `json:"-"`
}

// Limits are a sandbox's resources.
type Limits struct {
	Memory, Disk, Processes, OpenFiles int64
	CPUs                               float64
	MaxTimeout                         time.Duration
}

// InMemory is the size of each file system in memory. It leaves room for programs, so that a full one refuses a
// write and does not end the sandbox.
func (l Limits) InMemory() int64 { return min(l.Disk, l.Memory/2) }

// Mount shows a host folder, or on Kubernetes a volume claim, at Target. The lists are relative to it.
type Mount struct {
	Source, Claim, Target                     string
	Writable, Sensitive                       bool
	Ours                                      bool // a review copy or private folder, not the user's own
	HiddenFiles, HiddenDirs, ReadOnly, Pinned []string
	Generation                                uint64 // of the masks
}

// Key identifies the spec.
func (s Spec) Key() string {
	encoded, _ := json.Marshal(s)
	sum := sha256.Sum256(encoded)
	return string(sum[:])
}

// Backend starts guests.
type Backend interface {
	// Describe declares what the back end enforces. It does no I/O.
	Describe() Description
	// Start returns a running guest, or leaves nothing behind. The context bounds only the start.
	Start(ctx context.Context, id string, spec Spec) (*Instance, error)
}

// Attacher is a back end whose guests outlive the server that started them.
type Attacher interface {
	// Attach takes over the guest of an earlier Instance with this Handle.
	Attach(ctx context.Context, handle string) (*Instance, error)
}

// Instance is a started guest.
type Instance struct {
	// Stream is the guest's stdin and stdout.
	Stream io.ReadWriteCloser
	// Destroy ends the sandbox and removes all that was made for it.
	Destroy func()
	// Remove is for a back end whose Destroy spares a guest that says another server has taken it. It ends such a one.
	Remove func()
	// Cause says why the stream ended by itself, and names the limit if one was to blame.
	Cause   func() (reason, limit string)
	Runtime wire.Runtime
	Env     []string // the image's own variables
	Image   string   // its digest
	Handle  string
	// Files says where those of a sandbox that is OnDisk are.
	Files Place
}

// Place is where a sandbox's own files are: /workspace, its home and /tmp.
type Place int

// The places. Only what is Bound can be reached from the host.
const (
	InMemory Place = iota
	Bound          // in the spec's Folder; see OwnFolders
	InImage        // in a disk image of a fixed size, which grows on the host's disk
	InVolume       // on the disk of another machine
)

// Description is what a back end promises.
type Description struct {
	Name string
	// CopiesMounts is set when host folders can't be shown in place, so that rw mounts can't be offered.
	CopiesMounts bool
	// Shortfalls holds every protection that is not fully enforced.
	Shortfalls []Protection
}

// Unavailable is an error that says why no sandbox can be had yet, or at all.
type Unavailable struct{ Reason string }

func (u *Unavailable) Error() string { return u.Reason }
