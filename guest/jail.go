//go:build linux

package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/guest/rootfs"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// runJail runs on the host, as PID 1 of the namespaces that hold a VMM. It exits when its stdin ends, as that
// does when the server dies, and the kernel then kills the VMM whatever has become of it.
func runJail(args []string) error {
	var jail wire.Jail
	if len(args) != 1 || json.Unmarshal([]byte(args[0]), &jail) != nil || len(jail.Argv) == 0 {
		return errors.New("the jail needs its plan")
	}
	if _, err := becomeInit(); err != nil {
		return err
	}
	if err := rootfs.Enter(&jail.Root, 0); err != nil {
		return err
	}
	// The flag belongs to a thread, and the VMM inherits it from the one that starts it.
	runtime.LockOSThread()
	if err := errors.Join(
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
	); err != nil {
		return err
	}
	vmm := &exec.Cmd{Path: jail.Argv[0], Args: jail.Argv, Env: []string{}, Stdout: os.Stdout, Stderr: os.Stderr,
		ExtraFiles: []*os.File{os.NewFile(wire.JailStreamFD, "stream"), os.NewFile(wire.JailInitramfsFD, "initramfs")}}
	if size := uint64(jail.DataDiskSize); size > 0 {
		// A VMM that was taken over must not make the file longer.
		if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: size}); err != nil {
			return fmt.Errorf("limiting the size of the VMM's disk: %w", err)
		}
		vmm.ExtraFiles = append(vmm.ExtraFiles, os.NewFile(wire.JailDataDiskFD, "data disk"))
	}
	if err := vmm.Start(); err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() { ended <- vmm.Wait() }()
	go func() {
		_, err := io.Copy(io.Discard, os.Stdin)
		ended <- err
	}()
	return <-ended
}
