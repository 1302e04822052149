package console

import (
	"bytes"
	"encoding/json"
	"iter"
)

// A sketch is what the index needs of a record. Its slices may point into the line.
type sketch struct {
	time, kind, call, subject, tool, effect, status, duration, count []byte
}

// sketchOf is several times quicker than decoding. It follows the line's structure rather than
// searching it, so nothing that an agent puts in its arguments can pass for a field.
func sketchOf(line []byte) (s sketch) {
	for name, value := range members(line) {
		switch string(name) {
		case "time":
			s.time = unquote(value)
		case "type":
			s.kind = unquote(value)
		case "call":
			s.call = unquote(value)
		case "tool":
			s.tool = unquote(value)
		case "effect":
			s.effect = unquote(value)
		case "status":
			s.status = unquote(value)
		case "duration_ms":
			s.duration = value
		case "count":
			s.count = value
		case "caller":
			for name, value := range members(value) {
				if string(name) == "subject" {
					s.subject = unquote(value)
					break
				}
			}
		}
	}
	return s
}

// members yields the names and raw values of a JSON object written without spaces, as the log's
// are. It stops at anything else.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for at := 1; at < len(object) && object[at] == '"'; {
			colon := endOfString(object, at)
			if colon >= len(object) || object[colon] != ':' {
				return
			}
			end := endOfValue(object, colon+1)
			if !yield(object[at+1:colon-1], object[colon+1:end]) {
				return
			}
			at = end + 1
		}
	}
}

// endOfString returns the position after the string that opens at b[at].
func endOfString(b []byte, at int) int {
	for {
		n := bytes.IndexByte(b[at+1:], '"')
		if n < 0 {
			return len(b)
		}
		at += n + 1
		slashes := 0
		for b[at-slashes-1] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return at + 1
		}
	}
}

func endOfValue(b []byte, at int) int {
	for depth := 0; at < len(b); at++ {
		switch b[at] {
		case '"':
			at = endOfString(b, at) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
			if depth < 0 {
				return at
			}
		case ',':
			if depth == 0 {
				return at
			}
		}
	}
	return len(b)
}

func unquote(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value[1 : len(value)-1]
	}
	var s string
	if json.Unmarshal(value, &s) != nil {
		return nil
	}
	return []byte(s)
}
