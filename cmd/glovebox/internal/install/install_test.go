package install

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

var entry = Entry{Command: "/opt/glovebox", Args: []string{"serve"}}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// settings gives the test a home of its own, and writes the client's file unless text is "".
func settings(t *testing.T, client, text string) string {
	t.Helper()
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	for _, name := range []string{"XDG_CONFIG_HOME", "APPDATA", "LOCALAPPDATA", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"} {
		t.Setenv(name, "")
	}
	path := must(Path(client))
	if !strings.HasPrefix(path, home) {
		t.Fatalf("%s is outside the test's home", path)
	}
	if text != "" {
		write(t, path, text)
	}
	return path
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, path, want string) {
	t.Helper()
	if got := string(must(os.ReadFile(path))); got != want {
		t.Fatalf("%s holds\n%s\nwant\n%s", path, got, want)
	}
}

func TestEveryClientFromNothing(t *testing.T) {
	e := Entry{
		Command: `C:\Program Files\größe "x"\glovebox.exe`,
		Args:    []string{"serve", "<a&b>\n"},
		Env:     map[string]string{"A.B": "1"},
	}
	for _, c := range clients {
		path := settings(t, c.name, "")
		if o := must(Remove(c.name)); o.Changed {
			t.Errorf("%s: removed something from nothing", c.name)
		}
		if o := must(Add(c.name, e)); !o.Changed || o.Backup != "" || o.Path != path || o.Next == "" {
			t.Errorf("%s: %+v", c.name, o)
		}
		snippet := must(Snippet(c.name, e))
		holds(t, path, snippet)
		got := must(c.format.decode(snippet))[c.servers].(tree)["glovebox"].(tree)
		if got["command"] != e.Command || got["args"].([]any)[1] != e.Args[1] || got["env"].(tree)["A.B"] != "1" ||
			c.typed != (got["type"] == "stdio") {
			t.Errorf("%s: %v", c.name, got)
		}
		if o := must(Add(c.name, e)); o.Changed || o.Backup != "" {
			t.Errorf("%s: a second Add: %+v", c.name, o)
		}
		holds(t, must(Remove(c.name)).Backup, snippet)
		if strings.Contains(string(must(os.ReadFile(path))), "glovebox") {
			t.Errorf("%s: the entry stayed", c.name)
		}
	}
	if _, err := Add("emacs", e); err == nil || !strings.Contains(err.Error(), "claude-desktop") {
		t.Errorf("an unknown client: %v", err)
	}
}

func TestAddAndRemoveKeepTheRest(t *testing.T) {
	for _, c := range []struct{ client, before, after string }{
		{
			"gemini",
			"// mine\n{\n\t\"n\": 12345678901234567890,\n\t\"mcpServers\": {\n\t\t\"a\": {\"command\": \"x\"} // keep\n\t}\n} // end",
			"// mine\n{\n\t\"n\": 12345678901234567890,\n\t\"mcpServers\": {\n\t\t\"a\": {\"command\": \"x\"}, // keep\n" +
				"\t\t\"glovebox\": {\n\t\t\t\"command\": \"/opt/glovebox\",\n\t\t\t\"args\": [\"serve\"]\n\t\t}\n\t}\n} // end",
		},
		{
			"vscode",
			"{\n  \"servers\": {\n    \"a\": {},\n  },\n}\n",
			"{\n  \"servers\": {\n    \"a\": {},\n    \"glovebox\": {\n      \"type\": \"stdio\",\n      \"command\": \"/opt/glovebox\",\n      \"args\": [\"serve\"]\n    },\n  },\n}\n",
		},
		{
			"codex",
			"# mine\nnote = '''\n[mcp_servers.glovebox]\n'''\n\n[mcp_servers.a] # keep\nargs = [\n  \"x\", # why\n]\n",
			"# mine\nnote = '''\n[mcp_servers.glovebox]\n'''\n\n[mcp_servers.a] # keep\nargs = [\n  \"x\", # why\n]\n" +
				"\n[mcp_servers.glovebox]\ncommand = \"/opt/glovebox\"\nargs = [\"serve\"]\n",
		},
		{
			"codex",
			"mcp_servers = { a = { n = 1.5 } } # keep\n",
			"mcp_servers = { a = { n = 1.5 }, glovebox = { command = \"/opt/glovebox\", args = [\"serve\"] } } # keep\n",
		},
	} {
		for _, saved := range []func(string) string{
			func(s string) string { return s },
			func(s string) string { return bom + strings.ReplaceAll(s, "\n", "\r\n") },
		} {
			path := settings(t, c.client, saved(c.before))
			first := must(Add(c.client, entry)).Backup
			holds(t, path, saved(c.after))
			holds(t, must(Remove(c.client)).Backup, saved(c.after))
			holds(t, path, saved(c.before))
			holds(t, first, saved(c.before))
		}
	}
}

