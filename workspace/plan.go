package workspace

import (
	"errors"
	"fmt"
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

// personal reports whether the scope's sandboxes mount folders of one workspace's alone.
func (s *Scope) personal() bool {
	for _, mount := range s.Mounts {
		if mount.Mode == capabilities.Review || len(mount.Private) > 0 {
			return true
		}
	}
	return false
}

func (m *Manager) baseSpec(scope *Scope, onDisk bool) sandbox.Spec {
	c, l := m.Config, scope.Limits
	spec := sandbox.Spec{
		OnDisk: onDisk,
		Limits: sandbox.Limits{
			Memory:     int64(l.Memory),
			Disk:       int64(l.Disk),
			Processes:  l.Processes,
			OpenFiles:  l.OpenFiles,
			CPUs:       l.CPUs,
			MaxTimeout: l.MaxTimeout.D(),
		},
		Files: map[string][]byte{"proxy.js": []byte(egress.NodePreload), "package.json": []byte("{}")},
		Guardian: wire.Guardian{
			Trace:     c.Guardian.Trace,
			Decoys:    c.Guardian.Decoys,
			Tripwires: c.Guardian.Tripwires,
			KillOnSSH: c.Guardian.KillOnSSH,
		},
	}
	add := func(variables map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(variables)) {
			spec.Env = append(spec.Env, name+"="+variables[name])
		}
	}
	env, ca := m.Proxy.Environment(scope.Secrets)
	spec.Env, spec.CA = slices.Clone(env), ca
	add(c.Sandbox.Env)
	if scope.Server != nil {
		spec.Image, spec.Cold = scope.Server.Image, true
		add(scope.Server.Env)
	}
	return spec
}

func (m *Manager) rules(mount Mount) view.Rules {
	return view.Rules{Hide: mount.Hide, Show: mount.Show, Private: mount.Private, Forbidden: m.Config.Forbidden()}
}

// plan turns a scope into a spec. The call may be nil unless the scope is personal.
func (m *Manager) plan(call *Call, scope *Scope, backend sandbox.Description, onDisk bool) (*plan, error) {
	p := &plan{spec: m.baseSpec(scope, onDisk), masked: map[string]*masked{}, hidden: map[string][]string{}}
	for _, name := range scope.MountNames() {
		if err := m.planMount(p, call, name, scope.Mounts[name], backend); err != nil {
			if _, refused := errors.AsType[*Refusal](err); refused {
				return nil, err
			}
			return nil, fmt.Errorf("the mount %s: %w", name, err)
		}
		if hidden := p.hidden[name]; len(hidden) > 0 {
			p.notices = append(p.notices, fmt.Sprintf("hidden in %s: %s", name, Few(hidden)))
		}
	}
	return p, nil
}

func (m *Manager) planMount(p *plan, call *Call, name string, mount Mount, backend sandbox.Description) error {
	shown := sandbox.Mount{
		Claim:     mount.Claim,
		Target:    path.Join(wire.Workspace, name),
		Writable:  mount.Mode != capabilities.ReadOnly,
		Sensitive: slices.Contains(mount.Labels, "sensitive"),
	}
	if mount.Claim != "" {
		if backend.Name != "kubernetes" || mount.Mode == capabilities.Review {
			return errors.New("a volume claim can be mounted only ro or rw, and only on Kubernetes")
		}
		p.spec.Mounts = append(p.spec.Mounts, shown)
		return nil
	}
	if backend.CopiesMounts && (mount.Mode == capabilities.ReadWrite || len(mount.Private) > 0) {
		return fmt.Errorf(
			"the %s back end copies mounts in, so it can't offer mode rw or private folders; use ro or review",
			backend.Name,
		)
	}
	var err error
	if shown.Source, err = filepath.EvalSymlinks(mount.Path); err != nil {
		return err
	}
	if mount.Mode == capabilities.Review {
		copied, err := call.copyOf(mount)
		if err != nil {
			return err
		}
		shown.Source, shown.Ours, p.hidden[name] = copied.Work(), true, copied.Hidden()
	}
	private, err := m.privateFolders(call, mount, shown)
	if err != nil {
		return err
	}
	if mount.Mode != capabilities.Review {
		if p.masked[name], err = m.surveys.mask(name, mount.Path, m.rules(mount), &shown); err != nil {
			return err
		}
		p.hidden[name] = slices.Concat(shown.HiddenFiles, shown.HiddenDirs)
		for _, notice := range p.masked[name].masks.Notices {
			p.notices = append(p.notices, "in "+name+": "+notice)
		}
	}
	p.spec.Mounts = append(append(p.spec.Mounts, shown), private...)
	return nil
}

// privateFolders makes each private folder and its mount point.
func (m *Manager) privateFolders(call *Call, mount Mount, parent sandbox.Mount) ([]sandbox.Mount, error) {
	if len(mount.Private) == 0 {
		return nil, nil
	}
	if err := call.mayStore("private folders"); err != nil {
		return nil, err
	}
	if err := call.keepRecord(true); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(parent.Source)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var private []sandbox.Mount
	for _, folder := range mount.Private {
		source := call.workspace.folder.Private(realPath(mount.Path), folder)
		if err := errors.Join(os.MkdirAll(source, 0o755), root.MkdirAll(folder, 0o755)); err != nil {
			return nil, err
		}
		for dir := folder; dir != "."; dir = path.Dir(dir) {
			if info, err := root.Lstat(dir); err != nil || !info.IsDir() {
				return nil, fmt.Errorf("the private folder %s is or lies behind a link", folder)
			}
		}
		private = append(
			private,
			sandbox.Mount{Source: source, Target: path.Join(parent.Target, folder), Writable: true, Ours: true},
		)
	}
	return private, nil
}

// Few lists the first names, and counts the rest.
func Few(names []string) string {
	const shown = 10
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
