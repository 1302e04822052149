package capabilities

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// decodeStrictly refuses what encoding/json forgives and another reader might take differently:
// unknown keys, repeated keys and keys in another letter case.
func decodeStrictly(data []byte, v any) error {
	if len(data) > maxTokenBytes {
		return fmt.Errorf("larger than %d bytes", maxTokenBytes)
	}
	if !json.Valid(data) || !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return errors.New("not one JSON object")
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	if err := d.Decode(v); err != nil {
		return err
	}
	return checkKeys(json.NewDecoder(bytes.NewReader(data)), "")
}

// checkKeys walks one value, found under the key parent. Decoding has bounded its depth.
func checkKeys(d *json.Decoder, parent string) error {
	open, err := d.Token()
	if _, nested := open.(json.Delim); !nested {
		return err
	}
	seen := map[string]bool{}
	for d.More() {
		var key string
		if open == json.Delim('{') {
			token, err := d.Token()
			if err != nil {
				return err
			}
			key, _ = token.(string)
			if seen[key] {
				return fmt.Errorf("repeated key %.64q", key)
			}
			seen[key] = true
			if parent != "mounts" && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz_") != "" {
				return fmt.Errorf("unknown key %.64q; keys are in lower case", key)
			}
		}
		if err := checkKeys(d, key); err != nil {
			return err
		}
	}
	_, err = d.Token()
	return err
}
