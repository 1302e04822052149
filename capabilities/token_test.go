package capabilities

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

var (
	testKey    = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, 32))
	otherKey   = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, 32))
	testPublic = testKey.Public().(ed25519.PublicKey)
	testKeyID  = KeyID(testPublic)

	typical = Grant{
		Tools: []string{"run_*", "read_file"}, Mounts: map[string]Mode{"app": Review, "data": ReadOnly},
		Hosts: []string{"*.example.com"}, Secrets: []string{"API_TOKEN"}, Askable: []string{"*.test", "mount:docs"},
		Limits: Limits{MemoryBytes: 1 << 30, CPUs: 1}, Budget: Budget{Calls: 100}, When: `tool != "export_files"`,
	}
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newVerifier() *Verifier {
	return NewVerifier("issuer", "audience", func(kid string) (ed25519.PublicKey, bool) { return testPublic, kid == testKeyID })
}

func verify(token string) (*Authority, error) { return newVerifier().Verify(token) }

func claimsFor(g Grant) Claims {
	return Claims{Issuer: "issuer", Subject: "ann", Audience: "audience", TTL: time.Hour, Grant: g, Delegable: true}
}

func mint(g Grant) string { return must(Mint(testKey, claimsFor(g))) }

func threeLinks() string {
	token := must(
		Narrow(
			mint(typical),
			Narrowing{
				Holder:    "planner",
				Delegable: true,
				Grant:     Grant{Hosts: []string{"api.example.com"}, Budget: Budget{Calls: 50}},
			},
		),
	)
	return must(
		Narrow(
			token,
			Narrowing{
				Holder: "reader",
				Grant:  Grant{Tools: []string{"read_file"}, Mounts: map[string]Mode{"app": ReadOnly}, When: "true"},
			},
		),
	)
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestChainAmountsToItsIntersection(t *testing.T) {
	token := threeLinks()
	a := must(verify(token))
	want := Grant{
		Tools: []string{
			"read_file",
		},
		Mounts:  map[string]Mode{"app": ReadOnly},
		Hosts:   []string{"api.example.com"},
		Secrets: typical.Secrets,
		Askable: []string{"*.test", "mount:docs:ro"},
		Limits:  typical.Limits,
		Budget:  Budget{Calls: 50},
	}
	if !reflect.DeepEqual(a.Grant, want) {
		t.Errorf("got %+v, want %+v", a.Grant, want)
	}
	got := fmt.Sprint(
		a.Holders,
		a.Conditions,
		a.Links[0].Budget.Calls,
		a.Links[1].Budget.Calls,
		a.Links[2].Budget.Calls,
		a.Delegable,
		a.Expires.Sub(a.IssuedAt),
	)
	if got != `[planner reader] [tool != "export_files" true] 100 50 0 false 1h0m0s` {
		t.Error(got)
	}
	if !reflect.DeepEqual(must(Inspect(token)), a) || !IsCapability(token) {
		t.Error("Inspect or IsCapability disagrees with Verify")
	}
}

func TestOwner(t *testing.T) {
	owner := func(token string) string { return must(verify(token)).Owner }
	first, renewed := threeLinks(), threeLinks()
	if owner(first) != owner(renewed) || owner(mint(Grant{})) != owner(mint(Grant{Hosts: []string{}})) {
		t.Error("a renewed token should keep its owner")
	}
	root, bob := mint(typical), claimsFor(typical)
	bob.Subject = "bob"
	tokens := []string{root, must(Mint(testKey, bob)), mint(Grant{})}
	for _, n := range []Narrowing{
		{}, {Holder: "a"}, {Grant: Grant{Tools: []string{}}}, {Grant: Grant{Mounts: map[string]Mode{"app": ReadOnly, "data": ReadOnly}}},
		{Grant: Grant{Hosts: []string{}}}, {Grant: Grant{Secrets: []string{}}}, {Grant: Grant{Askable: []string{}}},
		{Grant: Grant{Limits: Limits{CPUs: 0.5}}}, {Grant: Grant{Budget: Budget{EgressBytes: 1}}}, {Grant: Grant{When: "true"}},
	} {
		tokens = append(tokens, must(Narrow(root, n)))
	}
	seen := map[string]bool{}
	for i, token := range tokens {
		if seen[owner(token)] || len(owner(token)) != 32 {
			t.Errorf("token %d has no owner of its own", i)
		}
		seen[owner(token)] = true
	}
}

func TestNarrowSaysWhatTheParentLacks(t *testing.T) {
	root := mint(typical)
	for want, g := range map[string]Grant{
		"tool *": {Tools: []string{"*"}}, "mount app:rw": {Mounts: map[string]Mode{"app": ReadWrite}}, "mount docs:ro": {Mounts: map[string]Mode{"docs": ReadOnly}},
		"host example.com": {Hosts: []string{"example.com"}}, "secret OTHER": {Secrets: []string{"OTHER"}},
		"asking for *": {Askable: []string{"*"}}, "asking for mount:docs:rw": {Askable: []string{"mount:docs:rw"}},
		"budget.calls above 100": {Budget: Budget{Calls: 101}}, "limits.cpus above 1": {Limits: Limits{CPUs: 2}},
	} {
		_, err := Narrow(root, Narrowing{Grant: g})
		refused(t, err, want)
	}
	_, err := Narrow(threeLinks(), Narrowing{})
	refused(t, err, "not delegable")
	_, err = Narrow(root, Narrowing{Holder: "a\x1b[2J"})
	refused(t, err, "printable")
}

func TestSizeAndDepthAreBounded(t *testing.T) {
	token := mint(Grant{})
	for range maxLinks - 1 {
		token = must(Narrow(token, Narrowing{Delegable: true}))
	}
	must(verify(token))
	_, err := Narrow(token, Narrowing{})
	refused(t, err, "8 links")
	_, err = verify(forge(token, Grant{}, time.Hour))
	refused(t, err, "8 links")

	var big Grant
	for i := range maxEntries {
		big.Hosts = append(big.Hosts, fmt.Sprintf("%050d.test", i))
	}
	_, err = Mint(testKey, claimsFor(big))
	refused(t, err, "32768")
	_, err = verify(strings.Repeat("a", maxTokenBytes+1))
	refused(t, err, "32768")
}

func TestSeenTokenStillNeedsItsKeyAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		key, known := testPublic, true
		v := NewVerifier("issuer", "audience", func(string) (ed25519.PublicKey, bool) { return key, known })
		root := mint(typical)
		short, long := must(Narrow(root, Narrowing{TTL: time.Minute})), must(Narrow(root, Narrowing{TTL: 2 * time.Hour}))
		expect := func(token string, want error) {
			t.Helper()
			if _, err := v.Verify(token); !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
		expect(short, nil)
		known = false
		expect(short, ErrInvalid)
		key, known = otherKey.Public().(ed25519.PublicKey), true
		expect(short, ErrInvalid)
		key = testPublic
		time.Sleep(time.Minute)
		expect(short, ErrExpired)
		expect(long, nil)
		time.Sleep(59 * time.Minute)
		expect(long, ErrExpired)
		if _, err := Narrow(root, Narrowing{}); !errors.Is(err, ErrExpired) {
			t.Errorf("narrowing an expired token gave %v", err)
		}
	})
}

