package egress

import (
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// reach says who may dial an address.
type reach int

const (
	forbidden reach = iota // nobody
	private                // hosts under AllowPrivate
	public
)

var (
	forbiddenRanges = prefixes(
		"0.0.0.0/8", "::/128", // dialling these reaches this machine
		"169.254.0.0/16", "fe80::/10", "224.0.0.0/24", "ff02::/16", // link-local
		"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32", "fd00:ec2::/32", "fd20:ce::254/128", // cloud metadata
	)
	privateRanges = prefixes(
		"127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16",
		"100.64.0.0/10",                                   // CGNAT
		"192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", // protocols, 6to4 relays, benchmarks
		"224.0.0.0/3",            // multicast and reserved
		"2001::/23", "2002::/16", // Teredo and other protocols, 6to4
	)
	globalUnicast = netip.MustParsePrefix("2000::/3")

	// carriers are IPv6 ranges that hold an IPv4 address at a byte offset.
	carriers = map[netip.Prefix]int{
		netip.MustParsePrefix("64:ff9b::/32"):    12,
		netip.MustParsePrefix("::ffff:0:0:0/96"): 12,
		netip.MustParsePrefix("2002::/16"):       2,
	}
)

func prefixes(ranges ...string) []netip.Prefix {
	out := make([]netip.Prefix, len(ranges))
	for i, r := range ranges {
		out[i] = netip.MustParsePrefix(r)
	}
	return out
}

func within(ranges []netip.Prefix, a netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(p netip.Prefix) bool { return p.Contains(a) })
}

func classify(a netip.Addr) reach {
	if !a.IsValid() || a.Zone() != "" {
		return forbidden
	}
	a = a.Unmap()
	for prefix, offset := range carriers {
		if prefix.Contains(a) && classify(netip.AddrFrom4([4]byte(a.AsSlice()[offset:]))) == forbidden {
			return forbidden
		}
	}
	switch {
	case within(forbiddenRanges, a):
		return forbidden
	case within(privateRanges, a), a.Is6() && !globalUnicast.Contains(a):
		return private
	}
	return public
}

// checkAddress refuses what t may not dial. It doesn't name the address, as
// that would let a sandbox read the private DNS.
func (p *Proxy) checkAddress(t Target, a netip.Addr) error {
	class := classify(a)
	if class == forbidden {
		return refused("its address is link-local, unspecified or a metadata service, and those are never reached")
	}
	local := a.IsLoopback() || p.machine.has(a)
	if p.opts.Own != nil {
		for _, own := range p.opts.Own() {
			bound := own.Addr().Unmap()
			if int(own.Port()) == t.Port && (bound == a || local && (bound.IsUnspecified() || !bound.IsValid())) {
				return refused("it is one of Glovebox's own listeners, and those are never reached")
			}
		}
	}
	if (class == private || local) && !p.mayBePrivate(t) {
		return refused("its address is private; the operator can list the host under network.allow_private")
	}
	return nil
}

// interfaces caches this machine's addresses: even a public one leads behind its firewall.
type interfaces struct {
	mu        sync.Mutex
	read      time.Time
	addresses []netip.Addr
}

func (m *interfaces) has(a netip.Addr) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.read) > 10*time.Second {
		if list, err := net.InterfaceAddrs(); err == nil {
			m.read, m.addresses = time.Now(), nil
			for _, entry := range list {
				if prefix, err := netip.ParsePrefix(entry.String()); err == nil {
					m.addresses = append(m.addresses, prefix.Addr().Unmap())
				}
			}
		}
	}
	return slices.Contains(m.addresses, a)
}
