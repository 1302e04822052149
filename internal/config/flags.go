package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// apply checks the flags itself, so that a fault in one is not blamed on a line of the file.
func (c *Config) apply(flags Flags) error {
	here, _ := os.Getwd()
	flags.File = ""
	if fmt.Sprint(flags) != fmt.Sprint(Flags{}) {
		c.Changes = fmt.Sprintf("%+v", flags)
	}
	if flags.Backend != "" && !slices.Contains(Backends, strings.ToLower(flags.Backend)) {
		return fmt.Errorf("--backend: %q is not one of %s", flags.Backend, strings.Join(Backends, ", "))
	}
	for _, host := range flags.AllowHosts {
		if _, err := hostname.ParsePattern(host); err != nil {
			return fmt.Errorf("--allow-host: %w", err)
		}
	}
	s := &c.Sandbox
	s.Backend, s.Image, s.Runtime = cmp.Or(
		flags.Backend,
		s.Backend,
	), cmp.Or(
		flags.Image,
		s.Image,
	), cmp.Or(
		flags.Runtime,
		s.Runtime,
	)
	c.Policy = cmp.Or(PolicyPath(here, flags.Policy), c.Policy)
	c.Network.Allow = append(c.Network.Allow, flags.AllowHosts...)
	return c.addMounts(here, flags.Mounts)
}

// addMounts numbers folders that share a name. A name in the file is never taken over or stepped around, as
// tokens and rules rely on it, and a folder in the file keeps its name, and so what it hides and its labels.
func (c *Config) addMounts(here string, flags []string) error {
	configured := maps.Clone(c.Mounts)
	for _, flag := range flags {
		path, mode := SplitMode(flag)
		if path = Absolute(here, path); path == "" {
			return errors.New("--mount: give a folder")
		}
		name := c.nameOf(path)
		if name == "" {
			name = folderName(path)
			if other, taken := configured[name]; taken {
				return fmt.Errorf(
					"--mount %s: %s already has the name %s; name this one in the config too",
					flag,
					cmp.Or(other.Path, other.Claim),
					name,
				)
			}
			for n := 2; c.Mounts[name].Path != ""; n++ {
				name = fmt.Sprint(folderName(path), "-", n)
			}
		}
		if c.Mounts == nil {
			c.Mounts = map[string]Mount{}
		}
		mount := c.Mounts[name]
		mount.Path, mount.Mode, mount.Askable = path, cmp.Or(string(mode), mount.Mode), false
		c.Mounts[name] = mount
	}
	return nil
}

// nameOf gives the name under which a folder is mounted already, or "".
func (c *Config) nameOf(path string) string {
	for _, name := range append([]string{folderName(path)}, slices.Sorted(maps.Keys(c.Mounts))...) {
		if c.Mounts[name].Path == path {
			return name
		}
	}
	return ""
}

var unfitForNames = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

func folderName(path string) string {
	name := strings.Trim(unfitForNames.ReplaceAllString(filepath.Base(path), "-"), ".-_")
	return cmp.Or(name[:min(len(name), 60)], "folder")
}
