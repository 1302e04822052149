package capabilities

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

// Every refusal of a token wraps one of these.
var (
	ErrInvalid = errors.New("invalid token")
	ErrExpired = errors.New("the token expired")
)

var (
	errUnknownKey = errors.New("its signing key is unknown or was rotated out; get a new token")
	parser        = jwt.NewParser(jwt.WithStrictDecoding())
)

type keyFunc func(kid string) (ed25519.PublicKey, bool)

// A chain is a token that holds together. Its issuer, audience and expiry are yet to be judged.
type chain struct {
	*Authority
	audience []string
	signer   ed25519.PublicKey  // of the root
	next     ed25519.PrivateKey // nil unless delegable
}

// Inspect reads a token without checking its root's signature or its expiry. The result shows what
// the token claims, and must not be used to allow anything.
func Inspect(token string) (*Authority, error) {
	c, err := parseChain(token, nil)
	if err != nil {
		return nil, err
	}
	return c.Authority, nil
}

// IsCapability reports whether the token's header says that it is one of ours, valid or not.
func IsCapability(token string) bool {
	text, _, _ := strings.Cut(token, ".")
	if len(text) > maxTokenBytes {
		return false
	}
	var header struct{ Typ string }
	data, err := b64.DecodeString(text)
	return err == nil && json.Unmarshal(data, &header) == nil && header.Typ == rootType
}

// parseChain checks each signature in the token, but the root's only when keys is not nil.
func parseChain(token string, keys keyFunc) (*chain, error) {
	c := new(chain)
	if err := c.read(token, keys); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	c.Owner = OwnerOf(c.Issuer, c.Subject, c.Holders, c.Grant, c.Conditions)
	return c, nil
}

func (c *chain) read(token string, keys keyFunc) error {
	switch {
	case token == "":
		return errors.New("it is empty")
	case len(token) > maxTokenBytes:
		return fmt.Errorf("it is longer than %d bytes", maxTokenBytes)
	case strings.ContainsAny(token, " \t\r\n"): // base64 would skip line breaks, giving one token many spellings
		return errors.New("it holds a space or a line break; copy it as one line")
	}
	links, seed, hasSeed := strings.Split(token, separator), "", false
	if last := len(links) - 1; last > 0 && !strings.Contains(links[last], ".") {
		links, seed, hasSeed = links[:last], links[last], true
	}
	if len(links) > maxLinks {
		return fmt.Errorf("it has more than %d links", maxLinks)
	}
	next, err := c.readRoot(links[0], keys)
	if err != nil {
		return err
	}
	for i, link := range links[1:] {
		if next, err = c.readLink(link, next); err != nil {
			return fmt.Errorf("link %d: %w", i+2, err)
		}
	}
	if next == nil && !hasSeed {
		return nil
	}
	if raw, err := b64.DecodeString(seed); err == nil && len(raw) == ed25519.SeedSize {
		if c.next = ed25519.NewKeyFromSeed(raw); next.Equal(c.next.Public()) {
			return nil
		}
	}
	return errors.New("it was cut short or ends in the wrong key; copy the whole token")
}

func (c *chain) readRoot(text string, keys keyFunc) (next ed25519.PublicKey, err error) {
	s, err := unwrap(text, rootType)
	if err != nil {
		return nil, err
	}
	if keys != nil {
		var known bool
		if c.signer, known = keys(s.kid); !known {
			return nil, errUnknownKey
		}
		if err := s.verify(c.signer); err != nil {
			return nil, err
		}
	}
	var claims rootClaims
	if err := s.decode(&claims); err != nil {
		return nil, err
	}
	c.audience = claims.Audience
	c.Authority = &Authority{KeyID: s.kid, Issuer: claims.Issuer, Subject: claims.Subject, IssuedAt: fromSeconds(claims.IssuedAt)}
	c.extend(s.id(), &claims.common)
	return claims.nextKey(), nil
}

func (c *chain) readLink(text string, key ed25519.PublicKey) (next ed25519.PublicKey, err error) {
	if key == nil {
		return nil, errors.New("its parent is not delegable")
	}
	s, err := unwrap(text, linkType)
	if err != nil {
		return nil, err
	}
	if err := s.verify(key); err != nil {
		return nil, err
	}
	var claims linkClaims
	if err := s.decode(&claims); err != nil {
		return nil, err
	}
	if claims.Parent != c.Links[len(c.Links)-1].ID {
		return nil, errors.New("it was made for another parent")
	}
	c.Holders = append(c.Holders, claims.Holder)
	c.extend(s.id(), &claims.common)
	return claims.nextKey(), nil
}

// signed is one JWT of a token.
type signed struct {
	content, kid      string
	claims, signature []byte
}

// unwrap drops the library's errors, which can quote their input.
func unwrap(text, typ string) (signed, error) {
	var p payload
	t, _, err := parser.ParseUnverified(text, &p)
	if err != nil {
		return signed{}, errors.New("it is not a well-formed JWT")
	}
	kid, _ := t.Header["kid"].(string)
	fields := 2
	if typ == rootType {
		fields = 3
	}
	if t.Method != jwt.SigningMethodEdDSA || t.Header["typ"] != typ || len(t.Header) != fields ||
		(kid != "") != (typ == rootType) {
		return signed{}, fmt.Errorf("its header is not that of an EdDSA %s", typ)
	}
	return signed{text[:strings.LastIndexByte(text, '.')], kid, p.data, t.Signature}, nil
}

func (s signed) verify(key ed25519.PublicKey) error {
	if jwt.SigningMethodEdDSA.Verify(s.content, s.signature, key) != nil {
		return errors.New("its signature does not match")
	}
	return nil
}

func (s signed) decode(claims interface{ check() error }) error {
	if err := decodeStrictly(s.claims, claims); err != nil {
		return err
	}
	return claims.check()
}

func (s signed) id() string {
	sum := sha256.Sum256([]byte(s.content))
	return hex.EncodeToString(sum[:])
}
