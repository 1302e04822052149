package registries

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	pipKeys     = []string{"index-url", "extra-index-url", "find-links"}
	pipSections = []string{"global", "install"} // the later one wins
)

// pipDefaults prints pip's own index, and the other host that its files come from.
const pipDefaults = "from pip._internal.models.index import PyPI as i; print(i.simple_url, 'https://' + i.file_storage_domain)"

// pipConfig maps SECTION.KEY to its setting.
type pipConfig map[string]setting

func (u user) pip() ([]setting, error) {
	config := pipConfig{}
	for _, path := range u.pipFiles() {
		text, err := readFile(path)
		if err != nil {
			return nil, err
		}
		config.readINI(text, path)
	}
	python, defaults := "", []string(nil)
	for _, python = range []string{"python3", "python", "py"} {
		defaults = strings.Fields(u.ask(python, "-c", pipDefaults))
		if len(defaults) == 2 {
			break
		}
	}
	hasPip := len(defaults) == 2
	if hasPip && u.pipSetting(config, "index-url").value == "" {
		config.readList(u.ask(python, "-m", "pip", "config", "list")) // also has the machine's files
	}
	var settings []setting
	for _, key := range pipKeys {
		settings = append(settings, u.pipSetting(config, key))
	}
	if !hasPip {
		return settings, nil
	}
	if settings[0].value == "" {
		settings[0] = setting{defaults[0], "pip's default index"}
	}
	index, _ := hostOf(defaults[0])
	isDefault := func(link string) bool { host, _ := hostOf(link); return host == index }
	if slices.ContainsFunc(settings, func(s setting) bool { return slices.ContainsFunc(strings.Fields(s.value), isDefault) }) {
		settings = append(settings, setting{defaults[1], "the files of pip's default index"})
	}
	return settings, nil
}

// pipFiles lists the user's files. A later one wins.
func (u user) pipFiles() []string {
	named := u.getenv("PIP_CONFIG_FILE")
	if _, err := os.Stat(named); err == nil {
		return []string{named}
	}
	if u.goos == "windows" {
		return []string{filepath.Join(u.home, "pip", "pip.ini"), filepath.Join(u.configDir(), "pip", "pip.ini")}
	}
	dir := filepath.Join(u.configDir(), "pip")
	if _, err := os.Stat(dir); err != nil {
		dir = filepath.Join(u.xdgConfig(), "pip")
	}
	return []string{filepath.Join(u.home, ".pip", "pip.conf"), filepath.Join(dir, "pip.conf")}
}

func (u user) pipSetting(config pipConfig, key string) setting {
	s, set := u.variable("PIP_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_")))
	for _, section := range pipSections {
		if value := config[section+"."+key]; !set && value.value != "" {
			s = value
		}
	}
	return s
}

// readINI follows Python's configparser: a deeper indent continues a value.
func (c pipConfig) readINI(text, source string) {
	section, key, keyIndent := "", "", 0
	for line := range strings.Lines(text) {
		trimmed, indent := strings.TrimSpace(line), len(line)-len(strings.TrimLeft(line, " \t"))
		delimiter := strings.IndexAny(trimmed, "=:")
		switch {
		case trimmed == "" || trimmed[0] == '#' || trimmed[0] == ';':
		case key != "" && indent > keyIndent:
			c[key] = setting{c[key].value + " " + trimmed, source}
		case trimmed[0] == '[':
			section, _, _ = strings.Cut(trimmed[1:], "]")
			key = ""
		case delimiter > 0:
			name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(trimmed[:delimiter])), "_", "-")
			key, keyIndent = section+"."+strings.TrimPrefix(name, "--"), indent
			c[key] = setting{strings.TrimSpace(trimmed[delimiter+1:]), source}
		}
	}
}

// readList adds what `pip config list` knows beyond the user's files.
func (c pipConfig) readList(text string) {
	for key, quoted := range assignments(text) {
		if _, known := c[key]; !known {
			c[key] = setting{strings.ReplaceAll(strings.Trim(quoted, `'"`), `\n`, " "), "pip config list"}
		}
	}
}
