// Package clients runs other people's MCP clients against the real binary.
package clients

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// nodeFile is the full path of a file under e2e/node.
func nodeFile(t *testing.T, name string) string {
	t.Helper()
	dir := filepath.Join(testkit.Root(), "e2e", "node")
	_, err := os.Stat(filepath.Join(dir, "node_modules"))
	testkit.Need(t, err == nil, "`npm ci` in e2e/node")
	return filepath.Join(dir, name)
}

func node(t *testing.T, h *testkit.Host, env []string, script string, args ...string) string {
	t.Helper()
	program := testkit.Program(t, "node")
	command := h.Program(program, append([]string{nodeFile(t, script)}, args...)...)
	command.Env = append(append(command.Env, "PATH="+testkit.SystemPath+":"+filepath.Dir(program)), env...)
	output := h.Exec(command)
	if output.Code != 0 {
		t.Fatalf("%s %s:\n%s%s", script, args[0], output.Stdout, output.Stderr)
	}
	return output.Stdout
}

func agent(t *testing.T, h *testkit.Host, task, transport, target string) {
	t.Helper()
	tokens := []string{"TOKEN=" + h.Mint("ann-"+transport), "OTHER_TOKEN=" + h.Mint("bob-"+transport)}
	if output := node(t, h, tokens, "clients/agent.mjs", task, transport, target); output != "done\n" {
		t.Fatalf("the agent stopped early on %s: %q", transport, output)
	}
}

func TestTypeScriptOnStdio(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		agent(t, h, "work", "stdio", h.Binary)
	})
}

func TestTypeScriptOnHTTP(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	site := h.ServeHTTP()
	agent(t, h, "work", "http", site.URL)
	agent(t, h, "work", "sse", site.URL)
}

func TestTypeScriptAnswersAnApproval(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Raced)
	h.Configure(
		"policy: " + h.Write(
			"policy.yaml",
			`{default: allow, rules: [{name: careful, tools: [run_command], when: 'args.command.contains("risky")', effect: ask}]}`,
		),
	)
	site := h.ServeHTTP()
	agent(t, h, "approve", "http", site.URL)
	agent(t, h, "approve", "sse", site.URL)
	agent(t, h, "approve", "stdio", h.Binary)
	approved := 0
	for _, record := range h.Records("decision") {
		if record.Effect == "allow" && len(record.Approvals) > 0 {
			approved++
		}
	}
	if approved != 3 {
		t.Fatalf("%d calls were recorded as approved, want one on each transport", approved)
	}
}

func TestInspector(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	site, token := h.ServeHTTP(), h.Mint("ann")
	for transport, path := range map[string]string{"http": "/mcp", "sse": "/sse"} {
		output := node(
			t,
			h,
			nil,
			"node_modules/@modelcontextprotocol/inspector/cli/build/cli.js",
			"--cli",
			site.URL+path,
			"--transport",
			transport,
			"--header",
			"Authorization: Bearer "+token,
			"--method",
			"tools/call",
			"--tool-name",
			"run_code",
			"--tool-arg",
			"code=print(6 * 7)",
		)
		if !strings.Contains(output, `"stdout": "42\n"`) {
			t.Errorf("over %s: %s", transport, output)
		}
	}
}

func TestTheAgentIsTyped(t *testing.T) {
	t.Parallel()
	node(t, testkit.NewHost(t, testkit.Native), nil, "node_modules/.bin/tsc", "--project", nodeFile(t, "clients"))
}
