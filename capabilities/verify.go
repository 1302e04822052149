package capabilities

import (
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"
)

// cacheBytes bounds the total length of the tokens whose results are kept.
const cacheBytes = 16 << 20

// A Verifier checks tokens from one issuer for one audience. It is safe for concurrent use.
type Verifier struct {
	issuer, audience string
	key              keyFunc

	mu    sync.RWMutex
	seen  map[[sha256.Size]byte]verified // by hash, so that no token or key is kept
	bytes int
}

type verified struct {
	authority *Authority
	signer    ed25519.PublicKey
	bytes     int
}

// NewVerifier returns a Verifier that trusts the public keys which key returns. As key is called
// for every token, seen before or not, it should be quick.
func NewVerifier(issuer, audience string, key func(kid string) (ed25519.PublicKey, bool)) *Verifier {
	if key == nil {
		key = func(string) (ed25519.PublicKey, bool) { return nil, false }
	}
	return &Verifier{issuer: issuer, audience: audience, key: key, seen: map[[sha256.Size]byte]verified{}}
}

// Verify returns what the token allows, or an error that wraps ErrInvalid or ErrExpired. Calls with
// the same token share their result, which must not be changed.
func (v *Verifier) Verify(token string) (*Authority, error) {
	hash := sha256.Sum256([]byte(token))
	v.mu.RLock()
	entry, ok := v.seen[hash]
	v.mu.RUnlock()
	if ok {
		if key, known := v.key(entry.authority.KeyID); !known || !key.Equal(entry.signer) {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, errUnknownKey)
		}
	} else {
		c, err := parseChain(token, v.key)
		if err != nil {
			return nil, err
		}
		if c.Issuer != v.issuer || !slices.Contains(c.audience, v.audience) {
			return nil, fmt.Errorf(
				"%w: this server takes tokens with issuer %q and audience %q",
				ErrInvalid,
				v.issuer,
				v.audience,
			)
		}
		entry = verified{c.Authority, c.signer, len(token)}
		v.remember(hash, entry)
	}
	if err := entry.authority.checkExpiry(time.Now()); err != nil {
		return nil, err
	}
	return entry.authority, nil
}

// Trusts reports whether the key behind an authority that Verify gave is still accepted.
func (v *Verifier) Trusts(a *Authority) bool {
	_, known := v.key(a.KeyID)
	return known
}

// remember makes room in the map's own random order, so that a hit needs no bookkeeping.
func (v *Verifier) remember(hash [sha256.Size]byte, entry verified) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, ok := v.seen[hash]; ok {
		return
	}
	v.bytes += entry.bytes
	for other, old := range v.seen {
		if v.bytes <= cacheBytes {
			break
		}
		delete(v.seen, other)
		v.bytes -= old.bytes
	}
	v.seen[hash] = entry
}
