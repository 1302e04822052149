package setup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// withEmptyRun hides /run, where the machine's own sockets are, and starts nothing unless that worked.
const withEmptyRun = `mount -n -t tmpfs empty /run && [ -z "$(ls -A /run/)$(ls -A /var/run/)" ] && cd / && exec "$@"`

func TestALaunchFromTheDesktopFindsDocker(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Docker}, func(t *testing.T, on testkit.Target) {
		h := testkit.NewHost(t, on)
		h.Env = []string{"HOME=" + h.Dir, "GLOVEBOX_HOME=" + h.Home, "PATH=" + testkit.SystemPath}
		run := func() testkit.Output {
			return h.Exec(
				h.Program(
					testkit.Program(t, "unshare"),
					"--user",
					"--map-root-user",
					"--mount",
					"sh",
					"-c",
					withEmptyRun,
					"sh",
					h.Binary,
					"run",
					"-l",
					"bash",
					"echo found",
				),
			)
		}
		nothing := run()
		for _, tried := range []string{"/var/run/docker.sock", h.Path(".docker/run/docker.sock"), h.Path(".colima/default/docker.sock"), "podman/podman.sock"} {
			if nothing.Code == 0 || !strings.Contains(nothing.Stderr, tried) {
				t.Fatalf("want %s among what was tried: %+v", tried, nothing)
			}
		}

		h.Write(".docker/config.json", `{"currentContext": "mine"}`)
		h.Write(
			fmt.Sprintf(".docker/contexts/meta/%x/meta.json", sha256.Sum256([]byte("mine"))),
			fmt.Sprintf(`{"Name": "mine", "Endpoints": {"docker": {"Host": %q}}}`, testkit.DockerHost()),
		)
		if got := run(); got.Stdout != "found\n" {
			t.Errorf("through a context: %+v", got)
		}

		testkit.Check(t, os.RemoveAll(h.Path(".docker")))
		socket := h.Path(".colima/default/docker.sock")
		testkit.Check(t, os.MkdirAll(filepath.Dir(socket), 0o700))
		testkit.Check(t, os.Symlink(strings.TrimPrefix(testkit.DockerHost(), "unix://"), socket))
		if got := run(); got.Stdout != "found\n" {
			t.Errorf("through Colima's socket: %+v", got)
		}
	})
}

// mockRegistry serves an image of BusyBox alone, and holds its layer back until release is called.
func mockRegistry(t *testing.T) (image string, release func()) {
	busybox, err := os.ReadFile(testkit.Program(t, "busybox"))
	testkit.Check(t, err)
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	// The comment makes the layer one that the daemon has never seen.
	testkit.Check(
		t,
		archive.WriteHeader(
			&tar.Header{
				Name:       "bin/",
				Typeflag:   tar.TypeDir,
				Mode:       0o755,
				PAXRecords: map[string]string{"comment": time.Now().String()},
			},
		),
	)
	testkit.Check(t, archive.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(len(busybox))}))
	_, err = archive.Write(busybox)
	testkit.Check(t, err)
	testkit.Check(t, archive.Close())

	const kind = "application/vnd.oci.image."
	digest := func(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }
	layerDigest := digest(layer.Bytes())
	config := fmt.Appendf(
		nil,
		`{"architecture":%q,"os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":[%q]}}`,
		runtime.GOARCH,
		layerDigest,
	)
	manifest := fmt.Appendf(
		nil,
		`{"schemaVersion":2,"config":{"mediaType":"%[1]sconfig.v1+json","digest":%q,"size":%d},"layers":[{"mediaType":"%[1]slayer.v1.tar","digest":%[4]q,"size":%d}]}`,
		kind,
		digest(config),
		len(config),
		layerDigest,
		layer.Len(),
	)
	contents := map[string][]byte{
		"v2":             {},
		"latest":         manifest,
		digest(manifest): manifest,
		digest(config):   config,
		layerDigest:      layer.Bytes(),
	}
	released := make(chan struct{})
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		content, known := contents[path.Base(r.URL.Path)]
		switch {
		case !known:
			http.NotFound(w, r)
			return
		case path.Base(r.URL.Path) == layerDigest:
			<-released
		case strings.Contains(r.URL.Path, "/manifests/"):
			w.Header().Set("Content-Type", kind+"manifest.v1+json")
		}
		w.Header().Set("Docker-Content-Digest", digest(content))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	}))
	release = sync.OnceFunc(func() { close(released) })
	t.Cleanup(registry.Close)
	t.Cleanup(release)
	return registry.Listener.Addr().String() + "/glovebox-test-pulled", release
}

func TestCallsReportThePullOfAnAbsentImage(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Docker}, func(t *testing.T, on testkit.Target) {
		h, docker := testkit.NewHost(t, on), testkit.Program(t, "docker")
		image, release := mockRegistry(t)
		t.Cleanup(func() { h.Exec(h.Program(docker, "rmi", "--force", image)) })
		c := h.Serve("--image", image) // the handshake is answered while the layer is held back
		testkit.Eventually(t, 3*time.Minute, "a call tells how far the pull is", func() bool {
			return strings.Contains(c.Shell("echo pulled").Is("unavailable").Holds(image, "call again").Text, "Pulling fs layer")
		})
		release()
		testkit.Eventually(
			t,
			3*time.Minute,
			"the image is there",
			func() bool { return !strings.Contains(c.Shell("echo").Text, "call again") },
		)
		c.Shell("echo pulled").Prints("pulled")
	})
}
