package sandbox

import (
	_ "embed"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

var (
	//go:embed drivers/driver.py
	pythonDriver string
	//go:embed drivers/display.py
	pythonDisplay []byte
	//go:embed drivers/driver.js
	nodeDriver []byte
	//go:embed drivers/driver.sh
	bashDriver string
)

const noSSH = `#!/bin/sh
echo "Glovebox: SSH can't leave the sandbox. Use the HTTPS address of the remote." >&2
exit 1
`

// gitConfig trusts mounts that another user owns, and lets a commit work with no set-up.
const gitConfig = "[safe]\n\tdirectory = *\n[user]\n\tname = Glovebox sandbox\n\temail = sandbox@glovebox.invalid\n"

// setupFor is the guest's first request.
func setupFor(spec Spec, instance *Instance) *wire.Setup {
	setup := &wire.Setup{
		Env:      environment(spec, instance.Env),
		CA:       spec.CA,
		Guardian: spec.Guardian,
		Runtime:  instance.Runtime,
		Files: map[string][]byte{
			"driver.py":  []byte(pythonDriver),
			"display.py": pythonDisplay,
			"driver.js":  nodeDriver,
			"no-ssh":     []byte(noSSH),
			"gitconfig":  []byte(gitConfig),
		},
		Interpreters: map[string][]string{
			"python":     {"python3", wire.Support + "/driver.py"},
			"javascript": {"node", wire.Support + "/driver.js"},
			"bash":       {"bash", "--noprofile", "--norc", "-c", bashDriver[strings.Index(bashDriver, "\nexec")+1:], "bash"},
		},
		Limits: wire.Limits{
			Memory:    spec.Limits.Memory,
			Processes: spec.Limits.Processes,
			OpenFiles: spec.Limits.OpenFiles,
			Leftovers: spec.Limits.MaxTimeout,
		},
	}
	maps.Copy(setup.Files, spec.Files)
	if !spec.Cold {
		setup.Warm = "python"
	}
	if spec.OnDisk && instance.Files == Bound {
		setup.Stored = []string{wire.Home}
	}
	for _, mount := range spec.Mounts {
		if mount.Ours {
			setup.Stored = append(setup.Stored, mount.Target)
		}
		setup.Mounts = append(setup.Mounts, mount.Target)
		setup.NoSetuid = setup.NoSetuid || mount.Writable
		if mount.Sensitive {
			setup.Sensitive = append(setup.Sensitive, mount.Target)
		}
	}
	return setup
}

// environment is the image's variables, then what makes programs behave with no terminal and a read-only
// root, then the spec's. Nothing comes from the host's.
func environment(spec Spec, image []string) []string {
	values := map[string]string{"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
	set := func(entries ...string) {
		for _, entry := range entries {
			name, value, _ := strings.Cut(entry, "=")
			values[name] = value
		}
	}
	set(image...)
	set(
		"HOME="+wire.Home,
		"USER=sandbox",
		"TMPDIR=/tmp",
		"TERM=dumb",
		"NO_COLOR=1",
		"PAGER=cat",
		"GIT_PAGER=cat",
		"PATH="+wire.Home+"/.local/bin:"+values["PATH"],
		"GIT_TERMINAL_PROMPT=0",
		"GIT_SSH_COMMAND="+wire.Support+"/no-ssh",
		"GIT_SSH_VARIANT=simple",
		"GIT_EDITOR=echo 'Glovebox: there is no editor here; give the message with -m.' >&2; false",
		"GIT_CONFIG_SYSTEM="+wire.Support+"/gitconfig",
		"PYTHONUNBUFFERED=1",
		"MPLBACKEND=Agg",
		"PIP_BREAK_SYSTEM_PACKAGES=1",
		"PIP_DISABLE_PIP_VERSION_CHECK=1",
		"PIP_NO_INPUT=1",
		"PIP_RETRIES=1",
		"NPM_CONFIG_PREFIX="+wire.Home+"/.local",
		"NPM_CONFIG_UPDATE_NOTIFIER=false",
		"NODE_PATH="+wire.Home+"/.local/lib/node_modules",
		"GOPATH="+wire.Home+"/go",
		"GOTOOLCHAIN=local",
	)
	threads := strconv.Itoa(int(math.Ceil(spec.Limits.CPUs)))
	for _, name := range strings.Fields("OMP_NUM_THREADS OPENBLAS_NUM_THREADS MKL_NUM_THREADS NUMEXPR_MAX_THREADS RAYON_NUM_THREADS GOMAXPROCS PYTHON_CPU_COUNT") {
		values[name] = threads
	}
	set(spec.Env...)
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		entries = append(entries, name+"="+values[name])
	}
	return entries
}
