// Package registries finds the hosts that a user's pip, npm and Go download from.
//
// It knows no host of its own: it reads the user's files and environment, and
// asks an installed tool where those say nothing. It opens no connection, reads
// nothing from the working directory, and puts no more of a URL than its host
// and port into a result or an error.
package registries

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// Found is a canonical host pattern, and the file, variable or command that named it.
type Found struct{ Host, Source string }

// Hosts returns each host once: pip's, then npm's, then Go's. home is the
// user's home folder. A tool that is missing or fails names no host.
func Hosts(home string, getenv func(string) string) ([]Found, error) {
	u := user{home, getenv, runtime.GOOS}
	readers := []func() ([]setting, error){u.pip, u.npm, u.golang}
	settings, errs := make([][]setting, len(readers)), make([]error, len(readers))
	var group sync.WaitGroup
	for i, read := range readers {
		group.Go(func() { settings[i], errs[i] = read() })
	}
	group.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	var found []Found
	for _, s := range slices.Concat(settings...) {
		for link := range strings.FieldsSeq(s.value) {
			host, ok := hostOf(link)
			if !ok {
				return nil, fmt.Errorf("%s has a malformed URL: correct it, and percent-encode any password in it", s.source)
			}
			if host != "" && !slices.ContainsFunc(found, func(f Found) bool { return f.Host == host }) {
				found = append(found, Found{host, s.source})
			}
		}
	}
	return found, nil
}

// setting holds URLs, separated by white space.
type setting struct{ value, source string }

// hostOf returns "" for what is not on the web, such as a folder.
func hostOf(link string) (pattern string, ok bool) {
	scheme, rest, _ := strings.Cut(link, "://")
	usual := map[string]string{"http": "80", "https": "443"}[strings.ToLower(scheme)]
	if usual == "" {
		return "", true
	}
	authority, path := rest, ""
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		authority, path = rest[:end], rest[end:]
	}
	u, err := url.Parse("//" + authority[strings.LastIndexByte(authority, '@')+1:])
	if err != nil {
		return "", false
	}
	// A password with a slash in it leaves its first half where the host belongs.
	if strings.Contains(path, "@") && !strings.Contains(u.Hostname(), ".") {
		return "", false
	}
	host, err := hostname.Parse(u.Hostname())
	if err != nil {
		return "", false
	}
	port := cmp.Or(u.Port(), usual)
	p, err := hostname.ParsePattern(strings.TrimSuffix(net.JoinHostPort(host, port), ":"+usual))
	return p.String(), err == nil
}

type user struct {
	home   string
	getenv func(string) string
	goos   string
}

// variable returns the first of the names that is set.
func (u user) variable(names ...string) (setting, bool) {
	for _, name := range names {
		if value := u.getenv(name); value != "" {
			return setting{value, "$" + name}, true
		}
	}
	return setting{}, false
}

func (u user) xdgConfig() string {
	return cmp.Or(u.getenv("XDG_CONFIG_HOME"), filepath.Join(u.home, ".config"))
}

func (u user) configDir() string {
	switch u.goos {
	case "windows":
		return cmp.Or(u.getenv("APPDATA"), filepath.Join(u.home, "AppData", "Roaming"))
	case "darwin":
		return filepath.Join(u.home, "Library", "Application Support")
	}
	return u.xdgConfig()
}

// readFile reads a missing file as an empty one.
func readFile(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return "", fmt.Errorf("reading package settings: %w", err)
	}
	return strings.TrimPrefix(string(data), "\ufeff"), nil
}

// assignments reads KEY=VALUE lines. The last of a key wins.
func assignments(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, "="); ok {
			values[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return values
}
