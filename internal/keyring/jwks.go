package keyring

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

type keySet struct {
	Keys []jwk `json:"keys"`
}

type jwk struct {
	Type      string `json:"kty"`
	Curve     string `json:"crv"`
	Algorithm string `json:"alg"`
	Use       string `json:"use"`
	ID        string `json:"kid"`
	Public    string `json:"x"`
	Private   string `json:"d,omitempty"`
}

// JWKS writes public keys as a JSON Web Key Set.
func JWKS(keys map[string]ed25519.PublicKey) []byte {
	set := keySet{Keys: []jwk{}}
	for _, kid := range slices.Sorted(maps.Keys(keys)) {
		x := base64.RawURLEncoding.EncodeToString(keys[kid])
		set.Keys = append(set.Keys, jwk{Type: "OKP", Curve: "Ed25519", Algorithm: "EdDSA", Use: "sig", ID: kid, Public: x})
	}
	data, _ := json.MarshalIndent(set, "", "  ") // strings always encode
	return append(data, '\n')
}

// ParseJWKS reads a set of Ed25519 public keys. Any other entry is an error.
func ParseJWKS(data []byte) (map[string]ed25519.PublicKey, error) {
	var set keySet
	if json.Unmarshal(data, &set) != nil || set.Keys == nil {
		return nil, errors.New("not a JSON Web Key Set; make one with `glovebox keys jwks`")
	}
	keys := map[string]ed25519.PublicKey{}
	for i, k := range set.Keys {
		key, err := base64.RawURLEncoding.DecodeString(k.Public)
		otherUse := k.Algorithm != "" && k.Algorithm != "EdDSA" || k.Use != "" && k.Use != "sig"
		if err != nil || len(key) != ed25519.PublicKeySize || k.Type != "OKP" || k.Curve != "Ed25519" || otherUse {
			return nil, fmt.Errorf("key %d of the set is not an Ed25519 signing key", i+1)
		}
		if k.Private != "" {
			return nil, fmt.Errorf("key %d of the set is private; share only what `glovebox keys jwks` prints", i+1)
		}
		if k.ID == "" {
			k.ID = capabilities.KeyID(key)
		}
		if other, ok := keys[k.ID]; ok && !other.Equal(ed25519.PublicKey(key)) {
			return nil, fmt.Errorf("key %d of the set has the kid of another", i+1)
		}
		keys[k.ID] = key
	}
	return keys, nil
}
