package oidc

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/internal/config"
)

var signingKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))

const discovery = `{"issuer":"URL","jwks_uri":"URL/keys"}`

func settings(issuer string) config.OIDC {
	c := config.Default().OIDC
	c.Issuer, c.Audience, c.Holder = issuer, "glovebox", "claims.azp"
	c.Grant = `{"tools": claims.tools, "when": "true"}`
	c.BudgetPeriod *= 10_000 // so that no test runs across the end of one
	return c
}

// newProvider serves a discovery document, in which URL stands for its own, and signingKey at /keys.
func newProvider(t *testing.T, document string) *Provider {
	t.Helper()
	routes := http.NewServeMux()
	routes.HandleFunc("/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, strings.ReplaceAll(document, "URL", "http://"+r.Host))
	})
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		public := base64.RawURLEncoding.EncodeToString(signingKey.Public().(ed25519.PublicKey))
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","alg":"EdDSA","kid":"k","x":%q}]}`, public)
	})
	routes.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	p, err := New(settings(server.URL))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// sign makes a good token, but for the changes. A nil change removes the claim.
func sign(p *Provider, method jwt.SigningMethod, key any, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{
		"iss":   p.config.Issuer,
		"aud":   "glovebox",
		"sub":   "ann",
		"azp":   "notebook",
		"tools": []string{"run_code"},
		"exp":   time.Now().Unix() + 3600,
	}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(method, claims)
	token.Header["kid"] = "k"
	text, err := token.SignedString(key)
	if err != nil {
		panic(err)
	}
	return text
}

func issue(p *Provider, changes jwt.MapClaims) string {
	return sign(p, jwt.SigningMethodEdDSA, signingKey, changes)
}

func TestSettings(t *testing.T) {
	for i, c := range []struct {
		change func(*config.OIDC)
		want   string
	}{
		{func(*config.OIDC) {}, "<nil>"},
		{func(c *config.OIDC) { c.Issuer = "http://localhost:1" }, "<nil>"},
		{func(c *config.OIDC) { c.Issuer = "http://[::1]:1" }, "<nil>"},
		{func(c *config.OIDC) { c.Issuer = "http://id.example.test" }, "must be https"},
		{func(c *config.OIDC) { c.JWKS = "http://localhost.example.test/keys" }, "must be https"},
		{func(c *config.OIDC) { c.Subject = "claims." }, "oidc.subject"},
		{func(c *config.OIDC) { c.Holder = "(" }, "oidc.holder"},
		{func(c *config.OIDC) { c.Grant = "unknown" }, "oidc.grant"},
	} {
		changed := settings("https://id.example.test") // New fetches nothing
		c.change(&changed)
		p, err := New(changed)
		p.Close()
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("case %d: got %v, want %s", i, err, c.want)
		}
	}
	if p, err := New(config.OIDC{}); p != nil || err != nil {
		t.Errorf("with no issuer: %v, %v", p, err)
	}
}

func TestClaimsBecomeAnAuthority(t *testing.T) {
	p := newProvider(t, discovery)
	verify := func(changes jwt.MapClaims) *capabilities.Authority {
		t.Helper()
		a, err := p.Verify(t.Context(), issue(p, changes))
		if err != nil {
			t.Fatal(err)
		}
		return a
	}
	a := verify(nil)
	if a.Subject != "ann" || !slices.Equal(a.Holders, []string{"notebook"}) || !slices.Equal(a.Conditions, []string{"true"}) ||
		!a.Grant.AllowsTool("run_code") || a.Grant.AllowsTool("run_command") {
		t.Errorf("got %+v", a)
	}
	for _, c := range []struct {
		changes               jwt.MapClaims
		sameOwner, sameBudget bool
	}{
		{jwt.MapClaims{"jti": "refreshed"}, true, true},
		{jwt.MapClaims{"azp": "another"}, false, true},
		{jwt.MapClaims{"sub": "bob"}, false, false},
	} {
		b := verify(c.changes)
		if (a.Owner == b.Owner) != c.sameOwner || (a.Links[0].ID == b.Links[0].ID) != c.sameBudget ||
			a.Links[1].ID == b.Links[1].ID {
			t.Errorf("%v: got %+v beside %+v", c.changes, b, a)
		}
	}
}

func TestBadTokens(t *testing.T) {
	p, now := newProvider(t, discovery), time.Now().Unix()
	const foreign = "not the identity provider's"
	expired := capabilities.ErrExpired.Error()
	for name, c := range map[string][2]string{
		"not a token":       {"a.b.c", foreign},
		"too long":          {strings.Repeat("a", longestToken+1), "longer than"},
		"unsigned":          {sign(p, jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType, nil), foreign},
		"public key as MAC": {sign(p, jwt.SigningMethodHS256, []byte(signingKey.Public().(ed25519.PublicKey)), nil), foreign},
		"another key":       {sign(p, jwt.SigningMethodEdDSA, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), nil), foreign},
		"another issuer":    {issue(p, jwt.MapClaims{"iss": "other"}), foreign},
		"another audience":  {issue(p, jwt.MapClaims{"aud": "other"}), foreign},
		"no audience":       {issue(p, jwt.MapClaims{"aud": nil}), foreign},
		"no expiry":         {issue(p, jwt.MapClaims{"exp": nil}), foreign},
		"not yet valid":     {issue(p, jwt.MapClaims{"nbf": now + 3000}), foreign},
		"not yet issued":    {issue(p, jwt.MapClaims{"iat": now + 3000}), foreign},
		"long expired":      {issue(p, jwt.MapClaims{"exp": now - 3000}), expired},
		"just expired":      {issue(p, jwt.MapClaims{"exp": now - 1}), expired},
		"empty subject":     {issue(p, jwt.MapClaims{"sub": ""}), "oidc.subject"},
		"long subject":      {issue(p, jwt.MapClaims{"sub": strings.Repeat("a", 257)}), "oidc.subject"},
		"control in holder": {issue(p, jwt.MapClaims{"azp": "a\nb"}), "oidc.holder"},
		"holder no string":  {issue(p, jwt.MapClaims{"azp": 1}), "oidc.holder"},
		"missing claim":     {issue(p, jwt.MapClaims{"tools": nil}), "don't fit"},
		"malformed grant":   {issue(p, jwt.MapClaims{"tools": 1}), "oidc.grant"},
	} {
		a, err := p.Verify(t.Context(), c[0])
		if a != nil || !strings.Contains(fmt.Sprint(err), c[1]) || strings.Contains(fmt.Sprint(err), c[0]) {
			t.Errorf("%s: got %v, want %q", name, err, c[1])
		}
	}
}

func TestKeysThatCannotBeFetchedAreAnOutage(t *testing.T) {
	for document, cause := range map[string]string{
		`<html>`: "discovery document",
		`{"issuer":"URL/other","jwks_uri":"URL/keys"}`: "another issuer",
		`{"issuer":"URL"}`:                         "must be https",
		`{"issuer":"URL","jwks_uri":"URL/absent"}`: "404",
		`{"issuer":"URL","jwks_uri":"URL/loop"}`:   "too many redirects",
	} {
		p := newProvider(t, document)
		_, err := p.Verify(t.Context(), issue(p, nil))
		outage, is := errors.AsType[*Outage](err)
		if !is || !strings.Contains(fmt.Sprint(outage.Cause), cause) || strings.Contains(err.Error(), p.config.Issuer) {
			t.Errorf("%s: got %v, caused by %#v", document, err, outage)
		}
	}
}
