package workspace

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

// knownMounts holds the mounts of the current config, and of those that the audit log records.
type knownMounts struct {
	all     []knownMount
	byText  map[string][]knownMount
	byChain map[string][]knownMount // a chain is one server's, and so has one config
}

type knownMount struct {
	config.Mount
	name string // "" for one from the command line
	real string
}

func newKnownMounts(c *config.Config) knownMounts {
	k := knownMounts{byText: map[string][]knownMount{}, byChain: map[string][]knownMount{}}
	for name, mount := range c.Mounts {
		k.all = append(k.all, knownMount{mount, name, realPath(mount.Path)})
	}
	return k
}

func (k *knownMounts) addConfig(r *audit.Record) {
	key := r.Name + "\x00" + r.Text
	if _, seen := k.byText[key]; !seen {
		k.byText[key] = append(fileMounts(r.Name, r.Text), flagMounts(r.Text)...)
		k.all = append(k.all, k.byText[key]...)
	}
	k.byChain[r.Chain] = k.byText[key]
}

func fileMounts(file, text string) (mounts []knownMount) {
	var recorded struct {
		Mounts map[string]config.Mount `yaml:"mounts"`
	}
	_ = yaml.Unmarshal([]byte(text), &recorded) // masking may have broken it, and then it tells nothing
	for name, mount := range recorded.Mounts {
		mount.Path = config.Absolute(filepath.Dir(file), mount.Path)
		mounts = append(mounts, knownMount{mount, name, realPath(mount.Path)})
	}
	return mounts
}

var recordedFlags = regexp.MustCompile(`(?m)^# From the command line: .* Mounts:\[(.*)\] AllowHosts:`)

// flagMounts tries each run of words, since spaces both part the recorded flags and occur in paths.
func flagMounts(text string) (mounts []knownMount) {
	found := recordedFlags.FindStringSubmatch(text)
	if found == nil {
		return nil
	}
	words := strings.Split(found[1], " ")
	for first := range words {
		for end := len(words); end > first; end-- {
			path, mode := config.SplitMode(strings.Join(words[first:end], " "))
			path = config.Absolute("", path)
			if _, err := os.Stat(path); err == nil && filepath.IsAbs(path) {
				mounts = append(mounts, knownMount{Mount: config.Mount{Path: path, Mode: string(mode)}, real: realPath(path)})
				break
			}
		}
	}
	return mounts
}

// addFolders notes the folders that a decision's sandbox had.
func (k *knownMounts) addFolders(folders map[string]bool, r *audit.Record) {
	for _, mount := range k.byChain[r.Chain] {
		mode, mounted := r.Sandbox.Mounts[mount.name]
		if mount.name == "" {
			mode, mounted = mount.Mode, r.Caller.Subject == localSubject
		}
		if mounted && mount.Path != "" {
			writable := capabilities.Mode(mode) == capabilities.Review || capabilities.Mode(mode) == capabilities.ReadWrite
			folders[mount.real] = folders[mount.real] || writable
		}
	}
}

// spellings lists the paths by which a config may have named a folder. A link may lead elsewhere by now, so that is
// all of them.
func (k *knownMounts) spellings(folder string) []string {
	paths := []string{folder}
	for _, mount := range k.all {
		if !slices.Contains(paths, mount.Path) {
			paths = append(paths, mount.Path)
		}
	}
	return paths
}

// labelsOf gives the labels that any config had for a real path, or with "" for any at all.
func (k *knownMounts) labelsOf(folder string) (labels []string) {
	for _, mount := range k.all {
		if folder == "" || mount.real == folder {
			labels = union(labels, mount.Labels)
		}
	}
	return labels
}

// privateName gives a private folder's digest by its mount's real path, and that path. Without a link on the way the
// digest is the same, so an unknown one stays.
func (k *knownMounts) privateName(earlier string) (digest, folder string) {
	for _, mount := range k.all {
		for _, private := range mount.Private {
			if storage.Digest(mount.Path, private) == earlier {
				return storage.Digest(mount.real, private), mount.real
			}
		}
	}
	return earlier, ""
}
