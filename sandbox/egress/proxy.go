// Package egress is the only way out of a sandbox: an HTTP, CONNECT and SOCKS5
// proxy that runs on the host and serves connections carried up by the guest.
//
// Invariants:
//
//   - A host is parsed once, and a Judge admits it before it is resolved.
//   - A name is resolved once for each connection, and only an address that
//     was classified is dialled. An upstream proxy resolves the name again.
//   - A tunnel to port 80 or 443 carries TLS that names its target, or HTTP
//     requests that are judged one by one. Other ports carry anything, but an
//     opening TLS hello must name the target there too.
//   - A secret is filled in only toward its own hosts, in its own headers, over
//     verified TLS. What those hosts answer is decoded and masked.
//   - Every Permit is told of each byte that passed, and is ended exactly once.
package egress

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

const (
	defaultConnections = 64
	maxHeaderBytes     = 64 << 10
	maxPathBytes       = 8 << 10
	handshakeTimeout   = 15 * time.Second // for a request's headers, a SOCKS greeting or a TLS handshake
	idleTimeout        = 90 * time.Second // between requests, and on a half-closed tunnel
)

// Options configure a Proxy. The zero value reaches public addresses directly.
type Options struct {
	Secrets []Secret
	// AllowPrivate lists host patterns that may resolve to private addresses.
	AllowPrivate []string
	// Addresses holds static names, like a hosts file.
	Addresses map[string][]netip.Addr
	// Upstream is an http or https proxy that all connections go through.
	Upstream *url.URL
	// ExtraCAs is PEM, trusted by the proxy and by sandboxes.
	ExtraCAs []byte
	// MaxConnections caps each Session; 0 means 64.
	MaxConnections int
	// Own lists this program's listeners, which are never dialled.
	Own func() []netip.AddrPort
	// Mask overwrites encoded forms of the secrets with as many bytes. The
	// proxy masks their plain and Basic forms itself.
	Mask func(io.Writer) io.WriteCloser
	// Resolve and Dial replace the system's.
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// Proxy holds what all sandboxes share. It is safe for concurrent use.
type Proxy struct {
	opts     Options
	secrets  map[string]Secret
	extraCAs []byte
	roots    func() *x509.CertPool
	signers  authorities
	machine  interfaces
}

// New checks the options. It opens no connection and starts no goroutine.
func New(o Options) (*Proxy, error) {
	p := &Proxy{secrets: map[string]Secret{}, signers: authorities{now: time.Now}}
	for _, s := range o.Secrets {
		checked, err := s.checked()
		if err != nil {
			return nil, fmt.Errorf("secret %q: %w", s.Name, err)
		}
		if _, taken := p.secrets[s.Name]; taken {
			return nil, fmt.Errorf("secret %q is given twice: remove one", s.Name)
		}
		p.secrets[s.Name] = checked
	}
	var err error
	if o.AllowPrivate, err = hostname.Canonical(o.AllowPrivate); err != nil {
		return nil, fmt.Errorf("network.allow_private: %w", err)
	}
	if o.Addresses, err = canonicalNames(o.Addresses); err != nil {
		return nil, fmt.Errorf("network.addresses: %w", err)
	}
	if o.Upstream != nil {
		if _, err := targetOf(o.Upstream); err != nil {
			return nil, fmt.Errorf("network.upstream_proxy: %w; write it like http://proxy.example.com:3128", err)
		}
	}
	if p.extraCAs, err = certificatesOnly(o.ExtraCAs); err != nil {
		return nil, fmt.Errorf("network.extra_cas: %w", err)
	}
	if o.MaxConnections < 0 {
		return nil, errors.New("network.max_connections must be positive")
	}
	if o.MaxConnections == 0 {
		o.MaxConnections = defaultConnections
	}
	if o.Resolve == nil {
		o.Resolve = systemResolve
	}
	if o.Dial == nil {
		o.Dial = systemDial
	}
	p.opts, p.roots = o, sync.OnceValue(p.loadRoots)
	return p, nil
}

func canonicalNames(names map[string][]netip.Addr) (map[string][]netip.Addr, error) {
	out := make(map[string][]netip.Addr, len(names))
	for name, addresses := range names {
		host, err := hostname.Parse(name)
		if err != nil {
			return nil, err
		}
		if len(addresses) == 0 {
			return nil, fmt.Errorf("%s has no address: give one, or remove the name", host)
		}
		out[host] = append(out[host], addresses...)
	}
	return out, nil
}

// certificatesOnly drops all else from a PEM file: the result enters
// sandboxes, and such files often hold a private key too.
func certificatesOnly(data []byte) ([]byte, error) {
	var out []byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			out = append(out, certificatePEM(block.Bytes)...)
		}
	}
	if len(data) > 0 && !x509.NewCertPool().AppendCertsFromPEM(out) {
		return nil, errors.New("no certificate found: give PEM files, with BEGIN CERTIFICATE lines")
	}
	return out, nil
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// loadRoots returns nil, which means the system's roots, when there are no others.
func (p *Proxy) loadRoots() *x509.CertPool {
	if len(p.extraCAs) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(p.extraCAs)
	return pool
}
