package remote

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestCompose(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Docker}, func(t *testing.T, on testkit.Target) {
		program, h := testkit.Program(t, "docker-compose"), testkit.NewHost(t, on)
		testkit.Need(t, os.Geteuid() == 0, "root, to give a folder to the image's user")
		socket := strings.TrimPrefix(testkit.DockerHost(), "unix://")
		testkit.Check(t, os.Mkdir(h.Path("state"), 0o700))
		testkit.Check(t, os.Chown(h.Path("state"), 65532, 65532))
		h.Env = append(
			h.Env,
			"GLOVEBOX_IMAGE="+testkit.ServerImage(t),
			"GLOVEBOX_STATE="+h.Path("state"),
			"GLOVEBOX_ADDRESS=127.0.0.1:0",
			"DOCKER_SOCKET="+socket,
			"DOCKER_GID="+strings.TrimSpace(h.Exec(h.Program("stat", "-c", "%g", socket)).Stdout),
			"COMPOSE_FILE="+filepath.Join(
				testkit.Root(),
				"deploy",
				"compose.yaml",
			),
			"COMPOSE_PROJECT_NAME="+strings.ToLower(rand.Text()),
		)
		compose := func(args ...string) string {
			t.Helper()
			output := h.Exec(h.Program(program, args...))
			if output.Code != 0 {
				t.Fatalf("docker-compose %s: %+v", args, output)
			}
			return strings.TrimSpace(output.Stdout)
		}
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(compose("logs"))
			}
			compose("down")
		})
		compose("up", "--detach", "--no-build", "--pull", "never")
		var address []string
		testkit.Eventually(t, longestWait, "the server listens", func() bool {
			log := compose("logs")
			address = regexp.MustCompile(`"listening":"([^"]+)"`).FindStringSubmatch(log)
			return address != nil || strings.Contains(log, "glovebox: ")
		})
		if address == nil {
			t.Fatal("the server did not start")
		}
		site := &testkit.Site{T: t, URL: fmt.Sprint("http://", address[1])}
		send(t, "GET", site.URL+"/readyz", "", "").is(200)
		c := site.Client(compose("exec", "-T", "glovebox", "glovebox", "token", "mint", "--subject", "ann", "--tool", "*"))
		c.Python("import os; open('out.txt', 'w').write('made'); print(os.getuid() != 0)").Prints("True")
		c.Call("export_files", "paths", []string{"out.txt"}).Is("ok")
		send(
			t,
			"GET",
			site.URL+"/files/out.txt",
			compose("exec", "-T", "glovebox", "glovebox", "token", "mint", "--subject", "ann", "--tool", "*"),
			"",
		).is(200, "made")
		compose("exec", "-T", "glovebox", "glovebox", "audit", "verify")
	})
}
