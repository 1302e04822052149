package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
	"github.com/glovebox-mcp/glovebox/policies"
)

// Flags are the command line's changes to the file.
type Flags struct {
	File, Backend, Image, Runtime, Policy string
	Mounts, AllowHosts                    []string
}

// Home is the folder for keys, state and the audit log. It is not created.
func Home() (string, error) {
	if home := os.Getenv("GLOVEBOX_HOME"); home != "" {
		return filepath.Abs(home)
	}
	base, err := os.UserConfigDir()
	if runtime.GOOS == "linux" {
		if base, err = os.Getenv("XDG_STATE_HOME"), nil; !filepath.IsAbs(base) {
			base, err = os.UserHomeDir()
			base = filepath.Join(base, ".local", "state")
		}
	}
	if err != nil {
		return "", fmt.Errorf("%w; set GLOVEBOX_HOME to a folder of your own", err)
	}
	return filepath.Join(base, "glovebox"), nil
}

// Load reads the file that flags name, or else the home's if there is one.
func Load(flags Flags) (*Config, error) {
	home, err := Home()
	if err != nil {
		return nil, err
	}
	c := Default()
	c.Home = home
	file, err := filepath.Abs(cmp.Or(expandHome(flags.File), filepath.Join(home, "config.yaml")))
	if err != nil {
		return nil, err
	}
	var source *yamlfile.Source
	if text, err := os.ReadFile(file); err == nil {
		c.File, c.Text = file, string(text)
		if source, err = yamlfile.Decode(file, text, c); err != nil {
			return nil, err
		}
	} else if flags.File != "" || !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the config: %w", err)
	}
	c.resolvePaths(filepath.Dir(file))
	if err := c.apply(flags); err != nil {
		return nil, err
	}
	return c, c.check(source)
}

func expandHome(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") || strings.HasPrefix(path, `~\`) {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, path[1:])
		}
	}
	return path
}

// Absolute makes a path as a person types it absolute, from dir.
func Absolute(dir, path string) string {
	if path = expandHome(path); path == "" {
		return ""
	} else if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	return filepath.Clean(path)
}

// PolicyPath leaves a preset's name as it is, and makes a file's absolute.
func PolicyPath(dir, policy string) string {
	if preset := strings.ToLower(policy); slices.Contains(policies.Presets(), preset) {
		return preset
	}
	return Absolute(dir, policy)
}

// resolvePaths reads paths from the file's own folder, as the working directory may be anywhere.
func (c *Config) resolvePaths(dir string) {
	c.Output, c.Policy = Absolute(dir, c.Output), PolicyPath(dir, c.Policy)
	c.Sandbox.MicroVM.Dir = cmp.Or(Absolute(dir, c.Sandbox.MicroVM.Dir), filepath.Join(c.Home, "microvm"))
	for _, paths := range [][]string{c.Sandbox.Toolchains, c.Network.ExtraCAs, c.Tokens.Trust} {
		for i := range paths {
			paths[i] = Absolute(dir, paths[i])
		}
	}
	for name, mount := range c.Mounts {
		mount.Path = Absolute(dir, mount.Path)
		c.Mounts[name] = mount
	}
	for name, secret := range c.Secrets {
		secret.FromFile = Absolute(dir, secret.FromFile)
		c.Secrets[name] = secret
	}
}

// SplitMode parts "PATH[:MODE]". A colon that no mode follows is part of the path.
func SplitMode(text string) (path string, mode capabilities.Mode) {
	if colon := strings.LastIndexByte(text, ':'); colon > 0 && colon+1 < len(text) {
		if mode, err := capabilities.ParseMode(text[colon+1:]); err == nil {
			return text[:colon], mode
		}
	}
	return text, ""
}

// Forbidden lists the host paths that no sandbox may see. This program is one, as code that could replace it
// would next run outside.
func (c *Config) Forbidden() []string {
	program, _ := os.Executable()
	paths := []string{program, c.Home, c.File, Absolute(".", os.Getenv("GLOVEBOX_TOKEN_FILE")), c.Policy}
	for _, secret := range c.Secrets {
		paths = append(paths, secret.FromFile)
	}
	paths = append(paths, c.Tokens.Trust...)
	for i, path := range paths {
		if path != "" && !slices.Contains(policies.Presets(), path) {
			paths[i], _ = filepath.Abs(path)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return !filepath.IsAbs(path) })
}

// SecretValues reads each secret from its variable or file.
func (c *Config) SecretValues() (map[string]string, error) {
	values := map[string]string{}
	for name, secret := range c.Secrets {
		value, place := os.Getenv(secret.FromEnv), "the variable "+secret.FromEnv
		if secret.FromFile != "" {
			content, err := os.ReadFile(secret.FromFile)
			if err != nil {
				return nil, fmt.Errorf("the secret %s: %w", name, err)
			}
			value, place = string(content), "the file "+secret.FromFile
		}
		if values[name] = strings.TrimSpace(strings.TrimPrefix(value, "\ufeff")); values[name] == "" {
			return nil, fmt.Errorf("the secret %s: %s is empty or not set", name, place)
		}
	}
	return values, nil
}

// Offer is the grant of the token that a server signs for itself: all that the config gives unasked.
func (c *Config) Offer() capabilities.Grant {
	grant := capabilities.Grant{
		Tools:   []string{"*"},
		Mounts:  map[string]capabilities.Mode{},
		Hosts:   c.Network.Hosts(),
		Askable: slices.Clone(c.Network.Askable),
	}
	for name, mount := range c.Mounts {
		if mount.Askable {
			grant.Askable = append(grant.Askable, "mount:"+name+":"+mount.Mode)
		} else {
			grant.Mounts[name] = capabilities.Mode(mount.Mode)
		}
	}
	for name := range c.Secrets {
		grant.Secrets = append(grant.Secrets, name)
	}
	return grant
}

// Hosts are the patterns that the config allows.
func (n Network) Hosts() []string {
	if n.AnyHTTPS {
		return append(slices.Clone(n.Allow), "*:443")
	}
	return n.Allow
}
