package native

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/internal/idmap"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// systemPaths are all of the host that a sandbox sees: programs, libraries, and the parts of /etc that they need
// and that say nothing of the host's users or network.
const systemPaths = `/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /var/cache/fontconfig
/etc/alternatives /etc/ld.so.cache /etc/ld.so.conf /etc/ld.so.conf.d /etc/ld-musl-*.path /etc/ssl/certs /etc/ssl/cert.pem
/etc/ssl/openssl.cnf /etc/pki/tls/certs /etc/pki/ca-trust/extracted /etc/ca-certificates/extracted /etc/crypto-policies
/etc/fonts /etc/localtime /etc/mime.types /etc/magic /etc/os-release /etc/debian_version /etc/protocols /etc/services
/etc/terminfo /etc/matplotlibrc /etc/python3* /etc/java* /etc/perl /etc/R /etc/ImageMagick-* /etc/texmf`

const devices = "null zero full random urandom tty"

// system is the part of the root that every sandbox has.
type system struct {
	binds      []wire.Bind
	toolchains []wire.Bind
	links      map[string]string
	env        []string
}

func surveySystem(options Options) (*system, error) {
	s := &system{links: map[string]string{
		"/dev/fd":     "/proc/self/fd",
		"/dev/stdin":  "/proc/self/fd/0",
		"/dev/stdout": "/proc/self/fd/1",
		"/dev/stderr": "/proc/self/fd/2",
		"/dev/ptmx":   "pts/ptmx",
		"/var/tmp":    "/tmp",
		"/etc/mtab":   "/proc/self/mounts",
	}}
	for pattern := range strings.FieldsSeq(systemPaths) {
		matches, _ := filepath.Glob(pattern)
		for _, path := range matches {
			if resolved, err := filepath.EvalSymlinks(path); err == nil && resolved != path && paths.Within(resolved, "/usr") {
				s.links[path] = resolved
			} else if err == nil {
				s.binds = append(s.binds, shown(resolved, path, options.Forbidden))
			}
		}
	}
	for device := range strings.FieldsSeq(devices) {
		s.binds = append(s.binds, wire.Bind{Source: "/dev/" + device, Target: "/dev/" + device})
	}
	var path []string
	for _, toolchain := range options.Toolchains {
		resolved, err := filepath.EvalSymlinks(toolchain)
		if err != nil {
			return nil, fmt.Errorf("sandbox.toolchains: %w", err)
		}
		if home, _ := os.UserHomeDir(); paths.Within(home, resolved) || paths.Within(wire.Workspace, resolved) {
			return nil, fmt.Errorf("sandbox.toolchains: %s is too wide; name the install's own folder", toolchain)
		}
		if !paths.Within(resolved, "/usr") {
			s.toolchains = append(s.toolchains, shown(resolved, toolchain, options.Forbidden))
		}
		path = append(path, programsOf(toolchain))
	}
	s.env = []string{"PATH=" + strings.Join(append(path, "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"), ":")}
	return s, nil
}

// shown binds source read-only, with any forbidden path in it masked.
func shown(source, target string, forbidden []string) wire.Bind {
	bind := wire.Bind{Source: source, Target: target}
	for _, path := range forbidden {
		resolved, err := filepath.EvalSymlinks(path)
		relative, inside := paths.Cut(resolved, source)
		if err != nil || !inside {
			continue
		}
		relative = cmp.Or(relative, ".")
		if info, err := os.Stat(resolved); err == nil && info.IsDir() {
			bind.HiddenDirs = append(bind.HiddenDirs, relative)
		} else if !slices.ContainsFunc(bind.HiddenDirs, func(dir string) bool { return paths.Within(relative, dir) }) {
			bind.HiddenFiles = append(bind.HiddenFiles, relative)
		}
	}
	return bind
}

// programsOf finds a toolchain's programs: in bin, or in the version that pyenv or nvm has selected.
func programsOf(toolchain string) string {
	for selection, versions := range map[string]string{"version": "versions/", "alias/default": "versions/node/v"} {
		chosen, _ := os.ReadFile(filepath.Join(toolchain, selection))
		if words := strings.Fields(string(chosen)); len(words) > 0 {
			found, _ := filepath.Glob(filepath.Join(toolchain, versions+strings.TrimPrefix(words[0], "v")+"*", "bin"))
			if len(found) > 0 {
				return found[len(found)-1]
			}
		}
	}
	return filepath.Join(toolchain, "bin")
}

// plan gives a sandbox's root, and the detached mounts that it refers to by descriptor. Those are for a
// server that is root, whose sandboxes could not reach the sources by path.
func (s *system) plan(spec sandbox.Spec, group *cgroup) (*wire.Root, []*os.File, error) {
	root := &wire.Root{
		Binds: slices.Clone(s.binds),
		Links: maps.Clone(s.links),
		Disk:  spec.Limits.InMemory(),
		Files: sandbox.SystemFiles(sandboxUser, sandboxUser),
	}
	var trees []*os.File
	add := func(bind wire.Bind, detach func(string) (*os.File, error)) error {
		if idmap.Needed() {
			tree, err := detach(bind.Source)
			if err != nil {
				return &sandbox.Unavailable{Reason: err.Error()}
			}
			trees = append(trees, tree)
			bind.FD = programFD + len(trees)
		}
		root.Binds = append(root.Binds, bind)
		return nil
	}
	for _, own := range spec.OwnFolders() {
		if err := add(wire.Bind{Source: own.Source, Target: own.Target, Writable: true}, idmap.Tree); err != nil {
			return nil, trees, err
		}
	}
	for _, bind := range slices.Concat(s.toolchains, group.binds()) {
		if err := add(bind, idmap.Tree); err != nil {
			return nil, trees, err
		}
	}
	for _, m := range spec.Mounts {
		bind := wire.Bind{Source: m.Source, Target: m.Target, Writable: m.Writable,
			HiddenFiles: m.HiddenFiles, HiddenDirs: m.HiddenDirs, ReadOnly: m.ReadOnly, Pinned: m.Pinned}
		if err := add(bind, func(source string) (*os.File, error) { return idmap.Mapped(source, m.Writable) }); err != nil {
			return nil, trees, err
		}
	}
	return root, trees, nil
}
