package microvm

import (
	"bytes"
	"encoding/json"
	"fmt"
	"syscall"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// initramfs is a cpio archive, in the "newc" format, of the guest and what it needs before the host can talk to it.
func initramfs(guest []byte, modules []module, machine wire.Machine) []byte {
	var archive bytes.Buffer
	align := func() { archive.Write(make([]byte, -archive.Len()&3)) }
	add := func(name string, mode, major, minor int, content []byte) {
		archive.WriteString("070701")
		inode := archive.Len()
		for _, field := range []int{inode, mode, 0, 0, 1, 0, len(content), 0, 0, major, minor, len(name) + 1, 0} {
			fmt.Fprintf(&archive, "%08x", field)
		}
		archive.WriteString(name + "\x00")
		align()
		archive.Write(content)
		align()
	}
	plan, _ := json.Marshal(machine)
	add("/init", syscall.S_IFREG|0o555, 0, 0, guest)
	add("/dev", syscall.S_IFDIR|0o755, 0, 0, nil)
	add("/dev/console", syscall.S_IFCHR|0o600, 5, 1, nil)
	add(wire.MachineFile, syscall.S_IFREG|0o400, 0, 0, plan)
	add(wire.MachineModules, syscall.S_IFDIR|0o700, 0, 0, nil)
	for i, m := range modules {
		add(fmt.Sprintf("%s/%03d-%s", wire.MachineModules, i, m.Name), syscall.S_IFREG|0o400, 0, 0, m.Content)
	}
	add("TRAILER!!!", 0, 0, 0, nil)
	return archive.Bytes()
}
