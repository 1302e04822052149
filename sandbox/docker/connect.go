// Package docker runs sandboxes as hardened containers, on Docker, Podman or gVisor. No other package imports
// Docker's client.
package docker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/docker/docker/client"
)

// Daemon is a container engine that answers.
type Daemon struct {
	api *client.Client
}

// candidates lists where a daemon may be. A GUI gives its children no DOCKER_HOST, so the CLI's context and
// the usual sockets are tried too; a DOCKER_HOST that is set is the only one.
func candidates() []string {
	if host := os.Getenv(client.EnvOverrideHost); host != "" {
		return []string{host}
	}
	home, _ := os.UserHomeDir()
	var hosts []string
	if host := contextHost(home); host != "" {
		hosts = append(hosts, host)
	}
	hosts = append(hosts, client.DefaultDockerHost)
	if runtime.GOOS == "windows" {
		return append(hosts, "npipe:////./pipe/dockerDesktopLinuxEngine", "npipe:////./pipe/podman-machine-default")
	}
	for _, socket := range []string{".docker/run/docker.sock", ".docker/desktop/docker.sock", ".colima/default/docker.sock",
		".orbstack/run/docker.sock", ".rd/docker.sock", ".local/share/containers/podman/machine/podman.sock"} {
		hosts = append(hosts, "unix://"+filepath.Join(home, socket))
	}
	user := fmt.Sprintf("unix:///run/user/%d/", os.Getuid())
	return append(hosts, user+"docker.sock", user+"podman/podman.sock", "unix:///run/podman/podman.sock")
}

func contextHost(home string) string {
	dir := os.Getenv("DOCKER_CONFIG")
	if dir == "" {
		dir = filepath.Join(home, ".docker")
	}
	var settings struct {
		CurrentContext string
		Endpoints      struct{ Docker struct{ Host string } }
	}
	read := func(path ...string) {
		content, _ := os.ReadFile(filepath.Join(append([]string{dir}, path...)...))
		_ = json.Unmarshal(content, &settings)
	}
	if settings.CurrentContext = os.Getenv("DOCKER_CONTEXT"); settings.CurrentContext == "" {
		read("config.json")
	}
	read("contexts", "meta", fmt.Sprintf("%x", sha256.Sum256([]byte(settings.CurrentContext))), "meta.json")
	return settings.Endpoints.Docker.Host
}

// Find returns the first daemon that answers.
func Find(ctx context.Context) (*Daemon, error) {
	hosts := candidates()
	for i, host := range hosts {
		api, err := client.NewClientWithOpts(
			client.WithTLSClientConfigFromEnv(),
			client.WithHost(host),
			client.WithAPIVersionNegotiation(),
		)
		if err != nil {
			continue
		}
		brief, cancel := context.WithTimeout(ctx, 5*time.Second)
		pong, err := api.Ping(brief)
		cancel()
		if err == nil {
			api.NegotiateAPIVersionPing(pong)
			return &Daemon{api}, nil
		}
		if strings.Contains(err.Error(), "permission denied") {
			hosts[i] += " (permission denied)"
		}
		api.Close()
	}
	return nil, fmt.Errorf("no Docker daemon answers; start one or set DOCKER_HOST. Tried %s", strings.Join(hosts, ", "))
}

// Host is the daemon's address.
func (d *Daemon) Host() string { return d.api.DaemonHost() }

func (d *Daemon) local() bool {
	return strings.HasPrefix(d.Host(), "unix:") || strings.HasPrefix(d.Host(), "npipe:")
}
