package egress

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// Secret is a value that a sandbox can use and not read.
type Secret struct {
	// Name is the variable that holds the placeholder.
	Name, Value string
	// Hosts are patterns. Headers defaults to Authorization.
	Hosts, Headers []string
}

// Placeholder returns what a sandbox, or a caller of Fetch, writes for a secret.
func Placeholder(name string) string { return "glovebox-" + name + "-placeholder" }

var variableName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// checked returns s in canonical form. No error holds the value.
func (s Secret) checked() (Secret, error) {
	switch {
	case !variableName.MatchString(s.Name):
		return s, errors.New("the name must suit an environment variable, like API_TOKEN")
	case isReserved(s.Name):
		return s, errors.New("the proxy sets a variable of that name: choose another")
	case s.Value == "":
		return s, errors.New("the value is empty: check from_env or from_file")
	case !httpguts.ValidHeaderFieldValue(s.Value):
		return s, errors.New("the value holds a line break or control character, so no header can carry it")
	case len(s.Hosts) == 0:
		return s, errors.New("it has no hosts: list those that it may be sent to")
	}
	var err error
	if s.Hosts, err = hostname.Canonical(s.Hosts); err != nil {
		return s, err
	}
	if slices.ContainsFunc(s.Hosts, func(pattern string) bool { return patternHost(pattern) == "*" }) {
		return s, errors.New(`"*" would send it to any host: name its hosts`)
	}
	if len(s.Headers) == 0 {
		s.Headers = []string{"Authorization"}
	}
	for _, name := range s.Headers {
		if !httpguts.ValidHeaderFieldName(name) {
			return s, fmt.Errorf("%q is not a header name", name)
		}
	}
	return s, nil
}

// held returns the named secrets, sorted and once each.
func (p *Proxy) held(names []string) []Secret {
	var secrets []Secret
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if s, ok := p.secrets[name]; ok {
			secrets = append(secrets, s)
		}
	}
	return secrets
}

// fill replaces s's placeholder in its headers, and returns the forms in which
// the value now appears there.
func (s Secret) fill(h http.Header) (forms []string) {
	placeholder := Placeholder(s.Name)
	for _, name := range s.Headers {
		values := h.Values(name)
		for i, value := range values {
			if strings.Contains(value, placeholder) {
				values[i] = strings.ReplaceAll(value, placeholder, s.Value)
				forms = append(forms, s.Value)
			} else if pair := basicPair(value); strings.Contains(pair, placeholder) {
				encoded := base64.StdEncoding.EncodeToString([]byte(strings.ReplaceAll(pair, placeholder, s.Value)))
				values[i] = "Basic " + encoded
				forms = append(forms, strings.TrimRight(encoded, "="))
			}
		}
	}
	return forms
}

// basicPair decodes a Basic credential to user:password, and all else to "".
func basicPair(value string) string {
	scheme, encoded, _ := strings.Cut(value, " ")
	pair, err := base64.RawStdEncoding.DecodeString(strings.Trim(encoded, " ="))
	if err != nil || !strings.EqualFold(scheme, "Basic") {
		return ""
	}
	return string(pair)
}

func basic(user *url.Userinfo) string {
	password, _ := user.Password()
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password))
}
