package mirror

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const pathsInARequest = 1000

// Unsaved lists, by full path, what a pull had to leave in the sandbox. The next one tries again.
type Unsaved struct{ TooLarge, Unreadable []string }

// pull is one pass. Its names are relative to the mirror.
type pull struct {
	*Mirror
	guest Guest
	root  *os.Root
	room  int64
	tops  map[string]bool // where to look
	now   map[string]entry
	shut  map[string]bool // what the guest can't read
	left  Unsaved
}

// Pull brings the sandbox's changes at or below the changed paths to the host, whose folder may grow by room bytes.
func (m *Mirror) Pull(ctx context.Context, guest Guest, changed []string, room int64) (Unsaved, error) {
	p := &pull{Mirror: m, guest: guest, room: room, tops: m.tops(changed), now: map[string]entry{}, shut: map[string]bool{}}
	if len(p.tops) == 0 {
		return Unsaved{}, nil
	}
	m.whole = true
	if err := p.list(ctx); err != nil {
		return Unsaved{}, err
	}
	if m.Source != "" {
		var err error
		if p.root, err = os.OpenRoot(m.Source); err != nil {
			return Unsaved{}, err
		}
		defer p.root.Close()
	}
	// Removals come last, so that a crash in the middle of a rename loses nothing.
	removed := p.removed()
	for _, name := range removed {
		p.room += max(m.agreed[name].size, leastOnDisk)
	}
	if err := p.fetch(ctx, p.choose()); err != nil {
		return p.left, err
	}
	for _, name := range removed {
		// Where a link has taken the place of a folder above, the name now leads to another file.
		if p.root != nil && p.inFolders(name) {
			if err := p.root.RemoveAll(name); err != nil {
				return p.left, err
			}
		}
		m.forget(name)
	}
	m.whole = false
	return p.left, nil
}

// tops gives the changed paths that are this mirror's, none below another.
func (m *Mirror) tops(changed []string) map[string]bool {
	all := map[string]bool{".": true}
	if m.whole || len(m.unsaved) > wire.MaxEffects {
		return all
	}
	tops := map[string]bool{}
	for name := range m.unsaved {
		tops[nameable(name)] = true
	}
	for _, full := range changed {
		if paths.Within(m.Target, full) {
			return all
		}
		if name, inside := paths.Cut(full, m.Target); inside && valid(name) && !m.excepts(name) {
			// The host must have the folder that it goes in.
			for path.Dir(name) != "." && m.agreed[path.Dir(name)].kind != tar.TypeDir {
				name = path.Dir(name)
			}
			tops[name] = true
		}
	}
	maps.DeleteFunc(tops, func(name string, _ bool) bool { return name != "." && below(path.Dir(name), tops) })
	return tops
}

// valid is fs.ValidPath for names that need not be UTF-8, within the bounds.
func valid(name string) bool {
	return name != "." && len(name) <= longestName && strings.Count(name, "/") <= deepest &&
		fs.ValidPath(strings.ToValidUTF8(name, "?"))
}

// nameable gives the nearest path that a request can spell.
func nameable(name string) string {
	for !utf8.ValidString(name) {
		name = path.Dir(name)
	}
	return name
}

// below reports whether a name, or a folder above it, is in the set.
func below(name string, set map[string]bool) bool {
	for ; !set[name]; name = path.Dir(name) {
		if name == "." {
			return false
		}
	}
	return true
}

func (m *Mirror) excepts(name string) bool {
	return slices.ContainsFunc(m.Except, func(except string) bool { return paths.Within(m.Target+"/"+name, except) })
}

func (p *pull) inFolders(name string) bool {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if p.agreed[dir].kind != tar.TypeDir {
			return false
		}
	}
	return true
}

