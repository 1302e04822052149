//go:build !linux

package native

import (
	"errors"

	"github.com/glovebox-mcp/glovebox/sandbox"
)

// New fails: namespaces are Linux's.
func New(Options) (sandbox.Backend, error) {
	return nil, errors.New("the native back end needs Linux; start Docker Desktop, Colima or Podman")
}

// Sweep has nothing to clear.
func Sweep() {}
