package capabilities

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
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
	return checkKeys(data)
}

// checkKeys scans valid JSON, in which the string before a colon is a key. json.Decoder.Token would
// cost more than all the rest of decoding.
func checkKeys(data []byte) error {
	type object struct {
		parent string // the key that it is the value of
		seen   map[string]bool
	}
	var open []object
	var quoted []byte
	var key string
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '{':
			open = append(open, object{key, map[string]bool{}})
		case '}':
			open = open[:len(open)-1]
		case '"':
			start := i
			for i++; data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
			quoted = data[start : i+1]
		case ':':
			key = unquote(quoted)
			o := open[len(open)-1]
			if o.seen[key] {
				return fmt.Errorf("repeated key %.64q", key)
			}
			o.seen[key] = true
			if o.parent != "mounts" && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz_") != "" {
				return fmt.Errorf("unknown key %.64q; keys are in lower case", key)
			}
		}
	}
	return nil
}

func unquote(quoted []byte) string {
	if utf8.Valid(quoted) && !bytes.ContainsRune(quoted, '\\') {
		return string(quoted[1 : len(quoted)-1])
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // it is a valid JSON string
	return text
}
