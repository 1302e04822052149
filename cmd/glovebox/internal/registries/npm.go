package registries

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var npmVariable = regexp.MustCompile(`\$\{[^${}]+\}`)

func (u user) npm() ([]setting, error) {
	path := filepath.Join(u.home, ".npmrc")
	if named, ok := u.variable("npm_config_userconfig", "NPM_CONFIG_USERCONFIG"); ok {
		path = named.value
	}
	text, err := readFile(path)
	if err != nil {
		return nil, err
	}
	values := assignments(text)
	main, ok := u.variable("npm_config_registry", "NPM_CONFIG_REGISTRY")
	if !ok {
		main = setting{u.npmValue(values["registry"]), path}
	}
	if main.value == "" {
		main = setting{u.ask("npm", "config", "get", "registry"), "npm config get registry"}
	}
	settings := []setting{main}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry") {
			settings = append(settings, setting{u.npmValue(values[key]), path})
		}
	}
	return settings, nil
}

// npmValue drops quotes and a trailing comment, and expands ${NAME} and ${NAME?}.
func (u user) npmValue(raw string) string {
	fields := strings.Fields(raw)
	if len(fields) == 0 {
		return ""
	}
	return npmVariable.ReplaceAllStringFunc(strings.Trim(fields[0], `"';`), func(reference string) string {
		return u.getenv(strings.Trim(reference, "${}?"))
	})
}
