//go:build linux

package guest

import (
	"bufio"
	"fmt"
	"iter"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// descriptors yields the path in /proc of each descriptor that a process shows.
func descriptors(pid int) iter.Seq[string] {
	return func(yield func(string) bool) {
		dir := fmt.Sprintf("/proc/%d/fd", pid)
		for _, fd := range numberedEntries(dir) {
			if !yield(fmt.Sprintf("%s/%d", dir, fd)) {
				return
			}
		}
	}
}

// proxyEvent names the job whose process holds the other end of a connection. It names none if that has gone or hides.
func (g *guest) proxyEvent(conn net.Conn) wire.Event {
	event := wire.Event{Proxy: true}
	socket := socketOf(conn.RemoteAddr().(*net.TCPAddr).Port, conn.LocalAddr().(*net.TCPAddr).Port)
	for _, pid := range slices.Backward(numberedEntries("/proc")) {
		if pid == 1 || socket == "" {
			continue
		}
		for descriptor := range descriptors(pid) {
			if target, _ := os.Readlink(descriptor); target == socket {
				event.Job, event.Interpreter = g.accounts.jobID(tagOf(pid)), g.interpreterNames()[pid]
				return event
			}
		}
	}
	return event
}

// socketOf gives the link text of the socket that connects one local port to another.
func socketOf(from, to int) string {
	local, remote := fmt.Sprintf(":%04X", from), fmt.Sprintf(":%04X", to)
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		file, err := os.Open(table)
		if err != nil {
			continue
		}
		defer file.Close()
		for lines := bufio.NewScanner(file); lines.Scan(); {
			const inode = 9
			row := strings.Fields(lines.Text())
			if len(row) > inode && row[inode] != "0" && strings.HasSuffix(row[1], local) && strings.HasSuffix(row[2], remote) {
				return "socket:[" + row[inode] + "]"
			}
		}
	}
	return ""
}
