package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const kvmDevice = "/dev/kvm"

type backend struct {
	options Options
	// command is all that knows the VMM.
	command func(hardware) []string
}

// hardware is the machine that a VMM is asked for. Paths and descriptors are those inside its jail.
type hardware struct {
	kernel, initramfs, disk string
	streamFD                int
	dataDiskFD              int // 0 for none
	memory                  int64
	cpus                    float64
	emulated                bool
}

// New returns the back end. It fails where there is no VMM, nothing to boot, or no KVM and no permission to emulate.
func New(options Options) (sandbox.Backend, error) {
	vmm, err := findQEMU()
	if err != nil {
		return nil, err
	}
	if _, err := readManifest(options.Dir, options.Image); err != nil {
		return nil, err
	}
	if !options.Emulate {
		if err := unix.Access(kvmDevice, unix.R_OK|unix.W_OK); err != nil {
			return nil, fmt.Errorf(
				"the microvm back end can't use %s (%w); join its group, or set sandbox.microvm.emulate to run slowly without it",
				kvmDevice,
				err,
			)
		}
	}
	return &backend{options: options, command: vmm.command}, nil
}

func (b *backend) Describe() sandbox.Description {
	description := sandbox.Description{Name: "microvm", CopiesMounts: true}
	if b.options.Emulate {
		description.Shortfalls = []sandbox.Protection{
			{
				Name:  "kernel",
				Level: sandbox.Weaker,
				How:   "a kernel of its own, but on an emulated CPU, which QEMU does not support as a security boundary; turn off sandbox.microvm.emulate",
			},
		}
	}
	return description
}

func (b *backend) Start(ctx context.Context, _ string, spec sandbox.Spec) (*sandbox.Instance, error) {
	built, err := readManifest(b.options.Dir, cmp.Or(spec.Image, b.options.Image))
	if err != nil {
		return nil, &sandbox.Unavailable{Reason: err.Error()}
	}
	guest, err := b.options.Guest(ctx, "amd64")
	if err != nil {
		return nil, err
	}
	limits := spec.Limits
	machine := wire.Machine{
		Memory:    limits.Memory,
		InMemory:  limits.InMemory(),
		OnDisk:    spec.OnDisk,
		Processes: limits.Processes,
		CPUs:      limits.CPUs,
		User:      sandboxUser,
		Files:     sandbox.SystemFiles(sandboxUser, sandboxUser),
	}
	for _, mount := range spec.Mounts {
		machine.Mounts = append(machine.Mounts, wire.Bind{Target: mount.Target, Writable: mount.Writable})
	}
	// The limit is held by a cgroup inside, and the kernel needs room beside it.
	h := hardware{
		kernel:    "/boot/" + kernelFile,
		disk:      "/boot/" + diskFile,
		initramfs: fmt.Sprintf("/proc/self/fd/%d", wire.VMMInitramfsFD),
		streamFD:  wire.VMMStreamFD,
		memory:    limits.Memory + limits.Memory/32 + 128<<20,
		cpus:      limits.CPUs,
		emulated:  b.options.Emulate,
	}
	var dataDisk *os.File
	if spec.OnDisk {
		dataDisk, err = makeDataDisk(ctx, spec.Folder, limits.Disk)
		if err != nil {
			return nil, err
		}
		defer dataDisk.Close()
		h.dataDiskFD = wire.VMMDataDiskFD
	}
	j := jail{argv: b.command(h), dataDisk: dataDisk, kvm: !b.options.Emulate, shown: []wire.Bind{
		{
			Source: filepath.Join(b.options.Dir, kernelFile),
			Target: h.kernel,
		},
		{Source: filepath.Join(b.options.Dir, diskFile), Target: h.disk},
	}}
	instance, err := j.start(guest, initramfs(guest, built.Modules, machine))
	if errors.Is(err, os.ErrPermission) || errors.Is(err, unix.ENOSPC) {
		return nil, &sandbox.Unavailable{
			Reason: fmt.Sprintf(
				"the VMM could not be confined (%v); like the native back end it needs user namespaces, so see `glovebox doctor --backend native`",
				err,
			),
		}
	} else if err != nil {
		return nil, err
	}
	instance.Env, instance.Image = built.Env, built.Digest
	return instance, nil
}
