package install

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

type client struct {
	name, title string
	format      format
	servers     string // the top-level key
	typed       bool   // an entry says "type": "stdio"
	path        func(machine) string
	next        string
}

var clients = []client{
	{
		name: "claude-desktop", title: "Claude Desktop", format: jsonFormat{}, servers: "mcpServers",
		path: machine.claudeDesktop,
		next: "Quit Claude Desktop fully, and start it again.",
	},
	{
		name: "claude-code", title: "Claude Code", format: jsonFormat{}, servers: "mcpServers", typed: true,
		path: func(m machine) string { return filepath.Join(m.dir("CLAUDE_CONFIG_DIR"), ".claude.json") },
		next: "Start Claude Code again; /mcp lists glovebox.",
	},
	{
		name: "cursor", title: "Cursor", format: jsonFormat{}, servers: "mcpServers", typed: true,
		path: func(m machine) string { return filepath.Join(m.home, ".cursor", "mcp.json") },
		next: "Restart Cursor; its MCP settings list glovebox.",
	},
	{
		name: "vscode", title: "VS Code", format: jsonFormat{}, servers: "servers", typed: true,
		path: func(m machine) string { return filepath.Join(m.configDir(), "Code", "User", "mcp.json") },
		next: `In VS Code, run "MCP: List Servers" and start glovebox.`,
	},
	{
		name: "codex", title: "Codex", format: tomlFormat{}, servers: "mcp_servers",
		path: func(m machine) string { return filepath.Join(m.dir("CODEX_HOME", ".codex"), "config.toml") },
		next: "Start Codex again; /mcp lists glovebox.",
	},
	{
		name: "gemini", title: "Gemini CLI", format: jsonFormat{}, servers: "mcpServers",
		path: func(m machine) string { return filepath.Join(m.dir("GEMINI_CLI_HOME"), ".gemini", "settings.json") },
		next: "Start Gemini CLI again, in a trusted folder; /mcp lists glovebox.",
	},
}

// Clients lists the names that the other functions take.
func Clients() []string {
	names := make([]string, len(clients))
	for i, c := range clients {
		names[i] = c.name
	}
	return names
}

// Path returns the client's settings file for this user, which may not exist.
func Path(client string) (string, error) {
	c, err := lookup(client)
	if err != nil {
		return "", err
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("finding the settings of %s: %w", c.title, err)
	}
	return filepath.Abs(c.path(machine{runtime.GOOS, home, os.Getenv}))
}

func lookup(name string) (client, error) {
	for _, c := range clients {
		if strings.EqualFold(c.name, name) {
			return c, nil
		}
	}
	return client{}, fmt.Errorf("unknown client %q: choose one of %s", name, strings.Join(Clients(), ", "))
}

type machine struct {
	goos, home string
	getenv     func(string) string
}

// dir returns the folder that a variable names, or else one beneath home.
func (m machine) dir(variable string, beneath ...string) string {
	return cmp.Or(m.getenv(variable), filepath.Join(m.home, filepath.Join(beneath...)))
}

func (m machine) configDir() string {
	switch m.goos {
	case "windows":
		return m.dir("APPDATA", "AppData", "Roaming")
	case "darwin":
		return filepath.Join(m.home, "Library", "Application Support")
	}
	return m.dir("XDG_CONFIG_HOME", ".config")
}

// claudeDesktop prefers the private copy of AppData that Windows gives the MSIX
// package: once the file is there, the app no longer sees the documented one.
func (m machine) claudeDesktop() string {
	const file = "claude_desktop_config.json"
	documented := filepath.Join(m.configDir(), "Claude", file)
	if m.goos != "windows" {
		return documented
	}
	packages := filepath.Join(m.dir("LOCALAPPDATA", "AppData", "Local"), "Packages")
	entries, _ := os.ReadDir(packages)
	var candidates []string
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "Claude_") {
			candidates = append(candidates, filepath.Join(packages, entry.Name(), "LocalCache", "Roaming", "Claude", file))
		}
	}
	candidates = append(candidates, documented)
	for _, path := range candidates {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return candidates[0]
}
