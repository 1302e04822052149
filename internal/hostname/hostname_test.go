package hostname

import (
	"slices"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for in, want := range map[string]string{
		"A.Test.": "a.test", "bücher.test": "xn--bcher-kva.test", "XN--BCHER-KVA.test": "xn--bcher-kva.test",
		"a。test": "a.test", "_srv.r3---x.test": "_srv.r3---x.test", "192.0.2.1.": "192.0.2.1", "１９２.0.2.1": "192.0.2.1",
		"[2001:DB8:0::1]": "2001:db8::1", "::ffff:192.0.2.1": "192.0.2.1", "1.2.test": "1.2.test",
	} {
		if got, err := Parse(in); got != want || err != nil {
			t.Errorf("Parse(%q) = %q, %v; want %q", in, got, err, want)
		}
	}
	for _, in := range []string{
		"", ".", "a..test", ".a.test", "a.test..", "a.test\x00", "a\r\n.test", "a b.test", "a\u200b.test", "\xff.test", "-a.test",
		"a.test:80", "a/b", "*.a.test", "3221225985", "192.1", "0xC0.0.2.1", "0300.0.2.1", "0xc0000201", "a.1", "192.0.2.256",
		"[192.0.2.1]", "[a.test]", "2001:db8::1%eth0", "[::1", strings.Repeat("a", 64), strings.Repeat("a.", 130),
	} {
		if got, err := Parse(in); err == nil {
			t.Errorf("Parse(%q) = %q, want an error", in, got)
		}
	}
}

func TestParsePattern(t *testing.T) {
	for in, want := range map[string]string{
		" HTTPS://API.Example.com/v1?q=a:b ": "api.example.com", "http://a.test:8080/": "a.test:8080", "a.test/": "a.test",
		"*.A.test.:8443": "*.a.test:8443", "*": "*", "*:22": "*:22", "[::1]:80": "[::1]:80", "::1": "[::1]",
	} {
		if got, err := ParsePattern(in); got.String() != want || err != nil {
			t.Errorf("ParsePattern(%q) = %q, %v; want %q", in, got, err, want)
		}
	}
	for _, in := range []string{
		"", ":80", "a.test:", "a.test:0", "a.test:65536", "a.test:+80", "*a.test", "a.*.test", "*.", "*.192.0.2.1",
		"192.0.2.0/24", "https://me:hunter2@a.test",
	} {
		if got, err := ParsePattern(in); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParsePattern(%q) = %q, %v; want an error without the password", in, got, err)
		}
	}
}

func TestMatches(t *testing.T) {
	patterns, err := Canonical([]string{"*.a.test", "B.test:22", "b.test:22", "::1"})
	if err != nil || !slices.Equal(patterns, []string{"*.a.test", "[::1]", "b.test:22"}) {
		t.Fatal(patterns, err)
	}
	for _, c := range []struct {
		host       string
		port       int
		name, both bool
	}{
		{"x.a.test", 443, true, true}, {"y.x.a.test", 80, true, true}, {"x.a.test", 22, true, false}, {"x.a.test", 0, true, false},
		{"a.test", 443, false, false}, {"bada.test", 443, false, false}, {"b.test", 22, true, true}, {"b.test", 443, true, false},
		{"::1", 80, true, true}, {"", 80, false, false},
	} {
		if Matches(patterns, c.host, c.port) != c.both || MatchesName(patterns, c.host) != c.name {
			t.Errorf("wrong answer for %+v", c)
		}
	}
}

func TestSetOperationsAgreeWithMatching(t *testing.T) {
	var patterns []string
	for _, host := range []string{"*", "*.test", "*.a.test", "a.test", "x.a.test", "bada.test", "[::1]"} {
		patterns = append(patterns, host, host+":80", host+":443", host+":22")
	}
	hosts := []string{"example.com", "test", "a.test", "x.a.test", "y.a.test", "bada.test", "::1"}
	for _, a := range patterns {
		for _, b := range patterns {
			both, covered := Intersect([]string{a}, []string{b}), true
			for _, host := range hosts {
				for _, port := range []int{22, 80, 443, 8443} {
					inA, inB := Matches([]string{a}, host, port), Matches([]string{b}, host, port)
					if Matches(both, host, port) != (inA && inB) {
						t.Fatalf("Intersect(%s, %s) = %v is wrong for %s:%d", a, b, both, host, port)
					}
					covered = covered && (inA || !inB)
				}
			}
			if Covers([]string{a}, b) != covered {
				t.Errorf("Covers(%s, %s) should be %v", a, b, covered)
			}
		}
	}
	if !Covers([]string{"*:80", "a.test:443"}, "a.test") {
		t.Error("two patterns together should cover both default ports")
	}
}
