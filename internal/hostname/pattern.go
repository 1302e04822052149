package hostname

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// A Pattern is a set of hosts and ports. The zero Pattern matches nothing.
type Pattern struct {
	host string // a canonical host, "*.name" for all below a name, or "*"
	port int    // 0 stands for 80 and 443
}

// ParsePattern reads "a.test", "*.a.test:8443", "*", "[::1]:80" or a URL, of which only the host
// and a written port count.
func ParsePattern(text string) (Pattern, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "@") {
		// Not quoted: what precedes the @ may be a password.
		return Pattern{}, errors.New("a host pattern can't hold a user name or an @; write HOST[:PORT]")
	}
	if scheme, rest, ok := strings.Cut(text, "://"); ok && !strings.ContainsAny(scheme, "/?#") {
		text = rest
		if end := strings.IndexAny(rest, "/?#"); end >= 0 {
			text = rest[:end]
		}
	}
	p, ok := split(strings.TrimSuffix(text, "/"))
	if !ok {
		return Pattern{}, fmt.Errorf("host pattern %q needs a port from 1 to 65535 after the colon", text)
	}
	if p.host == "*" {
		return p, nil
	}
	name, wild := strings.CutPrefix(p.host, "*.")
	if strings.Contains(name, "*") {
		return Pattern{}, fmt.Errorf("host pattern %q may have * only as its whole first label, as in *.example.com", text)
	}
	name, err := Parse(name)
	if err != nil {
		return Pattern{}, err
	}
	p.host = name
	if wild {
		if _, err := netip.ParseAddr(name); err == nil {
			return Pattern{}, fmt.Errorf("host pattern %q puts * before an address; list each address", text)
		}
		p.host = "*." + name
	}
	return p, nil
}

// split separates host and port without allocating. It is all that canonical text needs.
func split(text string) (Pattern, bool) {
	p := Pattern{host: text}
	if i := strings.LastIndexByte(text, ':'); i > 0 && (text[i-1] == ']' || strings.IndexByte(text, ':') == i) {
		port, err := strconv.ParseUint(text[i+1:], 10, 16)
		if err != nil || port == 0 {
			return Pattern{}, false
		}
		p = Pattern{text[:i], int(port)}
	}
	if h := p.host; strings.HasPrefix(h, "[") && strings.HasSuffix(h, "]") && strings.Contains(h, ":") {
		p.host = h[1 : len(h)-1]
	}
	return p, true
}

// String returns the canonical text.
func (p Pattern) String() string {
	text := p.host
	if strings.Contains(text, ":") {
		text = "[" + text + "]"
	}
	if p.port != 0 {
		text += ":" + strconv.Itoa(p.port)
	}
	return text
}

// Match reports whether a canonical host and a port are in the set.
func (p Pattern) Match(host string, port int) bool { return p.hasPort(port) && p.hasHost(host) }

func (p Pattern) hasPort(port int) bool {
	if p.port == 0 {
		return port == 80 || port == 443
	}
	return port == p.port
}

// hasHost also works on another pattern's host, as two such sets are nested or disjoint.
func (p Pattern) hasHost(host string) bool {
	if suffix, wild := strings.CutPrefix(p.host, "*"); wild {
		return len(host) > len(suffix) && strings.HasSuffix(host, suffix)
	}
	return host != "" && host == p.host
}

func (p Pattern) intersect(o Pattern) (Pattern, bool) {
	switch {
	case p.hasHost(o.host):
		p.host = o.host
	case !o.hasHost(p.host):
		return Pattern{}, false
	}
	if p.hasPort(o.port) {
		p.port = o.port
	}
	return p, p.port == o.port || o.hasPort(p.port)
}

// Canonical parses the patterns and returns their texts, sorted and unique. Only nil gives nil.
func Canonical(patterns []string) ([]string, error) {
	out := slices.Clone(patterns)
	for i, text := range out {
		p, err := ParsePattern(text)
		if err != nil {
			return nil, err
		}
		out[i] = p.String()
	}
	slices.Sort(out)
	return slices.Compact(out), nil
}

// Matches reports whether any of the canonical patterns holds the canonical host and the port.
func Matches(patterns []string, host string, port int) bool {
	return slices.ContainsFunc(patterns, func(text string) bool {
		p, ok := split(text)
		return ok && p.Match(host, port)
	})
}

// MatchesName is Matches for any port.
func MatchesName(patterns []string, host string) bool {
	return slices.ContainsFunc(patterns, func(text string) bool {
		p, ok := split(text)
		return ok && p.hasHost(host)
	})
}

// Intersect returns canonical patterns for exactly what both lists match.
func Intersect(a, b []string) []string {
	var out []string
	for _, left := range a {
		p, _ := split(left)
		for _, right := range b {
			o, _ := split(right)
			if both, ok := p.intersect(o); ok {
				out = append(out, both.String())
			}
		}
	}
	slices.Sort(out)
	return slices.Compact(out)
}

// Covers reports whether the patterns match all that the canonical pattern does.
func Covers(patterns []string, pattern string) bool {
	p, ok := split(pattern)
	if p.port != 0 {
		return Matches(patterns, p.host, p.port)
	}
	return ok && Matches(patterns, p.host, 80) && Matches(patterns, p.host, 443)
}
