package native

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/internal/idmap"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// sandboxUser is the user and group id inside a sandbox.
const sandboxUser = 1000

type backend struct {
	options Options
	system  *system
	cgroups *cgroups // nil when none can be written
	swaps   bool

	mu    sync.Mutex
	guest *os.File
}

// New returns the back end. It fails where namespaces can't be had.
func New(options Options) (sandbox.Backend, error) {
	if err := usable(); err != nil {
		return nil, err
	}
	system, err := surveySystem(options)
	if err != nil {
		return nil, err
	}
	b := &backend{options: options, system: system, cgroups: findCgroups()}
	b.swaps = b.cgroups != nil && b.cgroups.swapIsUncounted()
	return b, nil
}

func (b *backend) Describe() sandbox.Description {
	description := sandbox.Description{Name: "native", Shortfalls: []sandbox.Protection{sandbox.SharedKernel}}
	if b.cgroups == nil {
		const fix = "; for a cgroup, start Glovebox under `systemd-run --user --scope -p Delegate=yes`"
		description.Shortfalls = append(
			description.Shortfalls,
			sandbox.Protection{
				Name:  "memory",
				Level: sandbox.Weaker,
				How:   "polled, so a burst can overshoot, and files in memory are not counted" + fix,
			},
			sandbox.Protection{
				Name:  "cpu",
				Level: sandbox.Weaker,
				How:   "pinned to whole CPUs, which code can undo, and budgets miss children that nobody waits for" + fix,
			},
		)
	} else if b.swaps {
		description.Shortfalls = append(description.Shortfalls, sandbox.UncountedSwap)
	}
	return description
}

// program holds the guest in sealed memory, so that no file on the host is reachable through /proc/1/exe.
func (b *backend) program(ctx context.Context) (*os.File, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.guest != nil {
		return b.guest, nil
	}
	content, err := b.options.Guest(ctx, runtime.GOARCH)
	if err != nil {
		return nil, err
	}
	const flags = unix.MFD_CLOEXEC | unix.MFD_ALLOW_SEALING
	fd, err := unix.MemfdCreate("glovebox-guest", flags|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) {
		fd, err = unix.MemfdCreate("glovebox-guest", flags)
	}
	if err != nil {
		return nil, fmt.Errorf("holding the guest in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "guest")
	_, err = file.Write(content)
	_, sealErr := unix.FcntlInt(
		file.Fd(),
		unix.F_ADD_SEALS,
		unix.F_SEAL_SEAL|unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SHRINK,
	)
	if err = errors.Join(err, sealErr); err != nil {
		file.Close()
		return nil, err
	}
	b.guest = file
	return file, nil
}

func (b *backend) Start(ctx context.Context, id string, spec sandbox.Spec) (_ *sandbox.Instance, err error) {
	if spec.Image != "" {
		return nil, &sandbox.Unavailable{
			Reason: "the native back end runs the host's programs, not the image " + spec.Image + "; use docker, or name no image",
		}
	}
	program, err := b.program(ctx)
	if err != nil {
		return nil, err
	}
	group, err := b.cgroups.create(id, spec.Limits)
	if err != nil {
		return nil, fmt.Errorf("making the sandbox's cgroup: %w", err)
	}
	defer func() {
		if err != nil {
			group.remove()
		}
	}()
	root, trees, err := b.system.plan(spec, group)
	defer closeFiles(trees)
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "stream"), os.NewFile(uintptr(pair[1]), "stream")
	defer theirs.Close()
	words := &sandbox.LastWords{}
	guest := &exec.Cmd{
		Path: "/proc/self/fd/" + strconv.Itoa(
			programFD,
		),
		Args:        []string{"glovebox-guest", "serve"},
		Dir:         "/",
		Env:         []string{"GOMAXPROCS=1"},
		Stdin:       theirs,
		Stdout:      theirs,
		Stderr:      words,
		ExtraFiles:  append([]*os.File{program}, trees...),
		SysProcAttr: isolation(),
	}
	if err := group.start(guest); err != nil {
		ours.Close()
		return nil, &sandbox.Unavailable{Reason: explainRefusal(err)}
	}
	reap := sync.OnceFunc(func() {
		_ = guest.Process.Kill()
		_ = guest.Wait()
	})
	instance := &sandbox.Instance{
		Stream: ours, Files: sandbox.Bound, Env: b.system.env, Runtime: wire.Runtime{Root: root, RlimitProcs: true},
		Destroy: func() { reap(); group.remove() },
		Cause: func() (string, string) {
			reap()
			if group.killedForMemory() {
				return "it ran out of memory", "memory"
			}
			return words.After("its guest ended"), ""
		},
	}
	if group == nil {
		instance.Runtime.WatchMemory, instance.Runtime.PinCPUs = true, int(math.Ceil(spec.Limits.CPUs))
	}
	return instance, nil
}

// programFD is the guest's descriptor for its own program. Detached mounts follow it.
const programFD = 3

func isolation() *syscall.SysProcAttr {
	uid, gid := os.Geteuid(), os.Getegid()
	if idmap.Needed() {
		uid, gid = idmap.Nobody, idmap.Nobody
	}
	return &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: sandboxUser, HostID: uid, Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: sandboxUser, HostID: gid, Size: 1}},
		// Root's groups must be dropped; an ordinary user's can't be.
		GidMappingsEnableSetgroups: idmap.Needed(),
		Credential:                 &syscall.Credential{Uid: sandboxUser, Gid: sandboxUser, NoSetGroups: !idmap.Needed()},
		AmbientCaps:                []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_SYS_RESOURCE},
		Setsid:                     true,
	}
}

func closeFiles(files []*os.File) {
	for _, file := range files {
		file.Close()
	}
}

func setting(path string) string {
	value, _ := os.ReadFile("/proc/sys/" + path)
	return strings.TrimSpace(string(value))
}

// usable reports whether the kernel lets this user make a sandbox's namespaces. It tries to start a program
// that does not exist, which fails for that reason only once they have been made.
func usable() error {
	_, err := syscall.ForkExec("/dev/null/none", nil, &syscall.ProcAttr{Sys: isolation()})
	if !errors.Is(err, unix.ENOTDIR) {
		return errors.New(explainRefusal(err))
	}
	label, _ := os.ReadFile("/proc/self/attr/current")
	if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" && os.Geteuid() != 0 &&
		strings.TrimSpace(string(label)) == "unconfined" {
		// There the namespaces are made, but nothing can be mounted in them.
		return errors.New(explainRefusal(unix.EACCES))
	}
	return nil
}

func explainRefusal(err error) string {
	return "the native back end could not make its namespaces (" + err.Error() + "): " + namespaceHint(setting)
}

// namespaceHint gives the narrowest fix for refused user namespaces, from the kernel's settings.
func namespaceHint(setting func(path string) string) string {
	switch {
	case setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
		return "AppArmor limits user namespaces here, as on Ubuntu 24.04; `glovebox doctor` prints a profile that lifts the limit for Glovebox alone"
	case setting("kernel/unprivileged_userns_clone") == "0":
		return "set kernel.unprivileged_userns_clone to 1, or use the docker back end"
	case setting("user/max_user_namespaces") == "0":
		return "raise user.max_user_namespaces, or use the docker back end"
	}
	return "inside a container, its seccomp profile must allow user namespaces; or use the docker back end"
}
