//go:build linux

package guest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/guest/rootfs"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// prepare readies the sandbox. A host that takes over a lingering guest repeats it, and gets the same facts.
func (g *guest) prepare(setup *wire.Setup) error {
	if g.ready.Load() {
		return nil
	}
	g.setup = setup
	if setup.Runtime.Root != nil {
		if err := rootfs.Enter(setup.Runtime.Root, setup.Runtime.User); err != nil {
			return err
		}
	}
	if os.Geteuid() == 0 && setup.Runtime.User != 0 {
		if err := rootfs.DropPrivileges(setup.Runtime.User); err != nil {
			return err
		}
	}
	if os.Geteuid() == 0 {
		return errors.New("the sandbox would run as root")
	}
	for _, entry := range setup.Env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			_ = os.Setenv("PATH", path)
		}
	}
	if err := errors.Join(writeSupportFiles(setup), g.procs.init(), pinCPUs(setup.Runtime.PinCPUs)); err != nil {
		return err
	}
	go g.children.run()
	// The filter shields the threads that exist now.
	reserveThreads(8)
	g.lastThread = slices.Max(append(numberedEntries("/proc/self/task"), 1))
	if err := g.ensureLauncher(); err != nil {
		return err
	}
	// Python takes longest, so it starts first and the rest is done meanwhile.
	if warm := g.interpreter(setup.Warm); warm != nil && installed(warm.argv[0]) {
		_ = g.launch(warm)
	}
	g.counters.open()
	g.observer.watchWorkspace(setup)
	if err := errors.Join(g.plantDecoys(), g.listenForProxy()); err != nil {
		return err
	}
	if err := g.describe(); err != nil {
		return err
	}
	go g.watchdog()
	g.ready.Store(true)
	return nil
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func (g *guest) describe() error {
	for name, argv := range g.setup.Interpreters {
		if installed(argv[0]) {
			g.facts.Languages = append(g.facts.Languages, name)
		}
	}
	slices.Sort(g.facts.Languages)
	var names unix.Utsname
	if unix.Uname(&names) == nil {
		g.facts.Kernel = unix.ByteSliceToString(names.Release[:])
	}
	label, _ := os.ReadFile("/proc/self/attr/current")
	g.facts.Label = strings.Trim(string(label), "\x00\n")
	for _, mount := range g.setup.Mounts {
		if unix.Access(mount, unix.R_OK|unix.X_OK) != nil {
			return unreadableMount(mount, g.facts.Label)
		}
	}
	return nil
}

// unreadableMount gives the narrowest fix, by the security label that the sandbox has.
func unreadableMount(mount, label string) error {
	if strings.Count(label, ":") >= 3 {
		return fmt.Errorf(
			"SELinux refuses the mount %s; label that folder alone with `chcon -R -t container_file_t FOLDER`",
			mount,
		)
	}
	return fmt.Errorf("the sandbox's user can't read the mount %s; see to the folder's owner and mode", mount)
}

// systemRoots are where distributions keep their certificate bundle.
var systemRoots = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}

func writeSupportFiles(setup *wire.Setup) error {
	err := errors.Join(os.MkdirAll(wire.Home, 0o700), os.MkdirAll(wire.Support, 0o700))
	for name, content := range setup.Files {
		err = errors.Join(err, os.WriteFile(filepath.Join(wire.Support, name), content, 0o500))
	}
	if len(setup.CA) > 0 {
		var roots []byte
		for _, path := range systemRoots {
			if roots, _ = os.ReadFile(path); roots != nil {
				break
			}
		}
		err = errors.Join(err, os.WriteFile(wire.Support+"/ca.pem", slices.Concat(roots, []byte("\n"), setup.CA), 0o400))
	}
	return err
}

// pinCPUs stands in for a CPU quota. Children inherit the mask from the guest's threads.
func pinCPUs(count int) error {
	var allowed, chosen unix.CPUSet
	if count == 0 || unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() <= count {
		return nil
	}
	const mostCPUs = 1024
	for cpu := rand.IntN(mostCPUs); chosen.Count() < count; cpu = (cpu + 1) % mostCPUs {
		if allowed.IsSet(cpu) {
			chosen.Set(cpu)
		}
	}
	for _, thread := range numberedEntries("/proc/self/task") {
		if err := unix.SchedSetaffinity(thread, &chosen); err != nil {
			return fmt.Errorf("pinning to %d CPUs: %w", count, err)
		}
	}
	return nil
}