func TestAddUpdatesAnEntryAndKeepsWhatTheUserAdded(t *testing.T) {
	e := Entry{Command: "/new", Args: []string{"serve"}, Env: map[string]string{"B": "2"}}
	for _, c := range []struct{ client, before, after string }{
		{
			"gemini",
			"{\"mcpServers\": {\"glovebox\": {\n  \"url\": \"http://a.test\",\n  \"command\": \"/old\", // keep\n  \"args\": [],\n  \"env\": {\"TOKEN\": \"t\", \"B\": \"1\"},\n  \"timeout\": 9\n}}}",
			"{\"mcpServers\": {\"glovebox\": {\n  \"command\": \"/new\", // keep\n  \"args\": [\"serve\"],\n  \"env\": {\"TOKEN\": \"t\", \"B\": \"2\"},\n  \"timeout\": 9\n}}}",
		},
		{
			"codex",
			"[mcp_servers.\"glovebox\"]\n  command = '/old' # keep\n  timeout = 9\n[mcp_servers.glovebox.env]\nTOKEN = 't'\n[other]\n",
			"[mcp_servers.\"glovebox\"]\n  command = \"/new\" # keep\n  timeout = 9\nargs = [\"serve\"]\n[mcp_servers.glovebox.env]\nTOKEN = 't'\nB = \"2\"\n[other]\n",
		},
		{
			"codex",
			"[mcp_servers]\nglovebox.url = 'http://a.test'\nglovebox.env = { TOKEN = 't' }",
			"[mcp_servers]\nglovebox.env = { B = \"2\", TOKEN = \"t\" }\nglovebox.command = \"/new\"\nglovebox.args = [\"serve\"]\n",
		},
	} {
		path := settings(t, c.client, c.before)
		must(Add(c.client, e))
		holds(t, path, c.after)
		must(Remove(c.client))
		if text := string(must(os.ReadFile(path))); strings.Contains(text, "TOKEN") || strings.Contains(text, "glovebox") {
			t.Errorf("left after Remove: %s", text)
		}
	}
}

func TestAFileThatCannotBeParsedIsLeftAlone(t *testing.T) {
	for _, c := range []struct{ client, text, cause string }{
		{"cursor", "{\n\"key\": hunter2}", "line 2"},
		{"cursor", "[]", "not a JSON object"},
		{"cursor", "null", "not a JSON object"},
		{"cursor", `{"mcpServers": ["hunter2"]}`, "mcpServers"},
		{"cursor", `{"mcpServers": {}, "mcpServers": {"glovebox": {}}}`, "twice"},
		{"cursor", "\xff\xfe{\x00}\x00", "UTF-8"},
		{"codex", "a = 1\nkey = hunter2\n", "line 2"},
		{"codex", "[a]\n[a]\n", "not valid TOML"},
		{"codex", "[[mcp_servers]]\n", "mcp_servers"},
	} {
		path := settings(t, c.client, c.text)
		_, addErr := Add(c.client, entry)
		_, removeErr := Remove(c.client)
		for _, err := range []error{addErr, removeErr} {
			if err == nil || !strings.Contains(err.Error(), c.cause) || !strings.Contains(err.Error(), path) ||
				strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%q: %v", c.text, err)
			}
		}
		holds(t, path, c.text)
		if files := must(os.ReadDir(filepath.Dir(path))); len(files) != 1 {
			t.Errorf("%q: left %v", c.text, files)
		}
	}
}

