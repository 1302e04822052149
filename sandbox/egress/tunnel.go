package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/netip"
	"sync/atomic"
	"time"
)

var errNotWeb = errors.New("only TLS and HTTP are carried to this port; for git, use an HTTPS remote")

// tunnel is a CONNECT or SOCKS5 request that has been granted.
type tunnel struct {
	*connection
	target Target

	signer *authority // set when TLS is terminated, and then nothing below is

	meter     *meter
	addresses []netip.Addr
	remote    *remote
}

// openTunnel does all that can fail before the client is answered. The caller
// must then serve the tunnel, which ends its permit.
func (v *connection) openTunnel(ctx context.Context, t Target) (*tunnel, error) {
	if v.full != nil {
		return nil, v.refuse(t, v.full)
	}
	n := &tunnel{connection: v, target: t}
	if v.terminates(t) {
		if n.signer = v.proxy.signers.trustedBy(v.bundle); n.signer == nil {
			return nil, v.refuse(
				t,
				errors.New(
					"the CA that this sandbox trusts for its secrets has expired or was another server's: call reset_sandbox",
				),
			)
		}
		return n, nil
	}
	var err error
	if n.meter, err = v.admit(ctx, t); err != nil {
		return nil, err
	}
	n.addresses, err = v.proxy.locate(ctx, t)
	// What goes to port 80 is most likely requests, which need no tunnel upstream.
	if err == nil && (t.Port != 80 || !v.proxy.forwardsUpstream(t)) {
		err = n.connect(ctx)
	}
	if err != nil {
		return nil, t.explain(n.meter.finish(err))
	}
	return n, nil
}

func (n *tunnel) connect(ctx context.Context) (err error) {
	if n.remote != nil {
		return nil
	}
	if n.remote, err = n.proxy.connect(ctx, n.target, n.addresses); err == nil {
		n.meter.connected(n.remote.address, nil)
	}
	return err
}

func (n *tunnel) serve(in *stream) {
	defer func() {
		if n.remote != nil {
			n.remote.Close()
		}
	}()
	_ = in.SetReadDeadline(time.Now().Add(handshakeTimeout))
	switch {
	case n.signer != nil:
		n.terminate(in)
	case n.target.Port == 80 || n.target.Port == 443:
		n.serveWeb(in)
	default:
		_ = in.SetReadDeadline(time.Time{})
		_ = n.meter.finish(relay(n.ctx, in, n.remote, n.meter, func() error {
			if isTLS, _ := startsTLS(in); isTLS {
				return checkHello(in, n.target)
			}
			return nil
		}))
	}
}

// serveWeb lets through only what names its host, because one address on
// these ports often serves many.
func (n *tunnel) serveWeb(in *stream) {
	isTLS, err := startsTLS(in)
	switch {
	case err != nil:
	case isTLS:
		if err = checkHello(in, n.target); err != nil {
			err = refusal{err}
		} else if err = n.connect(n.ctx); err == nil {
			err = relay(n.ctx, in, n.remote, n.meter, nil)
		}
	case startsHTTP(in):
		_ = n.meter.finish(nil) // each request gets a permit of its own
		spare := n.remote
		if n.proxy.forwardsUpstream(n.target) {
			spare = nil // a tunnel to the host must never get what is meant for the upstream proxy
		}
		n.serveHTTP(in, &origin{"http", n.target}, spare)
		return
	default:
		err = refusal{errNotWeb}
		writeError(in, n.target.explain(err))
	}
	_ = n.meter.finish(err)
}

// terminate serves a secret's host as requests, which are admitted one by one.
func (n *tunnel) terminate(in *stream) {
	isTLS, err := startsTLS(in)
	switch {
	case err != nil:
	case isTLS:
		if err := checkHello(in, n.target); err != nil {
			n.judge.Refuse(n.target, err.Error())
			return
		}
		out := newBatched(in)
		defer out.flush()
		conn := tls.Server(out, &tls.Config{
			GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return n.signer.leaf(n.target.Host) },
			NextProtos:             []string{"http/1.1"},
			SessionTicketsDisabled: true,
		})
		ctx, cancel := context.WithTimeout(n.ctx, handshakeTimeout)
		defer cancel()
		if conn.HandshakeContext(ctx) != nil {
			n.judge.Refuse(
				n.target,
				"the TLS handshake failed: toward a secret's host a program must speak HTTP/1.1 and trust "+bundlePath,
			)
			return
		}
		n.serveHTTP(conn, &origin{"https", n.target}, nil)
	case startsHTTP(in):
		n.serveHTTP(in, &origin{"http", n.target}, nil)
	default:
		writeError(in, n.refuse(n.target, errNotWeb))
	}
}

// relay copies both ways until both have ended, one fails, or one has ended and
// the other falls silent. check, if given, vets the client's first bytes while
// the server may already speak.
func relay(ctx context.Context, near, far io.ReadWriteCloser, m *meter, check func() error) error {
	abort := func() { near.Close(); far.Close() }
	defer context.AfterFunc(ctx, abort)()
	var moved atomic.Bool
	ended := make(chan error, 2)
	forward := func(dst io.WriteCloser, src io.Reader, count func(int) error) {
		err := pump(dst, counted{src, func(n int) error { moved.Store(true); return count(n) }})
		if err == nil {
			_ = closeWrite(dst)
		}
		ended <- err
	}
	go forward(near, far, m.received)
	go func() {
		if check != nil {
			if err := check(); err != nil {
				ended <- refusal{err}
				return
			}
		}
		forward(far, near, m.sent)
	}()
	if err := <-ended; err != nil {
		abort()
		<-ended
		return err
	}
	for {
		moved.Store(false)
		select {
		case err := <-ended:
			return err
		case <-time.After(idleTimeout):
			if !moved.Load() {
				abort()
			}
		}
	}
}
