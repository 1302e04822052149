// Package jsonscan looks at untrusted JSON before it is decoded.
//
// It takes for valid just what encoding/json does, and reads keys as that does: escapes are resolved, and invalid
// UTF-8 becomes U+FFFD. So what passes here is what a decoder then sees.
package jsonscan

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// The faults that Check finds, beside RepeatedKeyError.
var (
	ErrSyntax   = errors.New("not valid JSON")
	ErrTrailing = errors.New("not one JSON value")
	ErrTooDeep  = errors.New("nested too deep")
	ErrTooMany  = errors.New("too many values")
)

// RepeatedKeyError names a key that one object has twice, which two readers could take differently.
type RepeatedKeyError struct{ Key string }

func (e *RepeatedKeyError) Error() string { return fmt.Sprintf("repeated key %.64q", e.Key) }

// Rules say what Check refuses beside bad syntax. A zero field refuses nothing.
type Rules struct {
	MaxDepth   int // of arrays and objects
	MaxValues  int // inside the outermost value, at any depth; keys don't count
	UniqueKeys bool
	// Key is given each key, and the nearest key that its object lies under. Its error is returned as it is.
	Key func(parent, key string) error
}

// newDecoder reads data in place.
func newDecoder(data []byte) *jsontext.Decoder {
	return jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// Check returns the first fault in data, which must be one JSON value.
func Check(data []byte, rules Rules) error {
	s := scanner{Rules: rules, decoder: newDecoder(data)}
	if err := s.value(""); err != nil {
		return err
	}
	if _, err := s.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return ErrTrailing
	}
	return nil
}

type scanner struct {
	Rules
	decoder *jsontext.Decoder
	values  int
}

// value reads one value. Its recursion ends at the decoder's own limit of 10,000 levels.
func (s *scanner) value(parent string) error {
	token, err := s.decoder.ReadToken()
	if err != nil {
		return ErrSyntax
	}
	kind := token.Kind()
	if kind != '{' && kind != '[' {
		return nil
	}
	if s.MaxDepth > 0 && s.decoder.StackDepth() > s.MaxDepth {
		return ErrTooDeep
	}
	seen := map[string]bool{}
	for next := s.decoder.PeekKind(); next != '}' && next != ']'; next = s.decoder.PeekKind() {
		s.values++
		if s.MaxValues > 0 && s.values > s.MaxValues {
			return ErrTooMany
		}
		key := parent
		if kind == '{' {
			key, err = s.key(parent, seen)
			if err != nil {
				return err
			}
		}
		if err := s.value(key); err != nil {
			return err
		}
	}
	if _, err := s.decoder.ReadToken(); err != nil {
		return ErrSyntax
	}
	return nil
}

func (s *scanner) key(parent string, seen map[string]bool) (string, error) {
	token, err := s.decoder.ReadToken()
	if err != nil {
		return "", ErrSyntax
	}
	if !s.UniqueKeys && s.Key == nil {
		return "", nil
	}
	key := token.String()
	if s.UniqueKeys && seen[key] {
		return "", &RepeatedKeyError{key}
	}
	seen[key] = true
	if s.Key != nil {
		return key, s.Key(parent, key)
	}
	return key, nil
}

// Member gives a copy of a member's value, from an object that is too large or too deep to decode, or nil. head
// and tail are the object's two ends, and may overlap. It finds the member if all before it is valid and in head,
// or all after it is valid and in the last 4 KiB of tail, where name must be written without escapes.
func Member(head, tail []byte, name string) []byte {
	if value := leadingMember(head, name); value != nil {
		return value
	}
	tail = tail[max(0, len(tail)-4<<10):]
	quoted := []byte(`"` + name + `"`)
	for end := len(tail); ; {
		end = bytes.LastIndex(tail[:end], quoted)
		if end < 0 {
			return nil
		}
		// Only the outermost object's members, from any one on, make a whole object with one brace before them.
		object := append([]byte("{"), tail[end:]...)
		if bytes.HasSuffix(bytes.TrimSpace(tail[:end]), []byte(",")) && Check(object, Rules{}) == nil {
			return leadingMember(object, name)
		}
	}
}

func leadingMember(data []byte, name string) []byte {
	decoder := newDecoder(data)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil
	}
	for decoder.PeekKind() == '"' {
		key, err := decoder.ReadToken()
		if err != nil {
			return nil
		}
		found := key.String() == name
		value, err := decoder.ReadValue()
		if err != nil {
			return nil
		}
		// A number at the very end may have been cut.
		if found && decoder.InputOffset() < int64(len(data)) {
			return bytes.Clone(value)
		}
	}
	return nil
}
