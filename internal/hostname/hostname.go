// Package hostname gives each host one spelling and matches hosts against patterns.
//
// A host is parsed once, by Parse, and only the result is compared, resolved or recorded. The
// canonical form is a lower-case ASCII name with no trailing dot, a dotted IPv4 address, or an
// IPv6 address without brackets. Whatever a resolver might read as another address is refused.
// Functions that match take canonical input, and a pattern they can't read matches nothing.
package hostname

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

const (
	maxName  = 253
	maxLabel = 63
	maxInput = 1024
)

// Real hosts have underscores and double hyphens, which the strict profile refuses.
var profile = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.StrictDomainName(false), idna.CheckHyphens(false))

// Parse returns the canonical form of a name or IP literal that has no port.
func Parse(host string) (string, error) {
	if len(host) > maxInput {
		return "", fmt.Errorf("host is longer than %d bytes", maxName)
	}
	parse := parseName
	if strings.ContainsAny(host, ":[]") {
		parse = parseIPv6
	}
	canonical, err := parse(host)
	if err != nil {
		return "", fmt.Errorf("host %q %w", host, err)
	}
	return canonical, nil
}

func parseIPv6(host string) (string, error) {
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	addr, err := netip.ParseAddr(host)
	if err != nil || !addr.Is6() {
		return "", errors.New("is neither a name nor an IPv6 address")
	}
	if addr.Zone() != "" {
		return "", errors.New("has a zone; leave it out")
	}
	return addr.Unmap().String(), nil
}

func parseName(name string) (string, error) {
	// Checked before mapping, which would silently drop some invisible characters.
	if !utf8.ValidString(name) || strings.ContainsFunc(name, unprintable) {
		return "", errors.New("holds a space, a control character or an invalid byte")
	}
	name, err := profile.ToASCII(name)
	if err != nil {
		return "", errors.New("is not a valid international name")
	}
	name = strings.TrimSuffix(name, ".")
	if len(name) > maxName {
		return "", fmt.Errorf("is longer than %d bytes", maxName)
	}
	var last string
	for label := range strings.SplitSeq(name, ".") {
		if label == "" || len(label) > maxLabel {
			return "", fmt.Errorf("needs 1 to %d characters in each label", maxLabel)
		}
		if strings.ContainsFunc(label, notInLabel) || label[0] == '-' {
			return "", errors.New("may hold only letters, digits, underscores and inner hyphens")
		}
		last = label
	}
	if numeric(last) {
		if _, err := netip.ParseAddr(name); err != nil {
			return "", errors.New("looks like an address; write it as four decimal numbers without leading zeros")
		}
	}
	return name, nil
}

func unprintable(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }

func notInLabel(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '_'
}

// numeric reports whether inet_aton would read the label as a number.
func numeric(label string) bool {
	if hex, ok := strings.CutPrefix(label, "0x"); ok {
		return strings.Trim(hex, "0123456789abcdef") == ""
	}
	return strings.Trim(label, "0123456789") == ""
}
