// Package setup tests the way from a download or a clone to a first call.
package setup

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// newcomer is a host that has never run Glovebox. Its DOCKER_HOST names a socket that doesn't exist, so that
// no daemon is looked for.
func newcomer(t *testing.T, on testkit.Target) *testkit.Host {
	h := testkit.NewHost(t, on)
	testkit.Check(t, os.RemoveAll(h.Home))
	h.Env = []string{"HOME=" + h.Dir, "PATH=" + testkit.SystemPath, "DOCKER_HOST=unix://" + h.Path("no-daemon.sock")}
	return h
}

// succeed runs a command in a folder, and gives its trimmed output.
func succeed(h *testkit.Host, dir string, command *exec.Cmd) string {
	h.T.Helper()
	command.Dir = dir
	output := h.Exec(command)
	if output.Code != 0 {
		h.T.Fatalf("%s: %+v", command, output)
	}
	return strings.TrimSpace(output.Stdout)
}

// entry is how a client's settings start a server.
type entry struct {
	Command string
	Args    []string
	Env     map[string]string
}

// launch starts the server as a desktop application does.
func (e entry) launch(h *testkit.Host) *testkit.Client {
	server := h.Program(e.Command, e.Args...)
	server.Dir, server.Stderr = "/", h.T.Output()
	for name, value := range e.Env {
		server.Env = append(server.Env, name+"="+value)
	}
	return testkit.Connect(h.T, &mcp.CommandTransport{Command: server, TerminateDuration: time.Minute}, nil)
}

func TestRelease(t *testing.T) {
	t.Parallel()
	builder, name := testkit.NewHost(t, testkit.Native), "glovebox_1.2.3_linux_"+runtime.GOARCH
	succeed(
		builder,
		testkit.Root(),
		exec.Command(
			"go",
			"run",
			"./internal/dist",
			"-version",
			"v1.2.3",
			"-platforms",
			"linux/"+runtime.GOARCH,
			"-out",
			builder.Dir,
		),
	)
	if checked := succeed(
		builder,
		builder.Dir,
		builder.Program("sha256sum", "-c", "SHA256SUMS"),
	); strings.Count(
		checked,
		": OK",
	) != 3 {
		t.Fatal(checked)
	}
	var registry struct {
		Version  string
		Packages []struct{ Identifier, FileSha256 string }
	}
	testkit.Check(t, json.Unmarshal([]byte(builder.Read("server.json")), &registry))
	if p := registry.Packages[0]; registry.Version != "1.2.3" ||
		!strings.Contains(builder.Read("SHA256SUMS"), p.FileSha256+"  "+filepath.Base(p.Identifier)) {
		t.Errorf("server.json: %+v", registry)
	}
	t.Run("archive", func(t *testing.T) { testArchive(t, builder.Path(name+".tar.gz")) })
	t.Run("bundle", func(t *testing.T) { testBundle(t, builder.Path(name+".mcpb")) })
}

func testArchive(t *testing.T, archive string) {
	user := testkit.NativeUser
	user.AsUser = os.Geteuid() == 0
	h := newcomer(t, user)
	succeed(h, h.Dir, exec.Command("tar", "-xzf", archive, "--strip-components=1"))
	h.Binary = h.Path("glovebox")
	h.Write("exports/n.txt", "6")
	if version := h.Must(
		"version",
	); !strings.Contains(version, " 1.2.3 ") ||
		!strings.Contains(h.Read("THIRD_PARTY_NOTICES"), "mark3labs/mcp-go") {
		t.Errorf("the version is %q, or the notices lack a module", version)
	}
	succeed(h, "/", h.Command("install", "claude-desktop", "--mount", "~/exports"))
	var settings struct{ MCPServers map[string]entry }
	testkit.Check(t, json.Unmarshal([]byte(h.Read(".config/Claude/claude_desktop_config.json")), &settings))
	written := settings.MCPServers["glovebox"]
	if !slices.Contains(h.Env, "DOCKER_HOST="+written.Env["DOCKER_HOST"]) {
		t.Errorf("the entry lacks the shell's DOCKER_HOST: %+v", written)
	}
	written.launch(h).Python("int(open('exports/n.txt').read()) * 7").Prints("42")
	if !h.Has(".local/state/glovebox/audit") || h.Has(".local/state/glovebox/guest") {
		t.Error("the home is elsewhere, or the guest was compiled although a release carries it")
	}
}

// expand has the bundle format's own library turn a manifest and a user's choices into a command.
const expand = `import { readFileSync } from "node:fs";
import { getMcpConfigForManifest } from "@anthropic-ai/mcpb";
const [extensionPath, choices] = process.argv.slice(1);
const manifest = JSON.parse(readFileSync(extensionPath + "/manifest.json"));
console.log(JSON.stringify(await getMcpConfigForManifest({ manifest, extensionPath, systemDirs: {}, userConfig: JSON.parse(choices), pathSeparator: "/" })));`

func testBundle(t *testing.T, bundle string) {
	h, node, tools := newcomer(t, testkit.Native), testkit.Program(t, "node"), filepath.Join(testkit.Root(), "e2e", "node")
	mcpb := filepath.Join(tools, "node_modules", ".bin", "mcpb")
	_, err := os.Stat(mcpb)
	testkit.Need(t, err == nil, "`npm ci` in e2e/node")
	succeed(h, h.Dir, h.Program(node, mcpb, "unpack", bundle, "extension"))
	succeed(h, h.Dir, h.Program(node, mcpb, "validate", "extension/manifest.json"))
	start := func(choices map[string][]string) *testkit.Client {
		encoded, err := json.Marshal(choices)
		testkit.Check(t, err)
		var e entry
		testkit.Check(
			t,
			json.Unmarshal(
				[]byte(
					succeed(h, tools, h.Program(node, "--input-type=module", "-e", expand, h.Path("extension"), string(encoded))),
				),
				&e,
			),
		)
		return e.launch(h)
	}
	start(map[string][]string{}).Shell("ls; echo empty").Prints("empty")

	for _, folder := range []string{"2025/data", "2026/data", "My App"} {
		h.Write(folder+"/name", folder+"\n")
	}
	c := start(map[string][]string{"read": {h.Path("2025/data"), h.Path("2026/data")}, "edit": {h.Path("My App")}})
	c.Shell("cat data/name data-2/name && echo changed >My-App/name").Prints("2025/data\n2026/data")
	c.Shell("echo changed >data/name").Is("failed")
	c.Call("review_changes").Is("ok").Holds("-My App", "+changed")
}
