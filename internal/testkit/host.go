package testkit

import (
	"bytes"
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"

	"github.com/glovebox-mcp/glovebox/audit"
)

// ordinaryUser is whom the server runs as on the NativeUser target.
const ordinaryUser = 4321

// SystemPath is the PATH of a program started by a desktop.
const SystemPath = "/usr/bin:/bin"

// Host is a user's machine: a folder that is their HOME, with Glovebox's home inside it.
type Host struct {
	T      testing.TB
	On     Target
	Dir    string
	Home   string
	Binary string
	// Env is the whole environment of what the host starts.
	Env []string
}

// NewHost makes a host whose config names the target's back end and no pool.
func NewHost(t testing.TB, on Target) *Host {
	t.Helper()
	on.need(t)
	dir, err := os.MkdirTemp("", "gbx-")
	Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	h := &Host{T: t, On: on, Dir: dir, Home: filepath.Join(dir, "home"), Binary: binaryFor(t, on)}
	h.Env = []string{"HOME=" + dir, "GLOVEBOX_HOME=" + h.Home, "PATH=" + SystemPath, "GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"DOCKER_HOST=" + cmp.Or(DockerHost(), "unix://"+filepath.Join(dir, "no-daemon.sock")),
		"KUBECONFIG=" + cmp.Or(os.Getenv("GLOVEBOX_TEST_KUBECONFIG"), filepath.Join(dir, "no-cluster"))}
	if coverageDir() != "" {
		h.Env = append(h.Env, "GOCOVERDIR="+gatherCoverage(t, on))
	}
	seedGuest(t, h.Home)
	h.Configure("")
	return h
}

// Configure writes config.yaml: the target's settings, then those in GLOVEBOX_TEST_CONFIG, then these.
// A relative path in it starts at Glovebox's home, and ~ is the host's folder.
func (h *Host) Configure(text string) {
	h.T.Helper()
	merged := map[string]any{"sandbox": map[string]any{"backend": h.On.Backend, "runtime": h.On.Runtime, "pool": 0}}
	for _, layer := range []string{os.Getenv("GLOVEBOX_TEST_CONFIG"), text} {
		var values map[string]any
		Check(h.T, yaml.Unmarshal([]byte(layer), &values))
		merge(merged, values)
	}
	encoded, err := yaml.Marshal(merged)
	Check(h.T, err)
	h.Write("home/config.yaml", string(encoded))
}

func merge(into, from map[string]any) {
	for key, value := range from {
		inner, isMap := value.(map[string]any)
		if existing, wasMap := into[key].(map[string]any); isMap && wasMap {
			merge(existing, inner)
		} else {
			into[key] = value
		}
	}
}

// Path is the full path of a name in the host's folder.
func (h *Host) Path(name string) string { return filepath.Join(h.Dir, name) }

// Write makes a file and its folders, and returns its path.
func (h *Host) Write(name, content string) string {
	h.T.Helper()
	Check(h.T, os.MkdirAll(filepath.Dir(h.Path(name)), 0o755))
	Check(h.T, os.WriteFile(h.Path(name), []byte(content), 0o644))
	return h.Path(name)
}

// Read gives a file's content.
func (h *Host) Read(name string) string {
	h.T.Helper()
	content, err := os.ReadFile(h.Path(name))
	Check(h.T, err)
	return string(content)
}

// Has reports whether a name exists.
func (h *Host) Has(name string) bool {
	_, err := os.Lstat(h.Path(name))
	return err == nil
}

// Program is any program, run as the host's user in the host's folder.
func (h *Host) Program(name string, args ...string) *exec.Cmd {
	if h.On.AsUser {
		_ = filepath.WalkDir(
			h.Dir,
			func(path string, _ fs.DirEntry, _ error) error { return os.Lchown(path, ordinaryUser, ordinaryUser) },
		)
		name, args = "setpriv", slices.Concat([]string{"--reuid=4321", "--regid=4321", "--clear-groups", name}, args)
	}
	command := exec.Command(name, args...)
	command.Dir, command.Env = h.Dir, slices.Clone(h.Env)
	return command
}

// Command is the glovebox program with these arguments.
func (h *Host) Command(args ...string) *exec.Cmd { return h.Program(h.Binary, args...) }

// Output is how a program ended.
type Output struct {
	Stdout, Stderr string
	Code           int
}

// Exec runs a command to its end.
func (h *Host) Exec(command *exec.Cmd) Output {
	h.T.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		h.T.Fatal(err)
	}
	return Output{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// CLI runs glovebox.
func (h *Host) CLI(args ...string) Output { return h.Exec(h.Command(args...)) }

// Must runs glovebox, which has to succeed, and gives its trimmed output.
func (h *Host) Must(args ...string) string {
	h.T.Helper()
	output := h.CLI(args...)
	if output.Code != 0 {
		h.T.Fatalf("glovebox %s: %+v", strings.Join(args, " "), output)
	}
	return strings.TrimSpace(output.Stdout)
}

// Mint makes a token for a subject, with every tool unless the flags name some.
func (h *Host) Mint(subject string, flags ...string) string {
	h.T.Helper()
	if !slices.Contains(flags, "--tool") {
		flags = append(flags, "--tool", "*")
	}
	return h.Must(append([]string{"token", "mint", "--subject", subject}, flags...)...)
}

// Records reads the audit log's records of one type, or all if it is empty.
func (h *Host) Records(kind string) []*audit.Record {
	h.T.Helper()
	var records []*audit.Record
	for record, err := range audit.Read(audit.Dir(filepath.Join(h.Home, "audit")), audit.Filter{Type: kind}) {
		Check(h.T, err)
		records = append(records, record)
	}
	return records
}
