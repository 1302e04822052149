package view

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/glovebox-mcp/glovebox/internal/paths"
)

// Masks is what a back end covers in an ro or rw mount. Paths are relative,
// sorted, and never symlinks. The slices are shared: do not change them.
type Masks struct {
	HiddenFiles []string // sockets too
	HiddenDirs  []string // folders that can't be surveyed too
	ReadOnly    []string // protected paths that exist
	Pinned      []string // writable folders above the others, outermost first, which must not be renamed
	Generation  uint64   // changes when any of them, or a folder above, is created, replaced, moved or removed
	Notices     []string
}

type cover uint8

const (
	hiddenFile cover = iota + 1
	hiddenDir
	unreadableDir
	readOnly
	protectedLink // can't be covered, only reported
)

type mask struct {
	cover cover
	info  fs.FileInfo
}

// A Survey keeps the masks of one folder current. It is safe for concurrent use.
type Survey struct {
	mu      sync.Mutex
	host    *origin
	closed  bool
	found   map[string]mask
	entries int                    // seen by the scan under way
	touched bool                   // found may differ from masks
	basis   map[string]fs.FileInfo // what masks rest on: their paths and all parents
	masks   Masks
}

// NewSurvey scans source and starts to watch it.
func NewSurvey(source string, r Rules) (*Survey, error) { return newSurvey(source, r, defaultLimits) }

func newSurvey(source string, r Rules, l limits) (*Survey, error) {
	host, err := openOrigin(source, r, l, isGitObjects)
	if err != nil {
		return nil, err
	}
	s := &Survey{host: host}
	if _, err := s.Masks(); err != nil {
		host.close()
		return nil, err
	}
	return s, nil
}

func isGitObjects(dir string) bool { return endsIn(dir, ".git/objects") }

// Masks returns the current masks, at a cost that follows what changed.
func (s *Survey) Masks() (Masks, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return Masks{}, fs.ErrClosed
	}
	for tries := 1; ; tries++ {
		err := s.update()
		if err == nil {
			return s.masks, nil
		}
		s.host.stale = true
		if !errors.Is(err, errReplaced) || tries == 3 {
			return Masks{}, fmt.Errorf("surveying %s: %w", s.host.path, err)
		}
	}
}

// Close stops watching.
func (s *Survey) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.host.close()
	return nil
}

func (s *Survey) update() error {
	changed, all, err := s.host.poll()
	if err != nil {
		return err
	}
	s.entries = 0
	for rel, whole := range changed {
		if whole && s.basis[rel] != nil {
			s.basis[rel] = nil // a new file may have the old one's inode
			s.touched = true
			s.forget(rel)
		}
	}
	if all {
		s.found, s.touched, changed = map[string]mask{}, true, nil
		if err := s.scan("."); err != nil {
			return err
		}
	}
	for rel, whole := range changed {
		if was := s.found[rel].cover; !whole && was != unreadableDir || s.underCover(rel) {
			continue
		}
		if _, ok := s.found[rel]; ok {
			s.touched = true
			s.forget(rel)
		}
		if err := s.revisit(rel); err != nil {
			return err
		}
	}
	if !s.touched {
		return nil
	}
	return s.publish()
}

func (s *Survey) forget(dir string) {
	maps.DeleteFunc(s.found, func(rel string, _ mask) bool { return paths.Within(rel, dir) })
}

func (s *Survey) underCover(rel string) bool {
	return s.below(rel, hiddenDir) || s.below(rel, unreadableDir)
}

func (s *Survey) below(rel string, c cover) bool {
	for parent := range parents(rel) {
		if s.found[parent].cover == c {
			return true
		}
	}
	return false
}

func (s *Survey) revisit(rel string) error {
	info, err := lstat(s.host.root, rel)
	if errors.Is(err, fs.ErrPermission) { // a folder above was closed: find out which
		s.found, s.touched = map[string]mask{}, true
		return s.scan(".")
	}
	if info == nil {
		return err
	}
	return s.visit(rel, info)
}

