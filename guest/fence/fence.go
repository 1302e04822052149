//go:build linux

// Package fence confines the calling process, and so all its descendants, for good.
package fence

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/landlock-lsm/go-landlock/landlock"
	kernel "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Raise applies resource limits, Landlock and seccomp to every thread. When the facts say Trace, listener is
// the descriptor on which traced calls wait.
func Raise(setup *wire.Setup) (facts wire.Facts, listener int, err error) {
	if err := limit(setup); err != nil {
		return facts, 0, err
	}
	if facts.Landlock, _ = kernel.LandlockGetABIVersion(); facts.Landlock >= 2 {
		if err := restrictPaths(len(setup.Mounts) > 0); err != nil {
			return facts, 0, fmt.Errorf("applying Landlock: %w", err)
		}
	} else {
		// The first version refuses every rename between folders, which breaks ordinary programs.
		facts.Landlock = 0
	}
	listener, facts.Trace, err = filterCalls(setup)
	return facts, listener, err
}

func limit(setup *wire.Setup) error {
	// Only a dumpable process owns its files in /proc. No user code runs until the fence is up.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	limits := map[int]int64{unix.RLIMIT_NOFILE: setup.Limits.OpenFiles, unix.RLIMIT_CORE: 0}
	if setup.Runtime.RlimitProcs {
		limits[unix.RLIMIT_NPROC] = setup.Limits.Processes + wire.OwnTasks/2
	}
	for resource, value := range limits {
		var now syscall.Rlimit
		err = errors.Join(err, syscall.Getrlimit(resource, &now))
		lowered := min(uint64(value), now.Max)
		err = errors.Join(err, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: lowered, Max: lowered}))
	}
	return err
}

// restrictPaths allows writing only in the sandbox's own folders, and keeps signals and abstract sockets
// among user processes. With mounts, sockets in the workspace can't be reached, as one may be the host's.
func restrictPaths(hasMounts bool) error {
	workspace := landlock.RWDirs(wire.Workspace).WithRefer()
	if !hasMounts {
		workspace = workspace.WithResolveUnix()
	}
	const everyFileRight = kernel.AccessFSResolveUnix<<1 - 1
	config := landlock.Config{HandledAccessFS: everyFileRight, Scoped: kernel.ScopeSignal | kernel.ScopeAbstractUnixSocket}
	return config.BestEffort().Restrict(
		landlock.RODirs("/"),
		landlock.RWFiles("/dev").WithIoctlDev(),
		landlock.RWDirs("/tmp", "/var/tmp", "/dev/shm").WithRefer().WithResolveUnix().IgnoreIfMissing(),
		workspace,
	)
}
