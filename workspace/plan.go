package workspace

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// plan is a spec, and what is needed to tell when its masks no longer hold.
type plan struct {
	spec    sandbox.Spec
	masked  map[string]*masked
	hidden  map[string][]string
	notices []string
}

// masked is the state of an ro or rw mount when its sandbox started.
type masked struct {
	survey *view.Survey
	source string
	rw     bool
	masks  view.Masks
	files  map[string]fs.FileInfo
}

// personal reports whether the scope's sandboxes mount folders of their owner's alone.
func (s *Scope) personal() bool {
	for _, mount := range s.Mounts {
		if mount.Mode == capabilities.Review || len(mount.Private) > 0 {
			return true
		}
	}
	return false
}

func (w *Warden) baseSpec(scope *Scope) sandbox.Spec {
	c, l := w.Config, scope.Limits
	spec := sandbox.Spec{
		Limits:   sandbox.Limits{Memory: int64(l.Memory), Disk: int64(l.Disk), Processes: l.Processes, OpenFiles: l.OpenFiles, CPUs: l.CPUs, MaxTimeout: l.MaxTimeout.D()},
		Files:    map[string][]byte{"proxy.js": []byte(egress.NodePreload), "package.json": []byte("{}")},
		Guardian: wire.Guardian{Trace: c.Guardian.Trace, Decoys: c.Guardian.Decoys, Tripwires: c.Guardian.Tripwires, KillOnSSH: c.Guardian.KillOnSSH},
	}
	add := func(variables map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			spec.Env = append(spec.Env, name+"="+variables[name])
		}
	}
	env, ca := w.Proxy.Environment(scope.Secrets)
	spec.Env, spec.CA = slices.Clone(env), ca
	add(c.Sandbox.Env)
	if scope.Server != nil {
		spec.Image, spec.Cold = scope.Server.Image, true
		add(scope.Server.Env)
	}
	return spec
}

func (w *Warden) rules(mount Mount) view.Rules {
	return view.Rules{Hide: mount.Hide, Show: mount.Show, Private: mount.Private, Forbidden: w.Config.Forbidden()}
}

func (w *Warden) survey(name string, mount Mount) (*view.Survey, error) {
	w.surveying.Lock()
	defer w.surveying.Unlock()
	if w.surveys[name] == nil {
		survey, err := view.NewSurvey(mount.Path, w.rules(mount))
		if err != nil {
			return nil, err
		}
		w.surveys[name] = survey
	}
	return w.surveys[name], nil
}

// plan turns a scope into a spec. The cell may be nil unless the scope is personal.
func (w *Warden) plan(cell *Cell, scope *Scope, backend sandbox.Description) (*plan, error) {
	p := &plan{spec: w.baseSpec(scope), masked: map[string]*masked{}, hidden: map[string][]string{}}
	for _, name := range scope.MountNames() {
		if err := w.planMount(p, cell, name, scope.Mounts[name], backend); err != nil {
			if _, refused := errors.AsType[*Refusal](err); refused {
				return nil, err
			}
			return nil, &sandbox.Unavailable{Reason: fmt.Sprintf("the mount %s: %v", name, err)}
		}
		if hidden := p.hidden[name]; len(hidden) > 0 {
			p.notices = append(p.notices, fmt.Sprintf("hidden in %s: %s", name, Few(hidden)))
		}
	}
	return p, nil
}

