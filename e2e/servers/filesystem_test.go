package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const filesystemServer = "@modelcontextprotocol/server-filesystem/dist/index.js"

const publicOnly = `
default: allow
rules:
  - name: public-only
    tools: [fs_write_file]
    when: '!args.path.within("/workspace/docs/public")'
    effect: deny
    message: Write only in docs/public.
`

func TestTheRealFilesystemServerIsConfined(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		modules := filepath.Join(testkit.Root(), "e2e/node/node_modules")
		_, err := os.Stat(filepath.Join(modules, filesystemServer))
		testkit.Need(t, err == nil, "`npm ci` in e2e/node")
		node := testkit.Program(t, "node")
		h := testkit.NewHost(t, on)
		private := h.Write("private.txt", "the host's own")
		h.Write("docs/public/readme.txt", "for all")
		h.Write("docs/.env", "KEY=dotenv-value")
		h.Write("other/file.txt", "another mount")
		h.Write("rules.yaml", publicOnly)
		h.Configure(fmt.Sprintf(`
policy: ~/rules.yaml
mounts: {node_modules: {path: %q}, docs: {path: ~/docs, mode: rw}, other: {path: ~/other}}
servers: {fs: {command: [node, /workspace/node_modules/%s, /], mounts: [node_modules, docs]}}`, modules, filesystemServer))
		c := h.Serve()
		if tools := offered(c); tools["fs_read_text_file"] == "" || tools["run_code"] == "" {
			t.Fatalf("offered %q", tools)
		}
		c.Call("fs_read_text_file", "path", "/workspace/docs/public/readme.txt").Is("ok").Holds("for all")
		c.Call("fs_list_directory", "path", "/").Is("ok").Holds("[DIR] usr")
		for _, path := range []string{private, h.Home + "/config.yaml", "/workspace/other/file.txt"} {
			c.Call("fs_read_text_file", "path", path).Is("failed").Lacks("the host's own", "another mount")
		}
		c.Call("fs_read_text_file", "path", "/workspace/docs/.env").Lacks("dotenv-value")

		c.Call("fs_write_file", "path", "/workspace/docs/public/new.txt", "content", "written").Is("ok")
		for _, path := range []string{"/workspace/docs/no.txt", "/workspace/docs/public/../no.txt", "workspace/docs/no.txt"} {
			c.Call("fs_write_file", "path", path, "content", "x").Is("denied").Holds("Write only in docs/public")
		}
		c.Call("fs_write_file", "content", "x").Is("denied")
		if h.Read("docs/public/new.txt") != "written" || h.Has("docs/no.txt") {
			t.Error("the host's folder is not as the rule allows")
		}
		h.Must("audit", "verify")

		if on.Backend == "native" {
			// With the same arguments and no Glovebox, it reads the host's file.
			bare := testkit.StartLight(t, exec.Command(node, filepath.Join(modules, filesystemServer), "/"))
			defer bare.Close()
			bare.Expect("read_text_file", fmt.Sprintf(`{"path": %q}`, private), "the host's own")
		}
	})
}
