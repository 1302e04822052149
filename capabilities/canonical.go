package capabilities

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

const (
	maxEntries   = 512
	maxName      = 512
	maxCondition = 4 << 10
	// A smaller share could round to a quota of zero, which runtimes read as no limit.
	minCPUs, maxCPUs = 0.01, 1e6
)

var (
	toolSyntax   = regexp.MustCompile(`^([\w.-]+\*?|\*)$`)
	secretSyntax = regexp.MustCompile(`^[\w.-]+$`)
)

// ParseGrant reads a grant from JSON, refusing unknown and repeated keys. The result is canonical:
// lists are sorted and unique, and each host and mode has one spelling.
func ParseGrant(json []byte) (Grant, error) {
	var g Grant
	if err := decodeStrictly(json, &g); err != nil {
		return Grant{}, fmt.Errorf("grant: %w", err)
	}
	return g.canonical()
}

// canonical checks the grant and returns a copy that shares nothing with it.
func (g Grant) canonical() (Grant, error) {
	if max(len(g.Tools), len(g.Mounts), len(g.Hosts), len(g.Secrets), len(g.Askable)) > maxEntries {
		return Grant{}, fmt.Errorf("a list in a grant holds at most %d entries; use patterns", maxEntries)
	}
	var errs [6]error
	g.Tools, errs[0] = canonicalNames("tool", g.Tools, toolSyntax)
	g.Secrets, errs[1] = canonicalNames("secret", g.Secrets, secretSyntax)
	g.Mounts, errs[2] = canonicalMounts(g.Mounts)
	g.Hosts, errs[3] = hostname.Canonical(g.Hosts)
	g.Askable, errs[4] = canonicalAskable(g.Askable)
	g.When = strings.TrimSpace(g.When)
	errs[5] = g.checkRanges()
	if err := errors.Join(errs[:]...); err != nil {
		return Grant{}, err
	}
	return g, nil
}

func (g Grant) checkRanges() error {
	for _, a := range g.amounts() {
		if *a.value < 0 || *a.value > a.most {
			return fmt.Errorf("%s must be from 0 to %d", a.name, a.most)
		}
	}
	if cpus := g.Limits.CPUs; cpus != 0 && !(cpus >= minCPUs && cpus <= maxCPUs) {
		return fmt.Errorf("limits.cpus must be 0, or from %g to %.0f", minCPUs, maxCPUs)
	}
	if len(g.When) > maxCondition || !utf8.ValidString(g.When) {
		return fmt.Errorf("when must be UTF-8 text of at most %d bytes", maxCondition)
	}
	return nil
}

func canonicalNames(kind string, names []string, syntax *regexp.Regexp) ([]string, error) {
	for _, name := range names {
		if len(name) > maxName || !syntax.MatchString(name) {
			return nil, fmt.Errorf("%s %.64q must be a name of letters, digits, dots, hyphens and underscores", kind, name)
		}
	}
	return sortedSet(slices.Clone(names)), nil
}

func canonicalMounts(mounts map[string]Mode) (map[string]Mode, error) {
	mounts = maps.Clone(mounts)
	for name, mode := range mounts {
		err := checkMountName(name)
		if err == nil {
			mounts[name], err = ParseMode(string(mode))
		}
		if err != nil {
			return nil, err
		}
	}
	return mounts, nil
}

func canonicalAskable(entries []string) ([]string, error) {
	entries = slices.Clone(entries)
	for i, entry := range entries {
		if name, mode, ok := cutMount(entry); ok {
			if mode == "" {
				return nil, fmt.Errorf("askable %.64q has an unknown mode; use ro, review or rw", entry)
			}
			if err := checkMountName(name); err != nil {
				return nil, err
			}
			entries[i] = joinMount(name, mode)
			continue
		}
		p, err := hostname.ParsePattern(entry)
		if err != nil {
			return nil, fmt.Errorf("askable: %w", err)
		}
		entries[i] = p.String()
		// With a port, a host of this name would read as a mount.
		if strings.HasPrefix(entries[i]+":", mountPrefix) {
			return nil, errors.New("an askable mount is written mount:NAME[:MODE]")
		}
	}
	return sortedSet(entries), nil
}

func checkMountName(name string) error {
	if name == "." || name == ".." || strings.Contains(name, "/") {
		return fmt.Errorf("mount %.64q must be a mount's name, not a path", name)
	}
	return checkName("mount name", name)
}

// checkName keeps what people read in logs and prompts from holding terminal controls.
func checkName(kind, name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) ||
		strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return fmt.Errorf("the %s must be 1 to %d bytes of printable text", kind, maxName)
	}
	return nil
}

func sortedSet(list []string) []string {
	slices.Sort(list)
	return slices.Compact(list)
}
