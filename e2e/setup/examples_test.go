package setup

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestExamples(t *testing.T) {
	t.Parallel()
	for name, lines := range map[string][]string{
		"analyst":    {"changing the data: failed", "east,150.5", "west,75.0"},
		"ide_agent":  {"tests before: failed", "tests after: ok", "rm: denied", "editing a migration: denied", "on the host before: False", "on the host after: True"},
		"clean_room": {"checkpoint: denied", "asking for a host: denied", "export: denied", "export once approved: ok", "cardiology,5.0", "a patient's name in the log: False"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := testkit.NewHost(t, testkit.Native)
			h.Env = append(
				h.Env,
				"PATH="+filepath.Dir(h.Binary)+":"+testkit.SystemPath,
				"DOCKER_HOST=unix://"+h.Path("no-daemon.sock"),
			)
			output := succeed(h, testkit.Root(), h.Program("/usr/bin/python3", "-B", "examples/"+name+".py"))
			for _, line := range lines {
				if !strings.Contains(output, line) {
					t.Errorf("no %q in:\n%s", line, output)
				}
			}
			h.Must("policy", "test", "--config", filepath.Join(testkit.Root(), "examples", name, "config.yaml"))
		})
	}
}
