// Package mirror keeps a host folder and its copy inside a sandbox alike, on back ends that can't show the folder
// in place. All that the guest says is hostile: it is bounded, and written only inside the folder.
package mirror

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Guest sends one request to a sandbox.
type Guest func(ctx context.Context, request wire.Request, upload io.Reader, download io.Writer) (wire.Reply, error)

// Mirror is one folder on both sides. It is not safe for concurrent use.
type Mirror struct {
	// Source is the folder on the host. With none, the sandbox's files are only counted.
	Source, Target string
	// Mount is set for a mount, which the guest fills from outside the fence.
	Mount bool
	// Hidden lists paths of the source that are never sent, and Except full paths in the sandbox that are never read.
	Hidden, Except []string
	// Owner is the user to give new files on the host to, or -1.
	Owner int

	agreed  map[string]entry // what both sides last had
	unsaved map[string]entry // what the sandbox has and the host could not take
	whole   bool             // the next pull must look at everything
	// Of the agreed files: their length, which they take on the host, and what they take in the sandbox.
	length, used int64
	nameBytes    int
}

// version is what tells two states of a path apart.
type version struct {
	kind     byte
	size     int64
	modified int64
	mode     int64
	link     string
}

type entry struct {
	version
	used int64
}

const leastOnDisk = 4 << 10

func entryOf(h *tar.Header) entry {
	e := entry{version{kind: h.Typeflag, link: h.Linkname}, max(h.Size, leastOnDisk)}
	switch h.Typeflag {
	case tar.TypeReg:
		e.size, e.modified, e.mode = h.Size, h.ModTime.UnixNano(), h.Mode&0o777|0o400
	case tar.TypeDir:
		e.mode = h.Mode&0o777 | 0o700
	}
	return e
}

func (m *Mirror) agree(name string, e entry) {
	m.forget(name)
	if m.agreed == nil {
		m.agreed = map[string]entry{}
	}
	m.agreed[name] = e
	m.length += max(e.size, leastOnDisk)
	m.used += e.used
	m.nameBytes += len(name) + len(e.link)
}

func (m *Mirror) forget(name string) {
	if e, known := m.agreed[name]; known {
		m.length -= max(e.size, leastOnDisk)
		m.used -= e.used
		m.nameBytes -= len(name) + len(e.link)
		delete(m.agreed, name)
	}
}

// Stored is the bytes that the folder takes on the host.
func (m *Mirror) Stored() int64 {
	if m.Source == "" {
		return 0
	}
	return m.length
}

// Used is the bytes that the folder takes in the sandbox, by the guest's word.
func (m *Mirror) Used() int64 {
	used := m.used
	for name, e := range m.unsaved {
		used += e.used - m.agreed[name].used
	}
	return used
}

// Fingerprint identifies the state that both sides last had.
func (m *Mirror) Fingerprint() string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(m.agreed)) {
		fmt.Fprintf(hash, "%q %v\n", name, m.agreed[name].version)
	}
	return fmt.Sprintf("%.10x", hash.Sum(nil))
}
