// Package microvm runs each sandbox on a kernel of its own.
//
// A machine has a read-only root disk, a data disk if its spec is OnDisk, one virtio port for the guest's stream,
// and no network device. Its init is the guest, from an initramfs that is made for each start. The VMM is trusted
// no more than the machine: it runs without privilege in namespaces of its own, can change no file of the host's
// but the data disk, and ends with the server. The host formats the data disk and never reads it.
package microvm

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// Options configure the back end.
type Options struct {
	// Guest gives the guest program for an architecture.
	Guest func(ctx context.Context, arch string) ([]byte, error)
	// Dir is what Build made, and Image the container image that it must have been made from.
	Dir, Image string
	// Emulate runs without KVM.
	Emulate bool
}

// sandboxUser is the user and group id inside a machine, and inside its VMM's jail.
const sandboxUser = 1000

// What Build leaves in its folder.
const (
	kernelFile   = "kernel"
	diskFile     = "root.squashfs"
	manifestFile = "manifest.json"
)

// manifest describes a build.
type manifest struct {
	Image, Digest string
	Env           []string
	Modules       []module // in the order of loading
}

type module struct {
	Name    string
	Content []byte
}

func readManifest(dir, image string) (*manifest, error) {
	const fix = "run `glovebox image build --microvm --kernel FILE`"
	var m manifest
	encoded, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err == nil {
		err = json.Unmarshal(encoded, &m)
	}
	if err != nil {
		return nil, fmt.Errorf("the microvm back end has nothing to boot (%w); %s", err, fix)
	}
	if m.Image != image {
		return nil, fmt.Errorf(
			"the microvm back end's root disk was made from the image %s, not %s; it boots only that one, so name it or %s",
			m.Image,
			image,
			fix,
		)
	}
	return &m, nil
}
