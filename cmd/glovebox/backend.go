package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/guestbin"
	"github.com/glovebox-mcp/glovebox/internal/presence"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/docker"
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
	case "auto":
		return b.auto(ctx)
	}
	if open := moreBackends[name]; open != nil {
		return open(b, ctx)
	}
	return nil, fmt.Errorf("this build has no back end named %s", name)
}

// wantsContainer reports whether the config asks for what only a container engine can give, which must not be
// dropped in silence.
func (b backends) wantsContainer() bool {
	s := b.config.Sandbox
	return s.Image != docker.StandardImage || s.Runtime+s.AppArmor+s.SELinux != ""
}

func (b backends) native() (sandbox.Backend, error) {
	if b.wantsContainer() {
		return nil, errors.New("the native back end can't apply an image, runtime, apparmor or selinux setting; use docker, or remove it")
	}
	return native.New(native.Options{Guest: b.guest, Toolchains: b.config.Sandbox.Toolchains, Forbidden: b.config.Forbidden()})
}

func (b backends) docker(ctx context.Context, daemon *docker.Daemon) (sandbox.Backend, error) {
	s := b.config.Sandbox
	return daemon.Backend(ctx, docker.Options{Guest: b.guest, Image: s.Image, Runtime: s.Runtime, AppArmor: s.AppArmor, SELinux: s.SELinux,
		Server: b.server, Dir: presence.Dir(b.config.Home, b.server)})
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

var moreBackends = map[string]func(backends, context.Context) (sandbox.Backend, error){}
