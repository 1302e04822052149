package egress

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

var defaultPorts = map[string]int{"http": 80, "https": 443}

// newTarget canonicalises a host. On an error the Target is still safe to record.
func newTarget(host string, port int) (Target, error) {
	name, err := hostname.Parse(host)
	if err != nil {
		return Target{Host: printable(host, 255), Port: port}, fmt.Errorf("malformed host: %s", printable(err.Error(), 400))
	}
	if port < 1 || port > 65535 {
		return Target{Host: name}, errors.New("the port must be a number from 1 to 65535")
	}
	return Target{Host: name, Port: port}, nil
}

// parseAuthority reads HOST[:PORT].
func parseAuthority(authority string, defaultPort int) (Target, error) {
	host, digits, err := net.SplitHostPort(authority)
	if err != nil {
		host, digits, err = net.SplitHostPort(authority + ":")
	}
	if err != nil {
		return Target{Host: printable(authority, 255)}, errors.New("malformed host: write HOST or HOST:PORT")
	}
	if digits == "" {
		return newTarget(host, defaultPort)
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		port = 0
	}
	return newTarget(host, int(port))
}

func targetOf(u *url.URL) (Target, error) {
	port, known := defaultPorts[u.Scheme]
	t, err := parseAuthority(u.Host, port)
	if !known {
		return t, errors.New("the URL must start with http:// or https://")
	}
	return t, err
}

func (t Target) authority() string { return net.JoinHostPort(t.Host, strconv.Itoa(t.Port)) }

// checkHost holds a Host header to the target.
func (t Target) checkHost(header string) error {
	if header == "" {
		return nil
	}
	named, err := parseAuthority(header, t.Port)
	if err != nil || named.Host != t.Host || named.Port != t.Port {
		return fmt.Errorf("the Host header names %s: connect to the host that the request is for", printable(header, 255))
	}
	return nil
}

// withRequest makes the target visible. A path that servers read in different
// ways is refused, since a rule on it would mean nothing.
func (t Target) withRequest(method string, u *url.URL) (Target, error) {
	method = strings.ToUpper(method)
	if !isMethod(method) || method == "CONNECT" || method == "TRACE" {
		return t, fmt.Errorf("the method %s is not carried", printable(method, maxMethodBytes))
	}
	path := u.Path
	if path == "" {
		path = "/"
	}
	if u.Opaque != "" || path[0] != '/' || len(path) > maxPathBytes || strings.ContainsFunc(path, unicode.IsControl) {
		return t, errors.New("the path must start with a slash, hold no control characters and be at most 8 KiB")
	}
	for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			return t, errors.New("the path has a . or .. segment: send it resolved")
		}
	}
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	t.Method, t.Path, t.Visible = method, path, true
	return t, nil
}

const maxMethodBytes = 24

func isMethod(s string) bool {
	return s != "" && len(s) <= maxMethodBytes && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'A' || r > 'Z') && r != '-' && r != '_'
	})
}

// explain words an error for the client.
func (t Target) explain(err error) error {
	where := "the request"
	if t.Host != "" {
		where = t.authority()
	}
	if errors.Is(err, ErrRefused) {
		return fmt.Errorf("Glovebox refused %s: %w", where, err)
	}
	return fmt.Errorf("Glovebox could not reach %s: %w", where, err)
}

// printable cuts text to one short line of ASCII.
func printable(text string, limit int) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text[:min(len(text), limit)])
}
