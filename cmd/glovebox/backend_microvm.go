package main

import (
	"context"
	"errors"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/microvm"
)

func init() { moreBackends["microvm"] = backends.microVM }

func (b backends) microVM(context.Context) (sandbox.Backend, error) {
	s := b.config.Sandbox
	if s.Runtime+s.AppArmor+s.SELinux != "" {
		return nil, errors.New("the microvm back end can't apply a runtime, apparmor or selinux setting; use docker, or remove it")
	}
	return microvm.New(microvm.Options{Guest: b.guest, Dir: s.MicroVM.Dir, Image: s.Image, Emulate: s.MicroVM.Emulate})
}