func TestCacheIsBounded(t *testing.T) {
	v := newVerifier()
	for i := range 200 {
		v.remember([32]byte{byte(i / 2)}, verified{bytes: cacheBytes / 8})
	}
	if len(v.seen) != 8 || v.bytes != cacheBytes {
		t.Errorf("%d entries of %d bytes", len(v.seen), v.bytes)
	}
}

// These roots come from the JWT library alone, as another implementation's would.
func TestRootRules(t *testing.T) {
	type object = map[string]any
	build := func(method jwt.SigningMethod, key any, header, changes object) string {
		claims := jwt.MapClaims{
			"iss": "issuer",
			"sub": "ann",
			"aud": "audience",
			"iat": 1,
			"exp": maxSeconds,
			"jti": "x",
			"cap": object{},
		}
		for name, value := range changes {
			claims[name] = value
			if value == nil {
				delete(claims, name)
			}
		}
		token := jwt.NewWithClaims(method, claims)
		token.Header["typ"], token.Header["kid"] = rootType, testKeyID
		for name, value := range header {
			token.Header[name] = value
		}
		return must(token.SignedString(key))
	}
	eddsa := jwt.SigningMethodEdDSA
	good := build(eddsa, testKey, nil, nil)
	must(verify(good))
	bad := []string{
		"",
		good + "~",
		good + "\n",
		good + "~" + b64.EncodeToString(otherKey.Seed()),
		good + "~" + good,
		build(eddsa, otherKey, nil, nil),
		build(
			jwt.SigningMethodNone,
			jwt.UnsafeAllowNoneSignatureType,
			nil,
			nil,
		),
		build(jwt.SigningMethodHS256, []byte(testPublic), nil, nil),
	}
	for _, header := range []object{{"typ": "JWT"}, {"typ": linkType}, {"typ": object{}}, {"kid": "other"}, {"kid": nil}, {"jwk": object{}}} {
		bad = append(bad, build(eddsa, testKey, header, nil))
	}
	for _, changes := range []object{
		{"iss": nil}, {"sub": nil}, {"aud": nil}, {"iat": nil}, {"exp": nil}, {"jti": nil}, {"cap": nil}, {"iss": "other"}, {"aud": "other"},
		{"exp": 1e300}, {"nxt": "short"}, {"nxt": b64.EncodeToString(testPublic)}, {"SUB": "bob"}, {"admin": true}, {"cap": object{"gpus": 1}},
	} {
		bad = append(bad, build(eddsa, testKey, nil, changes))
	}
	for i, token := range bad {
		if _, err := verify(token); !errors.Is(err, ErrInvalid) || strings.Contains(err.Error(), "eyJ") {
			t.Errorf("case %d gave %v", i, err)
		}
	}
	if IsCapability(build(eddsa, testKey, object{"typ": "JWT"}, nil)) || IsCapability("") {
		t.Error("another kind of token was taken for ours")
	}
	if _, err := NewVerifier("issuer", "audience", nil).Verify(good); !errors.Is(err, ErrInvalid) {
		t.Errorf("a verifier without keys gave %v", err)
	}
}

