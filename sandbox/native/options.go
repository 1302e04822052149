// Package native runs sandboxes in Linux namespaces, with no daemon, image or root.
package native

import "context"

// Options configure the back end.
type Options struct {
	// Guest gives the guest program for an architecture.
	Guest func(ctx context.Context, arch string) ([]byte, error)
	// Toolchains are more host folders to show read-only, with their programs on PATH.
	Toolchains []string
	// Forbidden are host paths that no sandbox may see.
	Forbidden []string
}
