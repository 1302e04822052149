//go:build linux

package guest

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// nameless gathers the files that processes hold and that no walk of the sandbox's folders would find.
type nameless struct {
	devices map[uint64]bool  // those that the sandbox's folders on the host are on
	bytes   map[uint64]int64 // by inode
	hidden  bool
}

func (g *guest) unlinked() wire.Reply {
	n := nameless{devices: map[uint64]bool{}, bytes: map[uint64]int64{}}
	for _, dir := range g.setup.Stored {
		var stat unix.Stat_t
		if unix.Stat(dir, &stat) == nil {
			n.devices[stat.Dev] = true
		}
	}
	processes := g.userProcesses()
	for _, p := range processes {
		n.addOpen(p.pid)
	}
	for _, p := range processes {
		if !p.zombie {
			n.addMapped(p.pid)
		}
	}
	reply := wire.Reply{Hidden: n.hidden}
	for _, bytes := range n.bytes {
		reply.Count += bytes
	}
	return reply
}

func (n *nameless) addOpen(pid int) {
	const block = 512
	var buffer [512]byte
	for descriptor := range descriptors(pid) {
		var file unix.Stat_t
		switch {
		case unix.Stat(descriptor, &file) != nil:
		case file.Mode&unix.S_IFMT == unix.S_IFSOCK:
			// Files can wait in a socket, on their way to no process.
			n.hidden = n.hidden ||
				valueAfter(readSmall(strings.Replace(descriptor, "/fd/", "/fdinfo/", 1), buffer[:]), "scm_fds:") > 0
		case file.Nlink == 0 && n.devices[file.Dev]:
			n.bytes[file.Ino] = file.Blocks * block
		}
	}
}

// addMapped counts as much of a file as is mapped, which may not be all of it.
func (n *nameless) addMapped(pid int) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		n.hidden = n.hidden || os.IsPermission(err)
		return
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		var start, end, offset, inode uint64
		var major, minor uint32
		var rights string
		if !strings.HasSuffix(lines.Text(), " (deleted)") {
			continue
		}
		_, err := fmt.Sscanf(lines.Text(), "%x-%x %s %x %x:%x %d", &start, &end, &rights, &offset, &major, &minor, &inode)
		if _, counted := n.bytes[inode]; err == nil && !counted && n.devices[unix.Mkdev(major, minor)] {
			n.bytes[inode], n.hidden = int64(end-start), true
		}
	}
}