func TestModeAndSymlinksStay(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("needs Unix modes and symlinks")
	}
	path := settings(t, "cursor", "")
	target := filepath.Join(os.Getenv("HOME"), "dotfiles", "mcp.json")
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	must(0, os.Symlink("../dotfiles/mcp.json", path))
	must(Add("cursor", entry))
	holds(t, target, must(Snippet("cursor", entry)))

	must(0, os.Chmod(target, 0o440))
	if _, err := Remove("cursor"); err == nil || !strings.Contains(err.Error(), "read-only") {
		t.Errorf("a read-only file: %v", err)
	}
	must(0, os.Chmod(target, 0o664))
	backup := must(Remove("cursor")).Backup
	if must(os.Readlink(path)) != "../dotfiles/mcp.json" || must(os.Stat(target)).Mode() != 0o664 {
		t.Error("the link or the mode changed")
	}
	if filepath.Dir(backup) != filepath.Dir(path) || must(os.Stat(backup)).Mode() != 0o600 {
		t.Errorf("the backup %s is misplaced or not private", backup)
	}
}

func TestAConcurrentSaveWins(t *testing.T) {
	path := settings(t, "claude-code", "{}")
	f := must(open(path))
	write(t, path, `{"saved": true}`)
	if _, err := f.replace("ours"); err == nil {
		t.Error("the save was not noticed")
	}
	holds(t, path, `{"saved": true}`)
}

func TestPaths(t *testing.T) {
	home := t.TempDir()
	env := map[string]string{}
	check := func(goos, client, want string) {
		t.Helper()
		if got := must(
			lookup(client),
		).path(machine{goos, home, func(k string) string { return env[k] }}); got != filepath.Join(
			home,
			want,
		) {
			t.Errorf("%s on %s: %s, want %s", client, goos, got, want)
		}
	}
	for goos, dir := range map[string]string{"linux": ".config", "darwin": "Library/Application Support", "windows": "AppData/Roaming"} {
		check(goos, "claude-desktop", dir+"/Claude/claude_desktop_config.json")
		check(goos, "vscode", dir+"/Code/User/mcp.json")
		check(goos, "claude-code", ".claude.json")
		check(goos, "cursor", ".cursor/mcp.json")
		check(goos, "codex", ".codex/config.toml")
		check(goos, "gemini", ".gemini/settings.json")
	}
	packaged, plain := "AppData/Local/Packages/Claude_abc/LocalCache/Roaming/Claude/claude_desktop_config.json", "AppData/Roaming/Claude/claude_desktop_config.json"
	write(t, filepath.Join(home, "AppData/Local/Packages/Claude_abc/marker"), "")
	check("windows", "claude-desktop", packaged)
	write(t, filepath.Join(home, plain), "{}")
	check("windows", "claude-desktop", plain)
	write(t, filepath.Join(home, packaged), "{}")
	check("windows", "claude-desktop", packaged)

	for _, name := range []string{"XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"} {
		env[name] = filepath.Join(home, "moved")
	}
	check("linux", "vscode", "moved/Code/User/mcp.json")
	check("linux", "claude-code", "moved/.claude.json")
	check("linux", "codex", "moved/config.toml")
	check("linux", "gemini", "moved/.gemini/settings.json")
}

// A file that parses and has no entry yet can always be edited, and none causes a panic.
func FuzzEdit(f *testing.F) {
	for _, seed := range []string{
		"", "{}", `{"mcpServers":null}`, `{"a":1/*,*/,"mcpServers":{/*}*/}}`, "{\"mcpServers\":{\"a\":1 //\n}}", `{"mcpServers":{"glovebox":1,"z":2}}`,
		"a = 1", "mcp_servers.a.b = 1\n", "[mcp_servers.glovebox.env]\n", "[mcp_servers]\nglovebox = 1\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"cursor", "codex"} {
			c := must(lookup(name))
			d, err := c.read(text)
			if err != nil {
				continue
			}
			added, err := c.add(text, entry)
			if err == nil {
				_, err = c.remove(added)
			}
			if err != nil && d.servers[serverName] == nil && !strings.Contains(err.Error(), "twice") &&
				!strings.Contains(text, "nan") {
				t.Errorf("%s: %q: %v", name, text, err)
			}
		}
	})
}
