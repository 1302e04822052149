package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/guestbin"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/docker"
	"github.com/glovebox-mcp/glovebox/sandbox/kube"
	"github.com/glovebox-mcp/glovebox/sandbox/microvm"
	"github.com/glovebox-mcp/glovebox/sandbox/native"
)

// backends makes the back ends of one server.
type backends struct {
	config *config.Config
	server string
}

func (b backends) guest(ctx context.Context, arch string) ([]byte, error) {
	return guestbin.Load(ctx, b.config.Home, arch)
}

func (b backends) open(ctx context.Context, name string) (sandbox.Backend, error) {
	switch name {
	case "native":
		return b.native()
	case "docker":
		daemon, err := docker.Find(ctx)
		if err != nil {
			return nil, err
		}
		return b.docker(ctx, daemon)
	case "kubernetes":
		return b.kubernetes(ctx)
	case "microvm":
		return b.microVM()
	}
	return b.auto(ctx)
}

// wantsContainer reports whether the config asks for what only a container engine can give, which must not be
// dropped in silence.
func (b backends) wantsContainer() bool {
	s := b.config.Sandbox
	return s.Image != docker.StandardImage || s.Runtime+s.AppArmor+s.SELinux != ""
}

func (b backends) native() (sandbox.Backend, error) {
	if b.wantsContainer() {
		return nil, errors.New(
			"the native back end can't apply an image, runtime, apparmor or selinux setting; use docker, or remove it",
		)
	}
	return native.New(native.Options{Guest: b.guest, Toolchains: b.config.Sandbox.Toolchains, Forbidden: b.config.Forbidden()})
}

func (b backends) docker(ctx context.Context, daemon *docker.Daemon) (sandbox.Backend, error) {
	s := b.config.Sandbox
	return daemon.Backend(
		ctx,
		docker.Options{Guest: b.guest, Image: s.Image, Runtime: s.Runtime, AppArmor: s.AppArmor, SELinux: s.SELinux,
			Server: b.server, Dir: presence.Dir(b.config.Home, b.server)},
	)
}

func (b backends) kubernetes(ctx context.Context) (sandbox.Backend, error) {
	s := b.config.Sandbox
	options := kube.Options{
		Namespace:    s.Kubernetes.Namespace,
		GuestImage:   s.Kubernetes.GuestImage,
		Address:      cmp.Or(s.Kubernetes.Address, os.Getenv("POD_IP")),
		Image:        s.Image,
		LocalImage:   docker.StandardImage,
		RuntimeClass: s.Runtime,
		AppArmor:     s.AppArmor,
		SELinux:      s.SELinux,
		// A pod may have waited in the pool before its sandbox's life began.
		Lifetime: 2*s.MaxLifetime.D() + time.Hour,
	}
	if b.config.Storage.DatabaseEnv != "" {
		options.Linger = s.IdleTimeout.D()
	}
	return kube.New(ctx, options)
}

func (b backends) microVM() (sandbox.Backend, error) {
	s := b.config.Sandbox
	if s.Runtime+s.AppArmor+s.SELinux != "" {
		return nil, errors.New(
			"the microvm back end can't apply a runtime, apparmor or selinux setting; use docker, or remove it",
		)
	}
	return microvm.New(microvm.Options{Guest: b.guest, Dir: s.MicroVM.Dir, Image: s.Image, Emulate: s.MicroVM.Emulate})
}

// auto takes Docker when it has the image, else native, else Docker once it has the image.
func (b backends) auto(ctx context.Context) (sandbox.Backend, error) {
	daemon, noDaemon := docker.Find(ctx)
	if noDaemon == nil && (b.wantsContainer() || daemon.Has(ctx, b.config.Sandbox.Image)) {
		return b.docker(ctx, daemon)
	}
	backend, err := b.native()
	switch {
	case err == nil:
		return backend, nil
	case noDaemon == nil:
		return b.docker(ctx, daemon)
	}
	return nil, fmt.Errorf("%w; and %w", err, noDaemon)
}
