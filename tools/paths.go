package tools

import (
	"errors"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/paths"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace"
)

var windowsPath = regexp.MustCompile(`^([A-Za-z]:[\\/]|\\\\)`)

func pathParam(doc string) Param {
	return Param{Name: "path", Type: policies.String, Required: true, isPath: true, Doc: doc}
}

// canonicalPath gives the one name of a file, whether it came relative, by its place in the sandbox or by the
// host's path of its mount.
func canonicalPath(given string, scope *workspace.Scope) (string, error) {
	const longest = 4096
	if given == "" || len(given) > longest {
		return "", errors.New("must be a path of 1 to 4096 bytes")
	}
	onWindows := windowsPath.MatchString(given)
	onHost := given
	if onWindows {
		onHost = strings.ReplaceAll(given, `\`, "/")
	} else if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(given, "~/") {
		onHost = strings.ReplaceAll(home, `\`, "/") + given[1:]
	}
	onHost = path.Clean(onHost)
	if paths.Within(onHost, wire.Workspace) {
		return onHost, nil
	}
	found, shortest := "", longest+1
	for _, name := range scope.MountNames() {
		source := strings.ReplaceAll(scope.Mounts[name].Path, `\`, "/")
		if rest, inside := beneath(onHost, path.Clean(source), onWindows); inside && source != "" && len(rest) < shortest {
			found, shortest = path.Join(wire.Workspace, name, rest), len(rest)
		}
	}
	switch {
	case found != "":
		return found, nil
	case onWindows:
		return "", errors.New(
			"is a Windows path outside every mount; use a path under /workspace, and export_files to hand a file to the user",
		)
	case given == "~" || strings.HasPrefix(given, "~/"):
		return path.Join(wire.Home, given[1:]), nil
	case path.IsAbs(given):
		return onHost, nil
	}
	return path.Join(wire.Workspace, given), nil
}

// beneath is paths.Cut, except that "/" holds only itself: paths below it stay absolute.
func beneath(name, dir string, ignoreCase bool) (rest string, inside bool) {
	if dir == "/" {
		return "", name == dir
	}
	if ignoreCase && len(name) >= len(dir) && strings.EqualFold(name[:len(dir)], dir) {
		dir = name[:len(dir)]
	}
	return paths.Cut(name, dir)
}