func (p *pull) list(ctx context.Context) error {
	return p.read(ctx, slices.Collect(maps.Keys(p.tops)), true, func(name string, h *tar.Header, _ io.Reader) error {
		if !below(name, p.tops) {
			return nil
		}
		if h.PAXRecords[wire.OutlineUnread] != "" || strings.Count(name, "/") == deepest && h.Typeflag == tar.TypeDir {
			p.shut[name] = true
			p.left.Unreadable = append(p.left.Unreadable, path.Join(p.Target, name))
		}
		if name == "." || p.shut[name] && h.Typeflag == tar.TypeDir {
			return nil
		}
		var used int64
		_, _ = fmt.Sscan(h.PAXRecords[wire.OutlineSize], &h.Size)
		_, _ = fmt.Sscan(h.PAXRecords[wire.OutlineUsed], &used)
		const most = 1 << 42 // so that no sum of them overflows
		h.Size = min(max(h.Size, 0), most)
		p.now[name] = entry{entryOf(h).version, min(max(used, leastOnDisk), most)}
		return nil
	})
}

// removed lists what the host has and the sandbox no longer does, each folder after what it holds.
func (p *pull) removed() []string {
	candidates := maps.Keys(p.tops)
	for name := range p.tops {
		if name == "." || p.agreed[name].kind == tar.TypeDir {
			candidates = maps.Keys(p.agreed)
		}
	}
	var removed []string
	for name := range candidates {
		_, had := p.agreed[name]
		if _, has := p.now[name]; had && !has && below(name, p.tops) && !below(name, p.shut) {
			removed = append(removed, name)
		}
	}
	slices.Sort(removed)
	slices.Reverse(removed)
	return removed
}

// choose lists what is to come over: the folders, then as many files as fit, the smallest first.
func (p *pull) choose() []string {
	var changed, chosen []string
	for name, e := range p.now {
		// A file that the guest named may have changed within one tick of its clock.
		if p.agreed[name].version != e.version || p.tops[name] && e.kind == tar.TypeReg {
			changed = append(changed, name)
		} else {
			p.agree(name, e)
		}
	}
	rank := func(name string) int64 {
		if p.now[name].kind == tar.TypeDir {
			return -1
		}
		return p.now[name].size
	}
	slices.SortFunc(changed, func(a, b string) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a, b)) })
	p.unsaved = map[string]entry{}
	entries, nameBytes := len(p.agreed), p.nameBytes
	for _, name := range changed {
		e := p.now[name]
		growth := max(e.size, leastOnDisk)
		before, had := p.agreed[name]
		nameBytes += len(e.link) - len(before.link)
		if had {
			growth -= max(before.size, leastOnDisk)
		} else {
			entries, nameBytes = entries+1, nameBytes+len(name)
		}
		tooMany := entries > mostEntries || nameBytes > mostNameBytes
		switch {
		case p.root == nil && !tooMany:
			p.agree(name, e)
		case p.shut[name]:
			p.unsaved[name] = e
		case growth > max(p.room, 0) || tooMany:
			p.unsaved[name] = e
			p.left.TooLarge = append(p.left.TooLarge, path.Join(p.Target, name))
		default:
			p.room -= growth
			chosen = append(chosen, name)
		}
	}
	return chosen
}

func (p *pull) fetch(ctx context.Context, chosen []string) error {
	wanted, asked := map[string]bool{}, map[string]bool{}
	for _, name := range chosen {
		if p.now[name].kind != tar.TypeDir {
			wanted[name], asked[nameable(name)] = true, true
		} else if p.inFolders(name) {
			if err := p.makeFolder(name); err != nil {
				return err
			}
		}
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(asked)), pathsInARequest) {
		err := p.read(ctx, batch, false, func(name string, h *tar.Header, content io.Reader) error {
			listed := p.now[name]
			if !wanted[name] || listed.kind != h.Typeflag || !p.inFolders(name) {
				return nil
			}
			delete(wanted, name)
			// A file may have grown since it was listed.
			growth := max(0, h.Size-listed.size)
			if growth > max(p.room, 0) {
				p.unsaved[name] = listed
				return nil
			}
			p.room -= growth
			return p.receive(name, h, content)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
