package audit

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// statementPrefix is signed with the payload, which keeps these signatures apart from any others.
const statementPrefix = "gba1."

// The kinds of statement.
const (
	kindSeal    = "seal"
	kindClose   = "close"
	kindReceipt = "receipt"
	kindPruned  = "pruned"
)

var b64 = base64.RawURLEncoding.Strict()

// A statement is a signed claim that record Seq of Chain has Hash.
type statement struct {
	Kind  string `json:"kind"`
	Key   string `json:"kid"`
	Chain string `json:"chain"`
	Seq   uint64 `json:"seq"`
	Hash  string `json:"hash"`
	Time  string `json:"time"`

	// A receipt adds how the call ended.
	Call   string `json:"call,omitempty"`
	Status string `json:"status,omitempty"`
	Output string `json:"output_hash,omitempty"`

	// A marker adds the last file removed, the time of its last record and its last checkpoint.
	Segment int    `json:"segment,omitempty"`
	Through string `json:"through,omitempty"`
	Seal    string `json:"seal,omitempty"`

	text string // the signed form
}

func keyID(key ed25519.PublicKey) string {
	sum := sha256.Sum256(key)
	return b64.EncodeToString(sum[:])[:16]
}

func (s statement) sign(key ed25519.PrivateKey) string {
	s.Key = keyID(key.Public().(ed25519.PublicKey))
	payload, _ := json.Marshal(s) // strings and integers always encode
	signed := b64.AppendEncode([]byte(statementPrefix), payload)
	signature := ed25519.Sign(key, signed)
	return string(b64.AppendEncode(append(signed, '.'), signature))
}

var errStatement = errors.New("it is not a checkpoint, receipt or marker of this format")

// parseStatement decodes text without checking its signature.
func parseStatement(text string) (*statement, error) {
	rest, prefixed := strings.CutPrefix(text, statementPrefix)
	encoded, _, signed := strings.Cut(rest, ".")
	payload, err := b64.DecodeString(encoded)
	s := &statement{text: text}
	if !prefixed || !signed || err != nil || json.Unmarshal(payload, s) != nil || len(s.Hash) != len(digest{}) ||
		!chainName.MatchString(s.Chain) {
		return nil, errStatement
	}
	return s, nil
}

func (s *statement) digest() digest { return digest([]byte(s.Hash)) }

func (s *statement) isCheckpoint() bool { return s.Kind == kindSeal || s.Kind == kindClose }

func sealBody(checkpoint string) []byte {
	return []byte(`"type":"` + typeSeal + `","seal":"` + checkpoint + `"`)
}

// sealHash is the hash of the one line that can carry this checkpoint. The
// signature thus covers the seal itself as well as all before it.
func (s *statement) sealHash() digest {
	_, hash := appendLine(make([]byte, 0, 1024), s.Chain, s.Seq+1, s.Time, sealBody(s.text), s.digest())
	return hash
}

// A keySet holds public keys under the ids that statements use.
type keySet map[string]ed25519.PublicKey

func newKeySet(keys map[string]ed25519.PublicKey) keySet {
	set := keySet{}
	for _, key := range keys {
		if len(key) == ed25519.PublicKeySize {
			set[keyID(key)] = key
		}
	}
	return set
}

func (k keySet) check(s *statement) error {
	key, ok := k[s.Key]
	if !ok {
		return fmt.Errorf("it is signed by the unknown key %q; give every public key that the log was written with", s.Key)
	}
	dot := strings.LastIndexByte(s.text, '.')
	signature, err := b64.DecodeString(s.text[dot+1:])
	if err != nil || !ed25519.Verify(key, []byte(s.text[:dot]), signature) {
		return errors.New("its signature is wrong")
	}
	return nil
}

// open decodes text and checks its signature.
func (k keySet) open(text string) (*statement, error) {
	s, err := parseStatement(strings.TrimSpace(text))
	if err != nil {
		return nil, err
	}
	return s, k.check(s)
}
