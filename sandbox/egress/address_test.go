package egress

import (
	"net/netip"
	"strings"
	"testing"
	"time"
)

func TestAddressesAreClassifiedBeforeAnyDial(t *testing.T) {
	for class, list := range map[reach]string{
		public: "203.0.113.9 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.9",
		private: "127.0.0.1 127.9.9.9 ::1 10.1.2.3 172.16.0.1 192.168.1.1 100.64.0.1 198.18.0.1 239.1.1.1 255.255.255.255 fc00::1 fec0::1 ff0e::1 " +
			"::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::cb00:7109 64:ff9b:1::a00:1 2002:cb00:7109::1 2001:0:cb00:7109::1",
		forbidden: "0.0.0.0 :: 169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1 fe80::1 2001:db8::1%eth0 " +
			"224.0.0.251 ff02::1 100.100.100.200 168.63.129.16 fd00:ec2::254",
	} {
		r := newRig(t, Options{AllowPrivate: []string{"Mirror.test"}}, "*")
		for address := range strings.FieldsSeq(list) {
			for host, passes := range map[string]bool{"a.test": class == public, "mirror.test": class != forbidden} {
				r.resolves(host, address)
				before := r.log(&r.dialled)
				got := answer(r.connect(host + ":443"))
				if strings.HasPrefix(got, "403 ") == passes || (r.log(&r.dialled) != before) != passes {
					t.Errorf("%s at %s: %s", host, address, got)
				}
			}
		}
	}
}

func TestTheAddressThatWasCheckedIsDialled(t *testing.T) {
	r := newRig(t, Options{Addresses: map[string][]netip.Addr{"Static.test.": {outside}}}, "*")
	r.web(hello)
	r.resolves("a.test", "10.0.0.1", "203.0.113.8", outside.String())
	got, _ := get(r.client("http"), "http://a.test")
	is(t, got, "200 GET a.test/")
	is(t, r.log(&r.resolved), "a.test")

	r.resolves("a.test", "10.0.0.1") // rebinding
	got, _ = get(r.client("http"), "http://a.test")
	has(t, got, "403 ", "a.test:80", "allow_private")
	is(t, strings.Contains(got, "10.0.0.1"), false)
	has(t, r.settle()[1].Refused, "private")
	has(t, answer(r.connect("[::ffff:10.0.0.1]:443")), "403 ")
	is(t, r.log(&r.dialled), "203.0.113.8:80 203.0.113.7:80")

	got, _ = get(r.client("http"), "http://static.test")
	is(t, got, "200 GET static.test/")
	is(t, r.log(&r.resolved), "a.test a.test")
}

func TestThisMachineIsNotTheOutside(t *testing.T) {
	own := []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:7000"), netip.MustParseAddrPort("[::]:7001")}
	r := newRig(
		t,
		Options{AllowPrivate: []string{"*:7000", "*:7001"}, Own: func() []netip.AddrPort { return own }},
		"*",
		"*:7000",
		"*:7001",
	)
	r.proxy.machine.read, r.proxy.machine.addresses = time.Now().Add(time.Hour), []netip.Addr{netip.MustParseAddr("203.0.113.50")}
	for _, authority := range []string{"127.0.0.1:7000", "127.0.0.9:7001", "[::1]:7001", "203.0.113.50:7001"} {
		has(t, answer(r.connect(authority)), "403 ", "own listeners")
	}
	has(t, answer(r.connect("203.0.113.50:443")), "403 ", "private")
	has(t, answer(r.connect("203.0.113.51:7001")), "502 ")
	is(t, r.log(&r.dialled), "203.0.113.51:7001")
}
