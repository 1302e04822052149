package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

const (
	resolveTimeout = 10 * time.Second
	dialTimeout    = 20 * time.Second
	attemptTimeout = 5 * time.Second // for one address, while others remain
)

var errUnresolved = errors.New("the name does not resolve")

func systemResolve(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func systemDial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

// remote is a connection to the outside.
type remote struct {
	stream
	address string
}

func (p *Proxy) mayBePrivate(t Target) bool {
	return hostname.Matches(p.opts.AllowPrivate, t.Host, t.Port)
}

func (p *Proxy) resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	found := p.opts.Addresses[host]
	if literal, err := netip.ParseAddr(host); err == nil {
		found = []netip.Addr{literal}
	}
	if found == nil {
		ctx, cancel := context.WithTimeout(ctx, resolveTimeout)
		defer cancel()
		var err error
		if found, err = p.opts.Resolve(ctx, host); err != nil || len(found) == 0 {
			return nil, errUnresolved
		}
	}
	addresses := make([]netip.Addr, len(found))
	for i, a := range found {
		addresses[i] = a.Unmap()
	}
	// IPv4 first: a missing route fails at once, where broken IPv6 tends to hang.
	slices.SortStableFunc(addresses, func(a, b netip.Addr) int { return cmp.Compare(a.BitLen(), b.BitLen()) })
	return addresses, nil
}

// locate returns the addresses that an admitted target may be reached at.
// There are none, and no error, when only the upstream proxy can resolve it.
func (p *Proxy) locate(ctx context.Context, t Target) ([]netip.Addr, error) {
	found, err := p.resolve(ctx, t.Host)
	if err != nil {
		if p.opts.Upstream == nil {
			return nil, err
		}
		if isLocalName(t.Host) && !p.mayBePrivate(t) {
			return nil, refused("its name is private; the operator can list the host under network.allow_private")
		}
		return nil, nil
	}
	var usable []netip.Addr
	for _, a := range found {
		if why := p.checkAddress(t, a); why != nil {
			err = why
		} else {
			usable = append(usable, a)
		}
	}
	// An upstream proxy chooses among the addresses itself, so all must pass.
	if len(usable) == 0 || err != nil && p.opts.Upstream != nil {
		return nil, err
	}
	return usable, nil
}

func isLocalName(host string) bool {
	dot := strings.LastIndexByte(host, '.')
	return dot < 0 || slices.Contains([]string{"localhost", "localdomain", "local", "internal", "arpa"}, host[dot+1:])
}

// connect opens a byte stream to a target at the addresses from locate.
func (p *Proxy) connect(ctx context.Context, t Target, addresses []netip.Addr) (*remote, error) {
	if p.opts.Upstream == nil {
		return p.dial(ctx, addresses, t.Port)
	}
	if p.opts.Addresses[t.Host] != nil {
		t.Host = addresses[0].String()
	}
	return p.tunnelUpstream(ctx, t)
}

func (p *Proxy) dial(ctx context.Context, addresses []netip.Addr, port int) (*remote, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	err := errUnresolved
	for i, a := range addresses {
		limit := attemptTimeout
		if i == len(addresses)-1 {
			limit = dialTimeout
		}
		address := netip.AddrPortFrom(a, uint16(port))
		attempt, cancel := context.WithTimeout(ctx, limit)
		var conn net.Conn
		conn, err = p.opts.Dial(attempt, address)
		cancel()
		if err == nil {
			return &remote{stream{Conn: conn}, address.String()}, nil
		}
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		return nil, call.Err // the cause without the address
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return nil, op.Err
	}
	return nil, err
}

// secure starts verified TLS on r, or closes it.
func (p *Proxy) secure(ctx context.Context, r *remote, host string) (*remote, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn := tls.Client(r, &tls.Config{ServerName: host, RootCAs: p.roots(), NextProtos: []string{"http/1.1"}})
	if err := conn.HandshakeContext(ctx); err != nil {
		r.Close()
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return nil, fmt.Errorf("%w; the operator can add a company's CA under network.extra_cas", err)
		}
		return nil, err
	}
	return &remote{stream{Conn: conn}, r.address}, nil
}
