package kube

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	core "k8s.io/api/core/v1"
)

// proveIsolation has a pod like any sandbox's try to reach a listener of ours. The API server accepts a
// NetworkPolicy whether or not anything enforces it.
func (b *backend) proveIsolation(ctx context.Context) error {
	address, err := netip.ParseAddr(b.Address)
	if err != nil || !address.IsGlobalUnicast() {
		return fmt.Errorf(
			"the network check needs this server's IP address as pods would see it, not %q; set sandbox.kubernetes.address or POD_IP",
			b.Address,
		)
	}
	listener, err := net.Listen("tcp", netip.AddrPortFrom(address, 0).String())
	if err != nil {
		return fmt.Errorf("listening for the network check: %w", err)
	}
	defer listener.Close()
	name := "glovebox-canary-" + strings.ToLower(rand.Text()[:12])
	var reached atomic.Bool
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				// The canary gives its name, so that a port scan does not stop the server.
				received := make([]byte, len(name))
				_ = conn.SetDeadline(time.Now().Add(requestTimeout))
				if _, err := io.ReadFull(conn, received); err == nil && string(received) == name {
					reached.Store(true)
				}
			}()
		}
	}()
	defer b.remove(name)
	_, err = b.run(ctx, b.canaryPod(name, listener.Addr().String()), core.PodSucceeded)
	if reached.Load() {
		return fmt.Errorf(
			"a pod in %s reached this server over the network, so no sandbox will run there; the namespace needs a deny-all NetworkPolicy, and the cluster a network plug-in that enforces it",
			b.Namespace,
		)
	}
	if err != nil {
		return fmt.Errorf("the network check could not run: %w", err)
	}
	return nil
}
