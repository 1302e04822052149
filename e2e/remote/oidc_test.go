package remote

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

type providerKey struct {
	id      string
	private ed25519.PrivateKey
}

func newProviderKey(id string) *providerKey {
	_, private, _ := ed25519.GenerateKey(nil)
	return &providerKey{id, private}
}

func TestIdentityProvider(t *testing.T) {
	t.Parallel()
	var published atomic.Pointer[providerKey]
	var fetches atomic.Int64
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := published.Load(); r.URL.Path != "/keys" {
			fmt.Fprintf(w, `{"issuer":"http://%[1]s","jwks_uri":"http://%[1]s/keys"}`, r.Host)
		} else if fetches.Add(1); key == nil {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			fmt.Fprintf(
				w,
				`{"keys":[{"kty":"OKP","crv":"Ed25519","alg":"EdDSA","use":"sig","kid":%q,"x":%q}]}`,
				key.id,
				base64.RawURLEncoding.EncodeToString(key.private[32:]),
			)
		}
	}))
	defer provider.Close()
	h, site := serve(t, testkit.Raced, `
oidc:
  issuer: `+provider.URL+`
  audience: glovebox-prod
  holder: claims.azp
  grant: '{"tools": "analysts" in claims.groups ? ["run_command"] : [], "budget": {"calls": 3}}'
  budget_period: 87600h`)
	key, url := newProviderKey("first"), site.URL+"/mcp"
	signed := func(method jwt.SigningMethod, id string, secret any, changes jwt.MapClaims) string {
		claims := jwt.MapClaims{
			"iss":    provider.URL,
			"aud":    "glovebox-prod",
			"sub":    "ann",
			"azp":    "notebook",
			"groups": []string{"analysts"},
			"iat":    time.Now().Unix(),
			"exp":    time.Now().Add(time.Hour).Unix(),
			"jti":    rand.Text(),
		}
		maps.Copy(claims, changes)
		maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
		token := jwt.NewWithClaims(method, claims)
		token.Header["kid"] = id
		text, err := token.SignedString(secret)
		testkit.Check(t, err)
		return text
	}
	issue := func(changes jwt.MapClaims) string {
		return signed(jwt.SigningMethodEdDSA, key.id, key.private, changes)
	}

	if a := send(t, "POST", url, issue(nil), ping).is(503, "Retry-After"); strings.Contains(a.text, provider.URL) {
		t.Errorf("an outage told the caller too much: %s", a.text)
	}
	published.Store(key)
	testkit.Eventually(t, longestWait, "the provider is tried again", func() bool {
		time.Sleep(200 * time.Millisecond)
		return send(t, "POST", url, issue(nil), ping).StatusCode == 200
	})
	send(
		t,
		"GET",
		site.URL+"/.well-known/oauth-protected-resource/mcp",
		"",
		"",
	).is(200, `"authorization_servers":["`+provider.URL)

	// Each call has a refreshed token, and finds the same sandbox and the same budget.
	for _, want := range []string{`"stdout":"1\n"`, `"stdout":"2\n"`, `"stdout":"3\n"`, `"status":"denied"`} {
		send(t, "POST", url, issue(nil), shellCall(1, "echo >>calls; wc -l <calls", "")).is(200, want)
	}
	send(t, "POST", url, issue(jwt.MapClaims{"azp": "another"}), shellCall(1, "true", "")).is(200, `"status":"denied"`)
	send(t, "POST", url, issue(jwt.MapClaims{"sub": "bob"}), shellCall(1, "ls calls", "")).is(200, "No such file")
	send(t, "POST", url, issue(jwt.MapClaims{"groups": []string{"guests"}}), ping).is(403, "insufficient_scope")
	send(t, "POST", url, issue(jwt.MapClaims{"nbf": time.Now().Unix() + 10}), ping).is(200)
	send(t, "POST", url, h.Mint("local"), ping).is(200)

	soon := time.Now().Add(time.Hour).Unix()
	for _, changes := range []jwt.MapClaims{{"aud": "other"}, {"aud": nil}, {"iss": provider.URL + "/other"}, {"exp": time.Now().Unix() - 1}, {"exp": nil},
		{"nbf": soon}, {"iat": soon}, {"sub": ""}, {"sub": "ann\nbob"}, {"groups": nil}} {
		send(t, "POST", url, issue(changes), ping).is(401, "invalid_token")
	}
	for _, forged := range []string{
		signed(jwt.SigningMethodNone, key.id, jwt.UnsafeAllowNoneSignatureType, nil),
		signed(jwt.SigningMethodHS256, key.id, []byte(key.private[32:]), nil),
		signed(jwt.SigningMethodEdDSA, key.id, newProviderKey("").private, nil),
	} {
		send(t, "POST", url, forged, ping).is(401, "invalid_token")
	}

	old := issue(nil)
	key = newProviderKey("second")
	published.Store(key)
	send(t, "POST", url, issue(nil), ping).is(200)
	send(t, "POST", url, old, ping).is(401)
	before := fetches.Load()
	for range 40 {
		send(t, "POST", url, signed(jwt.SigningMethodEdDSA, rand.Text(), key.private, nil), ping).is(401)
	}
	if more := fetches.Load() - before; more > 10 {
		t.Errorf("unknown key ids reached the provider %d times", more)
	}
	current := issue(nil)
	h.Must("token", "revoke", "--subject", "ann")
	testkit.Eventually(
		t,
		longestWait,
		"the server has noticed",
		func() bool { return send(t, "POST", url, current, ping).StatusCode != 200 },
	)
	send(t, "POST", url, current, ping).is(401, "revoked")
	if caller := h.Records("outcome")[0].Caller; caller.Issuer != provider.URL || caller.Subject != "ann" {
		t.Errorf("the record's caller: %+v", caller)
	}
}