func (s *Survey) scan(dir string) error {
	f := &folder{top: s.host.root, rel: dir}
	entries, err := f.list(s.host.limits.entries)
	f.close()
	if err != nil {
		return err
	}
	if s.entries += len(entries); s.entries > s.host.limits.entries {
		return overLimit(
			"it holds more than %d entries; mount a smaller folder, or list large ones under hide or private",
			s.host.limits.entries,
		)
	}
	for name, info := range entries {
		if err := s.visit(join(dir, name), info); err != nil {
			return err
		}
	}
	return nil
}

func (s *Survey) visit(rel string, info fs.FileInfo) error {
	switch {
	case s.host.isPrivate(rel) && info.IsDir():
		return nil
	case kindOf(info) == link:
		if (isProtected(rel, false) || s.host.leadsToForbidden(rel)) && !s.below(rel, readOnly) {
			return s.add(rel, protectedLink, info)
		}
		return nil
	case s.host.hidesFound(rel, info):
		if info.IsDir() {
			return s.add(rel, hiddenDir, info)
		}
		return s.add(rel, hiddenFile, info)
	case isProtected(rel, info.IsDir()) && !s.below(rel, readOnly):
		if err := s.add(rel, readOnly, info); err != nil {
			return err
		}
	}
	if !info.IsDir() || isGitObjects(rel) && !s.host.leadsToForbidden(rel) {
		return nil
	}
	err := s.scan(rel)
	if errors.Is(err, fs.ErrPermission) { // the sandbox might open it, or guess a name in it
		s.forget(rel)
		return s.add(rel, unreadableDir, info)
	}
	return err
}

func (s *Survey) add(rel string, c cover, info fs.FileInfo) error {
	s.found[rel], s.touched = mask{c, info}, true
	return s.bound(len(s.found))
}

func (s *Survey) bound(masks int) error {
	if masks <= s.host.limits.masks {
		return nil
	}
	return overLimit(
		"it needs more than %d masks; hide whole folders, list them under private, or use mode review",
		s.host.limits.masks,
	)
}

// publish turns what was found into Masks.
func (s *Survey) publish() error {
	m := Masks{Generation: s.masks.Generation, Notices: s.host.gitHint()}
	basis := map[string]fs.FileInfo{}
	var links []string
	for _, rel := range slices.Sorted(maps.Keys(s.found)) {
		switch s.found[rel].cover {
		case hiddenFile:
			m.HiddenFiles = append(m.HiddenFiles, rel)
		case hiddenDir, unreadableDir:
			m.HiddenDirs = append(m.HiddenDirs, rel)
		case readOnly:
			m.ReadOnly = append(m.ReadOnly, rel)
		case protectedLink:
			links = append(links, rel)
		}
		basis[rel] = s.found[rel].info
		for parent := range parents(rel) {
			if basis[parent] != nil {
				continue
			}
			info, err := lstat(s.host.root, parent)
			if info == nil || !info.IsDir() {
				return fmt.Errorf("%q: %w; try again", parent, errors.Join(errReplaced, err))
			}
			basis[parent] = info
			if !s.below(parent, readOnly) {
				m.Pinned = append(m.Pinned, parent)
			}
		}
	}
	if err := s.bound(len(basis)); err != nil {
		return err
	}
	slices.Sort(m.Pinned)
	if len(links) > 0 {
		m.Notices = append(
			m.Notices,
			fmt.Sprintf(
				"The host trusts what these symlinks lead to, and in an rw mount they can't be made read-only: %q",
				links[:min(len(links), maxNotices)],
			),
		)
	}
	same := maps.EqualFunc(basis, s.basis, func(a, b fs.FileInfo) bool { return b != nil && os.SameFile(a, b) })
	if !same || m.Generation == 0 || !slices.Equal(m.HiddenDirs, s.masks.HiddenDirs) {
		m.Generation++
	}
	s.masks, s.basis, s.touched = m, basis, false
	return nil
}
