package capabilities

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"math"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const (
	rootType      = "glovebox-cap+jwt"
	linkType      = "glovebox-link+jwt"
	separator     = "~"
	maxLinks      = 8
	maxTokenBytes = 32 << 10
	maxSeconds    = 253402300799 // the end of the year 9999
)

var b64 = base64.RawURLEncoding.Strict()

// common holds the claims that every link has.
type common struct {
	Expires float64 `json:"exp"`
	Nonce   string  `json:"jti"` // keeps two links that grant the same from sharing an ID
	Grant   *Grant  `json:"cap"`
	Next    string  `json:"nxt,omitempty"`
}

type rootClaims struct {
	Issuer   string           `json:"iss"`
	Subject  string           `json:"sub"`
	Audience jwt.ClaimStrings `json:"aud"`
	IssuedAt float64          `json:"iat"`
	common
}

type linkClaims struct {
	Parent string `json:"prv"`
	Holder string `json:"hld,omitempty"`
	common
}

// check validates the claims and makes their grant canonical.
func (c *common) check() error {
	if c.Expires <= 0 || c.Expires > maxSeconds || c.Nonce == "" || c.Grant == nil {
		return errors.New("exp, jti and cap are required")
	}
	if c.Next != "" && c.nextKey() == nil {
		return errors.New("nxt is not an Ed25519 public key")
	}
	g, err := c.Grant.canonical()
	c.Grant = &g
	return err
}

func (c *rootClaims) check() error {
	if len(c.Audience) == 0 || c.IssuedAt <= 0 || c.IssuedAt > maxSeconds {
		return errors.New("aud and iat are required")
	}
	return errors.Join(
		checkName("issuer", c.Issuer),
		checkName("subject", c.Subject),
		checkName("audience", c.Audience[0]),
		c.common.check(),
	)
}

func (c *linkClaims) check() error {
	if c.Holder == "" {
		return c.common.check()
	}
	return errors.Join(checkName("holder", c.Holder), c.common.check())
}

func (c *common) nextKey() ed25519.PublicKey {
	key, err := b64.DecodeString(c.Next)
	if err != nil || len(key) != ed25519.PublicKeySize {
		return nil
	}
	return key
}

// A payload passes claims through the JWT library as bytes, so that they are decoded by our
// stricter rules and only once their signature holds.
type payload struct {
	jwt.RegisteredClaims
	data []byte
}

func (p *payload) MarshalJSON() ([]byte, error) { return p.data, nil }

func (p *payload) UnmarshalJSON(data []byte) error {
	p.data = bytes.Clone(data)
	return nil
}

// Times keep microseconds so that a token minted just after its subject was revoked is good.
func toSeconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

func fromSeconds(s float64) time.Time { return time.UnixMicro(int64(math.Round(s * 1e6))).UTC() }
