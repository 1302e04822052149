package registries

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const toolTimeout = 15 * time.Second

// offline stops the tools from looking for newer versions of themselves.
var offline = []string{"GOTOOLCHAIN=local", "npm_config_update_notifier=false", "PIP_DISABLE_PIP_VERSION_CHECK=1"}

// ask returns what a tool on the user's PATH prints, or "" if it fails. It runs
// in an empty folder, where no project's settings or modules are picked up.
func (u user) ask(tool string, args ...string) string {
	path := u.lookPath(tool)
	if path == "" {
		return ""
	}
	dir, err := os.MkdirTemp("", "glovebox-")
	if err != nil {
		return ""
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir, cmd.WaitDelay = dir, time.Second
	for _, entry := range append(os.Environ(), "PATH=") {
		name, _, _ := strings.Cut(entry, "=")
		if value := u.getenv(name); value != "" {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	cmd.Env = append(append(cmd.Env, "HOME="+u.home, "USERPROFILE="+u.home), offline...)
	out, err := cmd.Output()
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(out))
}

func (u user) lookPath(tool string) string {
	for _, dir := range filepath.SplitList(u.getenv("PATH")) {
		if path, err := exec.LookPath(filepath.Join(dir, tool)); err == nil && filepath.IsAbs(dir) {
			return path
		}
	}
	return ""
}
