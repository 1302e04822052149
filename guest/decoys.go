//go:build linux

package guest

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// decoys are files that no honest program opens. The kernel reports each open, whatever path led to it.
type decoys struct {
	mu      sync.Mutex
	fd      int
	watched map[int32]string
}

func (g *guest) plantDecoys() error {
	paths := slices.Clone(g.setup.Guardian.Tripwires)
	for _, tripwire := range paths {
		if err := plant(tripwire); err != nil {
			return fmt.Errorf("guardian.tripwires: %w", err)
		}
	}
	if g.setup.Guardian.Decoys {
		// The back end gives /etc/shadow a file of this sandbox's own, where it can.
		paths = append(paths, "/etc/shadow")
		for _, name := range []string{"id_rsa", "aws-credentials"} {
			if path := wire.Decoys + "/" + name; plant(path) == nil {
				paths = append(paths, path)
			}
		}
	}
	if len(paths) == 0 {
		return nil
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return fmt.Errorf("watching the decoys (raise fs.inotify.max_user_instances, or set guardian.decoys to false): %w", err)
	}
	d := &g.decoys
	d.fd, d.watched = fd, map[int32]string{}
	for _, path := range paths {
		if watch, err := unix.InotifyAddWatch(fd, path, unix.IN_OPEN); err == nil {
			d.watched[int32(watch)] = path
			g.facts.Decoys = append(g.facts.Decoys, path)
		} else if path != "/etc/shadow" {
			return fmt.Errorf("watching the decoy %s: %w", path, err)
		}
	}
	raw, err := os.NewFile(uintptr(fd), "").SyscallConn()
	if err != nil {
		return err
	}
	go func() {
		_ = raw.Read(func(uintptr) bool {
			g.checkDecoys()
			return false
		})
	}()
	return nil
}

// plant makes a file of this sandbox's own. One that others could open would get this sandbox killed for them.
func plant(name string) error {
	if name = filepath.Clean(name); !strings.HasPrefix(name, "/tmp/") && !strings.HasPrefix(name, wire.Decoys+"/") {
		return fmt.Errorf("%s is not under /tmp, %s or %s, where a decoy can be planted", name, wire.Home, wire.Decoys)
	}
	return errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(rand.Text()+"\n"), 0o444))
}

// checkDecoys also runs as each job ends, so that a quick read can't slip out with its result.
func (g *guest) checkDecoys() {
	d := &g.decoys
	if d.watched == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var buffer [4096]byte
	opened := ""
	for {
		size, err := unix.Read(d.fd, buffer[:])
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if size < unix.SizeofInotifyEvent {
			break
		}
		for events := buffer[:size]; len(events) >= unix.SizeofInotifyEvent; {
			if binary.NativeEndian.Uint32(events[4:])&unix.IN_OPEN != 0 {
				opened = d.watched[int32(binary.NativeEndian.Uint32(events))]
			}
			events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
		}
	}
	if opened != "" {
		g.trip(0, "decoy", "opening "+opened)
	}
}
