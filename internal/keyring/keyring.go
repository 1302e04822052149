// Package keyring keeps the Ed25519 keys that sign tokens and audit records.
//
// A ring is one file, HOME/keys/PURPOSE.json, with one private key and the public halves of retired
// ones. It is only ever replaced whole, under a lock, so any number of processes agree on the first
// key and lose none in a rotation. Readers take no lock, and work in a read-only folder. A file that
// can't be read trusts no key and is never overwritten. No error quotes the file.
package keyring

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

// maxAge is how long Public may overlook that a key was withdrawn.
const maxAge = 250 * time.Millisecond

// A Ring is the keys of one purpose. It is safe for concurrent use.
type Ring struct {
	path string

	mu      sync.Mutex
	checked time.Time
	data    []byte
	private ed25519.PrivateKey // nil while there is no usable file
	public  map[string]publicKey
}

// Open returns the ring for "token" or "audit". It creates and reads nothing.
func Open(home, purpose string) (*Ring, error) {
	if purpose != "token" && purpose != "audit" {
		return nil, fmt.Errorf("unknown key purpose %q; use token or audit", purpose)
	}
	return &Ring{path: filepath.Join(home, "keys", purpose+".json")}, nil
}

// Exists reports whether the ring's file is there.
func (r *Ring) Exists() bool {
	_, err := os.Stat(r.path)
	return err == nil
}

// Signer returns the current private key, generating it on first use.
func (r *Ring) Signer() (ed25519.PrivateKey, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.load()
	if err == nil && r.private == nil {
		err = r.update(func() *file {
			if r.private != nil {
				return nil // another process was first
			}
			return newFile(nil)
		})
	}
	if err != nil {
		return nil, err
	}
	return r.private, nil
}

// Rotate replaces the private key and returns the new one's id. The old public key verifies for
// overlap, or for ever if that is negative. Overlaps that are still running end no later than this
// one, so that zero shuts out a leaked key even after an earlier, more lenient rotation.
func (r *Ring) Rotate(overlap time.Duration) (kid string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	err = r.update(func() *file {
		now := time.Now().UTC()
		end := now.Add(overlap)
		var retired []publicKey
		for _, k := range r.public {
			if overlap >= 0 && (k.Key.Equal(r.private.Public()) || k.Until.After(end)) {
				k.Until = end
			}
			if k.validAt(now) {
				retired = append(retired, k)
			}
		}
		return newFile(retired)
	})
	if err != nil {
		return "", err
	}
	return capabilities.KeyID(r.private.Public().(ed25519.PublicKey)), nil
}

// Public returns the key of that id if it verifies now. A key that another process added shows at
// once, and one that it withdrew is gone within 250 ms.
func (r *Ring) Public(kid string) (ed25519.PublicKey, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if _, known := r.public[kid]; (!known || now.Sub(r.checked) >= maxAge) && r.load() != nil {
		return nil, false
	}
	if k, ok := r.public[kid]; ok && k.validAt(now) {
		return k.Key, true
	}
	return nil, false
}

// Keys returns the public keys that verify now, by id.
func (r *Ring) Keys() (map[string]ed25519.PublicKey, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.load(); err != nil {
		return nil, err
	}
	keys, now := map[string]ed25519.PublicKey{}, time.Now()
	for kid, k := range r.public {
		if k.validAt(now) {
			keys[kid] = k.Key
		}
	}
	return keys, nil
}

// load compares content, since two quick rotations can leave the same size, time and inode.
func (r *Ring) load() error {
	r.checked = time.Now()
	data, err := os.ReadFile(r.path)
	if err == nil && r.private != nil && bytes.Equal(data, r.data) {
		return nil
	}
	r.data, r.private, r.public = nil, nil, nil
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reading keys: %w", err)
	}
	f, err := parseFile(data)
	if err != nil {
		return fmt.Errorf("%s %w", r.path, err)
	}
	r.data, r.private, r.public = data, ed25519.NewKeyFromSeed(f.Seed), map[string]publicKey{}
	for _, k := range append(f.Retired, publicKey{Key: r.private.Public().(ed25519.PublicKey)}) {
		r.public[capabilities.KeyID(k.Key)] = k
	}
	return nil
}
