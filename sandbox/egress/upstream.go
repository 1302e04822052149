package egress

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// forwardsUpstream reports whether plain requests for t go to the upstream
// proxy as they are, since many proxies refuse a tunnel to port 80.
func (p *Proxy) forwardsUpstream(t Target) bool {
	return p.opts.Upstream != nil && p.opts.Addresses[t.Host] == nil
}

// dialUpstream classifies nothing: the operator named this address.
func (p *Proxy) dialUpstream(ctx context.Context) (r *remote, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("the upstream proxy: %w", err)
		}
	}()
	t, err := targetOf(p.opts.Upstream)
	if err != nil {
		return nil, err
	}
	addresses, err := p.resolve(ctx, t.Host)
	if err != nil {
		return nil, err
	}
	if r, err = p.dial(ctx, addresses, t.Port); err != nil || p.opts.Upstream.Scheme == "http" {
		return r, err
	}
	return p.secure(ctx, r, t.Host)
}

func (p *Proxy) authorizeUpstream(h http.Header) {
	if user := p.opts.Upstream.User; user != nil {
		h.Set("Proxy-Authorization", basic(user))
	}
}

func (p *Proxy) tunnelUpstream(ctx context.Context, t Target) (*remote, error) {
	r, err := p.dialUpstream(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { r.Close() })()
	_ = r.SetDeadline(time.Now().Add(dialTimeout))
	request := &http.Request{
		Method: http.MethodConnect,
		URL:    &url.URL{Host: t.authority()},
		Header: http.Header{"User-Agent": {"glovebox"}},
	}
	p.authorizeUpstream(request.Header)
	in := bufio.NewReader(io.LimitReader(r, maxHeaderBytes))
	var response *http.Response
	if err = request.Write(r); err == nil {
		response, err = http.ReadResponse(in, request)
	}
	switch {
	case err != nil:
		r.Close()
		return nil, fmt.Errorf("the upstream proxy gave no answer: %w", err)
	case response.StatusCode/100 != 2:
		r.Close()
		return nil, upstreamError(response.StatusCode)
	}
	_ = r.SetDeadline(time.Time{})
	r.head, _ = in.Peek(in.Buffered()) // from a server that speaks first
	return r, nil
}

func upstreamError(status int) error {
	return fmt.Errorf("the upstream proxy answered %d %s; check network.upstream_proxy", status, http.StatusText(status))
}
