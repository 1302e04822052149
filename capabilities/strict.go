package capabilities

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/jsonscan"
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
	return jsonscan.Check(data, jsonscan.Rules{UniqueKeys: true, Key: checkLowerCase})
}

func checkLowerCase(parent, key string) error {
	if parent != "mounts" && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz_") != "" {
		return fmt.Errorf("unknown key %.64q; keys are in lower case", key)
	}
	return nil
}