func (w *Warden) planMount(p *plan, cell *Cell, name string, mount Mount, backend sandbox.Description) error {
	shown := sandbox.Mount{Claim: mount.Claim, Target: path.Join(wire.Workspace, name), Writable: mount.Mode != capabilities.ReadOnly,
		Sensitive: slices.Contains(mount.Labels, "sensitive")}
	if mount.Claim != "" {
		if backend.Name != "kubernetes" || mount.Mode == capabilities.Review {
			return errors.New("a volume claim can be mounted only ro or rw, and only on Kubernetes")
		}
		p.spec.Mounts = append(p.spec.Mounts, shown)
		return nil
	}
	if backend.CopiesMounts && (mount.Mode == capabilities.ReadWrite || len(mount.Private) > 0) {
		return fmt.Errorf("the %s back end copies mounts in, so it can't offer mode rw or private folders; use ro or review", backend.Name)
	}
	var err error
	if shown.Source, err = filepath.EvalSymlinks(mount.Path); err != nil {
		return err
	}
	if mount.Mode == capabilities.Review {
		copied, err := cell.copyOf(name, mount)
		if err != nil {
			return err
		}
		shown.Source, shown.Ours, p.hidden[name] = copied.Work(), true, copied.Hidden()
	}
	private, err := w.privateFolders(cell, mount, shown)
	if err != nil {
		return err
	}
	if mount.Mode != capabilities.Review {
		m := &masked{source: shown.Source, rw: shown.Writable}
		if m.survey, err = w.survey(name, mount); err != nil {
			return err
		}
		if m.masks, err = m.survey.Masks(); err != nil {
			return err
		}
		shown.HiddenFiles, shown.HiddenDirs, shown.Generation = m.masks.HiddenFiles, m.masks.HiddenDirs, m.masks.Generation
		if shown.Writable {
			shown.ReadOnly, shown.Pinned = m.masks.ReadOnly, m.masks.Pinned
		}
		m.files = map[string]fs.FileInfo{}
		for _, covered := range slices.Concat(shown.HiddenFiles, shown.HiddenDirs, shown.ReadOnly) {
			m.files[covered], _ = os.Lstat(filepath.Join(m.source, covered))
		}
		p.masked[name], p.hidden[name] = m, slices.Concat(shown.HiddenFiles, shown.HiddenDirs)
		for _, notice := range m.masks.Notices {
			p.notices = append(p.notices, "in "+name+": "+notice)
		}
	}
	p.spec.Mounts = append(append(p.spec.Mounts, shown), private...)
	return nil
}

func digest(parts ...string) string {
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// privateFolders makes each private folder and its mount point.
func (w *Warden) privateFolders(cell *Cell, mount Mount, parent sandbox.Mount) ([]sandbox.Mount, error) {
	if len(mount.Private) == 0 {
		return nil, nil
	}
	if err := cell.mayStore("private folders"); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(parent.Source)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var private []sandbox.Mount
	for _, folder := range mount.Private {
		source := filepath.Join(cell.privateDir(), digest(mount.Path, folder))
		if err := errors.Join(os.MkdirAll(source, 0o755), root.MkdirAll(folder, 0o755)); err != nil {
			return nil, err
		}
		for dir := folder; dir != "."; dir = path.Dir(dir) {
			if info, err := root.Lstat(dir); err != nil || !info.IsDir() {
				return nil, fmt.Errorf("the private folder %s is or lies behind a link", folder)
			}
		}
		private = append(private, sandbox.Mount{Source: source, Target: path.Join(parent.Target, folder), Writable: true, Ours: true})
	}
	return private, nil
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

// recheck looks at what changed in the mounts. It names a path whose mask is missing, which takes a new
// sandbox, and reports new paths that the host will execute.
func (p *plan) recheck() (exposed string, appeared []string, err error) {
	for name, m := range p.masked {
		now, err := m.survey.Masks()
		if err != nil {
			return "", nil, &sandbox.Unavailable{Reason: fmt.Sprintf("the mount %s: %v", name, err)}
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
		for _, covered := range slices.Concat(now.HiddenFiles, now.HiddenDirs, now.ReadOnly) {
			before, wasCovered := m.files[covered]
			if !wasCovered && slices.Contains(now.ReadOnly, covered) {
				continue
			}
			// An inode's number can come back, but then with another time.
			info, err := os.Lstat(filepath.Join(m.source, covered))
			if err == nil && (before == nil || !os.SameFile(before, info) || !info.IsDir() && !info.ModTime().Equal(before.ModTime())) {
				exposed = path.Join(name, covered)
				break
			}
		}
		if exposed == "" {
			m.masks.Generation = now.Generation
		}
	}
	return exposed, appeared, nil
}

// Few lists the first names, and counts the rest.
func Few(names []string) string {
	const shown = 10
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
