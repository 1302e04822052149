package capabilities

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

// Claims describe a new token. What Grant leaves out is not granted.
type Claims struct {
	Issuer, Subject, Audience string
	TTL                       time.Duration
	Grant                     Grant
	Delegable                 bool // lets its holder call Narrow
}

// A Narrowing describes a link to add. Nil and zero fields of Grant are inherited, and an empty
// list or map that is not nil grants none.
type Narrowing struct {
	Holder    string
	TTL       time.Duration // zero, or more than the parent has left, ends with the parent
	Grant     Grant
	Delegable bool
}

// KeyID returns a key's JWK thumbprint (RFC 7638), by which tokens name it.
func KeyID(key ed25519.PublicKey) string {
	sum := sha256.Sum256([]byte(`{"crv":"Ed25519","kty":"OKP","x":"` + b64.EncodeToString(key) + `"}`))
	return b64.EncodeToString(sum[:])
}

// Mint signs a new token.
func Mint(key ed25519.PrivateKey, c Claims) (string, error) {
	if len(key) != ed25519.PrivateKeySize {
		return "", errors.New("the signing key is not an Ed25519 private key")
	}
	if c.TTL == 0 {
		return "", errors.New("a token must expire; give it a TTL")
	}
	now := time.Now()
	shared, tail := newCommon(now.Add(c.TTL), c.Grant, c.Delegable)
	claims := rootClaims{c.Issuer, c.Subject, []string{c.Audience}, toSeconds(now), shared}
	if err := claims.check(); err != nil {
		return "", err
	}
	root, err := sign(key, rootType, claims)
	if err != nil {
		return "", err
	}
	return bounded(root + tail)
}

// Narrow returns a token that grants no more than a delegable one does, and can't be turned back
// into it. It needs no server and no key. Asking for something that the token lacks is an error.
func Narrow(token string, n Narrowing) (string, error) {
	parent, err := parseChain(token, nil)
	if err != nil {
		return "", err
	}
	now := time.Now()
	if err := parent.checkExpiry(now); err != nil {
		return "", err
	}
	if !parent.Delegable {
		return "", errors.New("the token is not delegable; ask its issuer for one made with --delegable")
	}
	if len(parent.Links) == maxLinks {
		return "", fmt.Errorf("the token has %d links, the most allowed; narrow one higher up", maxLinks)
	}
	expires := parent.Expires
	if n.TTL != 0 && n.TTL < expires.Sub(now) {
		expires = now.Add(n.TTL)
	}
	shared, tail := newCommon(expires, n.Grant, n.Delegable)
	claims := linkClaims{parent.Links[len(parent.Links)-1].ID, n.Holder, shared}
	if err := claims.check(); err != nil {
		return "", err
	}
	if err := parent.Grant.covers(*claims.Grant); err != nil {
		return "", err
	}
	link, err := sign(parent.next, linkType, claims)
	if err != nil {
		return "", err
	}
	return bounded(token[:strings.LastIndex(token, separator)+1] + link + tail)
}

// newCommon also returns what follows the link in the token: its next key, if it has one.
func newCommon(expires time.Time, g Grant, delegable bool) (c common, tail string) {
	c = common{Expires: toSeconds(expires), Nonce: rand.Text(), Grant: &g}
	if delegable {
		public, private, _ := ed25519.GenerateKey(nil) // the system's source never returns an error
		c.Next, tail = b64.EncodeToString(public), separator+b64.EncodeToString(private.Seed())
	}
	return c, tail
}

func sign(key ed25519.PrivateKey, typ string, claims any) (string, error) {
	data, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	t := jwt.NewWithClaims(jwt.SigningMethodEdDSA, &payload{data: data})
	t.Header["typ"] = typ
	if typ == rootType {
		t.Header["kid"] = KeyID(key.Public().(ed25519.PublicKey))
	}
	return t.SignedString(key)
}

func bounded(token string) (string, error) {
	if len(token) > maxTokenBytes {
		return "", fmt.Errorf(
			"the token would be %d bytes, over the limit of %d; use patterns in place of long lists",
			len(token),
			maxTokenBytes,
		)
	}
	return token, nil
}
