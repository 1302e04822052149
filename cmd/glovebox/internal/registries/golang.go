package registries

import (
	"cmp"
	"path/filepath"
	"strings"
)

func (u user) golang() ([]setting, error) {
	var values map[string]string
	path := cmp.Or(u.getenv("GOENV"), filepath.Join(u.configDir(), "go", "env"))
	if path != "off" {
		text, err := readFile(path)
		if err != nil {
			return nil, err
		}
		values = assignments(text)
	}
	get := func(name string) setting {
		if s, ok := u.variable(name); ok {
			return s
		}
		if values[name] != "" {
			return setting{values[name], path}
		}
		return setting{u.ask("go", "env", name), "go env " + name}
	}

	var settings []setting
	proxies := get("GOPROXY")
	for entry := range strings.FieldsFuncSeq(proxies.value, func(r rune) bool { return r == ',' || r == '|' }) {
		entry = strings.TrimSpace(entry)
		if entry == "off" || entry == "direct" {
			break // go ignores what follows
		}
		settings = append(settings, setting{goURL(entry), proxies.source})
	}
	// The checksum database is written NAME[+KEY] [URL].
	sums := get("GOSUMDB")
	switch fields := strings.Fields(sums.value); {
	case len(fields) == 2:
		settings = append(settings, setting{goURL(fields[1]), sums.source})
	case len(fields) == 1 && fields[0] != "off":
		name, _, _ := strings.Cut(fields[0], "+")
		settings = append(settings, setting{goURL(name), sums.source})
	}
	return settings, nil
}

// goURL supplies the scheme that go assumes for a bare host.
func goURL(entry string) string {
	if !strings.ContainsAny(entry, ".:") || strings.Contains(entry, ":/") || filepath.IsAbs(entry) {
		return entry
	}
	return "https://" + entry
}
