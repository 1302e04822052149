package main

import (
	"cmp"
	"context"
	"os"
	"time"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/docker"
	"github.com/glovebox-mcp/glovebox/sandbox/kube"
)

func init() { moreBackends["kubernetes"] = backends.kubernetes }

func (b backends) kubernetes(ctx context.Context) (sandbox.Backend, error) {
	s := b.config.Sandbox
	options := kube.Options{
		Namespace: s.Kubernetes.Namespace, GuestImage: s.Kubernetes.GuestImage, Address: cmp.Or(s.Kubernetes.Address, os.Getenv("POD_IP")),
		Image: s.Image, LocalImage: docker.StandardImage, RuntimeClass: s.Runtime, AppArmor: s.AppArmor, SELinux: s.SELinux,
		// A pod may have waited in the pool before its sandbox's life began.
		Lifetime: 2*s.MaxLifetime.D() + time.Hour,
	}
	if b.config.Storage.DatabaseEnv != "" {
		options.Linger = s.IdleTimeout.D()
	}
	return kube.New(ctx, options)
}
