//go:build linux

package guest

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// install runs in the init container, and fills the volume that the sandbox's container starts from.
func install(encoded string) error {
	var layout wire.PodFiles
	if err := errors.Join(json.Unmarshal([]byte(encoded), &layout), os.Chdir(layout.Dir)); err != nil {
		return err
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	write := func(name string, content []byte, mode os.FileMode) {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, content, mode))
	}
	write(layout.Guest, program, os.FileMode(layout.GuestMode))
	for name, content := range layout.Files {
		write("./"+name, []byte(content), 0o444)
	}
	write(layout.Sealed, nil, 0o444)
	return errors.Join(err, os.Chmod(filepath.Dir(layout.Sealed), 0))
}

// canary tries to reach the server's listener. Whether it did is for the server to see.
func canary(address string) error {
	for range 3 {
		const attemptTime = 500 * time.Millisecond
		next := time.Now().Add(attemptTime)
		if conn, err := net.DialTimeout("tcp", address, attemptTime); err == nil {
			defer conn.Close()
			name, _ := os.Hostname()
			_, err = io.WriteString(conn, name)
			// The server hangs up once it has taken note.
			_, _ = io.Copy(io.Discard, conn)
			return err
		}
		time.Sleep(time.Until(next))
	}
	return nil
}
