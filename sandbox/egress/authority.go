package egress

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	rotateEvery = 24 * time.Hour
	validFor    = 8 * 24 * time.Hour
	clockSkew   = time.Hour
	maxLeaves   = 256 // a wildcard host has any number of names
)

// authority is a CA for one set of hosts. Its key exists only in this process.
type authority struct {
	hosts   string
	created time.Time
	cert    *x509.Certificate
	pem     []byte
	key     *ecdsa.PrivateKey

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

// authorities keeps each CA for as long as a sandbox may trust it.
type authorities struct {
	now func() time.Time

	mu  sync.Mutex
	all []*authority
}

// current returns the CA for new sandboxes whose secrets have these host patterns.
func (s *authorities) current(patterns []string) (*authority, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, hosts := s.now().Round(0), strings.Join(patterns, " ") // wall time, which counts a laptop's sleep
	s.all = slices.DeleteFunc(s.all, func(a *authority) bool { return now.After(a.cert.NotAfter) })
	for _, a := range s.all {
		if a.hosts == hosts && now.Sub(a.created) < rotateEvery {
			return a, nil
		}
	}
	a, err := newAuthority(patterns, now)
	if err != nil {
		return nil, err
	}
	a.hosts = hosts
	s.all = append(s.all, a)
	return a, nil
}

// trustedBy returns the live CA in a sandbox's bundle, or nil.
func (s *authorities) trustedBy(bundle []byte) *authority {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, a := range s.all {
		if bytes.HasPrefix(bundle, a.pem) && s.now().Before(a.cert.NotAfter) {
			return a
		}
	}
	return nil
}

func newAuthority(patterns []string, now time.Time) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Glovebox sandbox CA"},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(validFor),
		KeyUsage: x509.KeyUsageCertSign,
		IsCA:     true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	constrain(template, patterns)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &authority{created: now, cert: cert, pem: certificatePEM(der), key: key, leaves: map[string]*tls.Certificate{}}, nil
}

// constrain limits a CA to the patterns' hosts and their subdomains. A kind of
// name with no constraint is unlimited, so an unused kind gets a useless one.
func constrain(c *x509.Certificate, patterns []string) {
	c.PermittedDNSDomainsCritical = true
	for _, pattern := range patterns {
		host := strings.TrimPrefix(patternHost(pattern), "*.")
		ip := net.ParseIP(host)
		if ip == nil {
			c.PermittedDNSDomains = append(c.PermittedDNSDomains, host)
			continue
		}
		if short := ip.To4(); short != nil {
			ip = short
		}
		c.PermittedIPRanges = append(c.PermittedIPRanges, &net.IPNet{IP: ip, Mask: net.CIDRMask(8*len(ip), 8*len(ip))})
	}
	if c.PermittedDNSDomains == nil {
		c.PermittedDNSDomains = []string{"invalid"}
	}
	if c.PermittedIPRanges == nil {
		c.PermittedIPRanges = []*net.IPNet{{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(32, 32)}}
	}
}

// patternHost drops the port and brackets of a canonical pattern.
func patternHost(pattern string) string {
	if host, _, err := net.SplitHostPort(pattern); err == nil {
		return host
	}
	return strings.Trim(pattern, "[]")
}

func (a *authority) leaf(host string) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[host]; leaf != nil {
		return leaf, nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Glovebox proxy"},
		NotBefore: a.cert.NotBefore, NotAfter: a.cert.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxLeaves {
		clear(a.leaves)
	}
	a.leaves[host] = &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	return a.leaves[host], nil
}
