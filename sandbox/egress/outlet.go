package egress

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// outlet holds the outgoing connections of one incoming connection or Fetch,
// so that none is shared between sandboxes or outlives its client.
type outlet struct {
	*Session
	transport *http.Transport
	spare     atomic.Pointer[remote]
}

func (s *Session) newOutlet(spare *remote) *outlet {
	o := &outlet{Session: s}
	o.spare.Store(spare)
	o.transport = &http.Transport{
		DialContext:            o.dialer(false),
		DialTLSContext:         o.dialer(true),
		DisableCompression:     true,
		MaxIdleConns:           2,
		IdleConnTimeout:        idleTimeout,
		ResponseHeaderTimeout:  10 * time.Minute,
		MaxResponseHeaderBytes: 4 * maxHeaderBytes,
	}
	return o
}

func (o *outlet) close() { o.transport.CloseIdleConnections() }

// dialError marks an error from before anything was sent.
type dialError struct{ error }

func (o *outlet) dialer(secure bool) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, _, authority string) (net.Conn, error) {
		r, err := o.dial(ctx, authority, secure)
		if err != nil {
			return nil, dialError{err}
		}
		return r, nil
	}
}

func (o *outlet) dial(ctx context.Context, authority string, secure bool) (*remote, error) {
	if r := o.spare.Swap(nil); r != nil {
		return r, nil
	}
	t, err := parseAuthority(authority, 0)
	if err != nil {
		return nil, err
	}
	addresses, err := o.proxy.locate(ctx, t)
	if err != nil {
		return nil, err
	}
	if !secure && o.proxy.forwardsUpstream(t) {
		return o.proxy.dialUpstream(ctx)
	}
	r, err := o.proxy.connect(ctx, t, addresses)
	if err != nil || !secure {
		return r, err
	}
	return o.proxy.secure(ctx, r, t.Host)
}
