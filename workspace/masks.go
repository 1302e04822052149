package workspace

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// surveys find what must be masked in each ro or rw mount. All sandboxes share them.
type surveys struct {
	mu     sync.Mutex
	byName map[string]*view.Survey
}

// masked is the state of an ro or rw mount when its sandbox started.
type masked struct {
	survey *view.Survey
	source string
	rw     bool
	masks  view.Masks
	files  map[string]fs.FileInfo
}

func (s *surveys) of(name, folder string, rules view.Rules) (*view.Survey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[name] == nil {
		survey, err := view.NewSurvey(folder, rules)
		if err != nil {
			return nil, err
		}
		if s.byName == nil {
			s.byName = map[string]*view.Survey{}
		}
		s.byName[name] = survey
	}
	return s.byName[name], nil
}

func (s *surveys) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, survey := range s.byName {
		survey.Close()
	}
}

// mask adds a mount's masks to what is shown.
func (s *surveys) mask(name, folder string, rules view.Rules, shown *sandbox.Mount) (_ *masked, err error) {
	m := &masked{source: shown.Source, rw: shown.Writable, files: map[string]fs.FileInfo{}}
	if m.survey, err = s.of(name, folder, rules); err != nil {
		return nil, err
	}
	if m.masks, err = m.survey.Masks(); err != nil {
		return nil, err
	}
	shown.HiddenFiles, shown.HiddenDirs, shown.Generation = m.masks.HiddenFiles, m.masks.HiddenDirs, m.masks.Generation
	if shown.Writable {
		shown.ReadOnly, shown.Pinned = m.masks.ReadOnly, m.masks.Pinned
	}
	for _, covered := range slices.Concat(shown.HiddenFiles, shown.HiddenDirs, shown.ReadOnly) {
		m.files[covered], _ = os.Lstat(filepath.Join(m.source, covered))
	}
	return m, nil
}

// exposed names a path that should be masked and is not. New ones are passed over if skipNew is set.
func (m *masked) exposed(now view.Masks, skipNew bool) string {
	for _, covered := range slices.Concat(now.HiddenFiles, now.HiddenDirs, now.ReadOnly) {
		before, wasCovered := m.files[covered]
		if !wasCovered && (skipNew || slices.Contains(now.ReadOnly, covered)) {
			continue
		}
		// An inode's number can come back, but then with another time.
		info, err := os.Lstat(filepath.Join(m.source, covered))
		if err == nil &&
			(before == nil || !os.SameFile(before, info) || !info.IsDir() && !info.ModTime().Equal(before.ModTime())) {
			return covered
		}
	}
	return ""
}

// current reports whether nothing that a mask covers has moved since the plan was made. A back end resolves
// mask paths by name, so a sandbox that started during such a move can't be trusted to have the right ones.
func (p *plan) current() bool {
	for _, m := range p.masked {
		if now, err := m.survey.Masks(); err != nil || now.Generation != m.masks.Generation {
			return false
		}
	}
	return true
}

// recheckMasks names a path whose mask is missing, which takes a new sandbox. It tells the caller of new paths that
// the host will execute. The turn is held.
func (s *liveSandbox) recheckMasks() (exposed string, err error) {
	var appeared []string
	for name, m := range s.plan.masked {
		now, err := m.survey.Masks()
		if err != nil {
			return "", &sandbox.Unavailable{Reason: fmt.Sprintf("the mount %s: %v", name, err)}
		}
		if now.Generation == m.masks.Generation {
			continue
		}
		for _, covered := range now.ReadOnly {
			if m.rw && !slices.Contains(m.masks.ReadOnly, covered) {
				appeared = append(appeared, path.Join(wire.Workspace, name, covered))
			}
		}
		m.masks.ReadOnly = now.ReadOnly
		if found := m.exposed(now, false); found != "" {
			exposed = path.Join(name, found)
		} else if exposed == "" {
			m.masks.Generation = now.Generation
		}
	}
	if len(appeared) > 0 {
		s.workspace.tell(
			"the host may later execute these new paths in an rw mount, so its user should look at them: " + Few(appeared),
		)
	}
	return exposed, nil
}

// reportAppeared leaves a missing mask, or a mount that can't be read, to the next call.
func (s *liveSandbox) reportAppeared() { _, _ = s.recheckMasks() }

// watchMasks kills the sandbox's processes when a mask falls off between calls or during a long one. A new path in
// an rw mount may be the sandbox's own, and is left to the next call.
func (s *liveSandbox) watchMasks() {
	seen := map[string]uint64{}
	for s.sleep(250 * time.Millisecond) {
		for name, m := range s.plan.masked {
			now, err := m.survey.Masks()
			if last, known := seen[name]; err != nil || known && last == now.Generation {
				continue
			}
			seen[name] = now.Generation
			if exposed := m.exposed(now, m.rw); exposed != "" {
				s.workspace.tell(
					"the sandbox's processes were killed because the host added or replaced " + path.Join(
						name,
						exposed,
					) + ", which has to be masked",
				)
				s.order(killRequest(wire.StopUnsafe, ""))
				s.workspace.record("killed: a mask fell off")
			}
		}
	}
}
