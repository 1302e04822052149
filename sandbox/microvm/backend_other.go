//go:build !linux || !amd64

package microvm

import (
	"errors"

	"github.com/glovebox-mcp/glovebox/sandbox"
)

// New fails: QEMU's microvm machine is an x86-64 one, and its jail is made of Linux namespaces.
func New(Options) (sandbox.Backend, error) {
	return nil, errors.New("the microvm back end needs Linux on x86-64; use docker, with the runtime runsc or Kata's")
}