func FuzzToken(f *testing.F) {
	root := mint(typical)
	f.Add(root, []byte(`{"tools":["*"],"mounts":{"App":"RW"},"askable":["mount:a:b:rw"]}`))
	f.Add(threeLinks(), []byte(`{"hosts":["HTTPS://Bücher.test:8443/"],"limits":{"cpus":0.5}}`))
	f.Fuzz(func(t *testing.T, token string, grant []byte) {
		inspected, inspectErr := Inspect(token)
		a, err := verify(token)
		if err == nil && (inspectErr != nil || !reflect.DeepEqual(a, inspected) || !IsCapability(token) || a.Subject != "ann") {
			t.Fatalf("Verify gave %+v, Inspect %+v, %v", a, inspected, inspectErr)
		}
		if err != nil && !errors.Is(err, ErrInvalid) && !errors.Is(err, ErrExpired) {
			t.Fatalf("unclassified error %v", err)
		}
		// Mutation can't pass a signature, so the grant is fuzzed on its own and then signed.
		if g, err := ParseGrant(grant); err == nil {
			if again, err := g.canonical(); err != nil || !reflect.DeepEqual(g, again) {
				t.Fatalf("%+v became %+v, %v", g, again, err)
			}
			if child, err := Inspect(forge(root, g, time.Hour)); err == nil {
				if err := must(typical.canonical()).covers(child.Grant); err != nil {
					t.Fatal(err)
				}
			}
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	token, v := threeLinks(), newVerifier()
	signature := ed25519.Sign(testKey, []byte(token))
	b.Run("seen", func(b *testing.B) {
		for b.Loop() {
			must(v.Verify(token))
		}
	})
	b.Run("new-three-links", func(b *testing.B) {
		for b.Loop() {
			must(verify(token))
		}
	})
	b.Run("bare-ed25519", func(b *testing.B) {
		for b.Loop() {
			ed25519.Verify(testPublic, []byte(token), signature)
		}
	})
}
