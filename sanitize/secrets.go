package sanitize

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

const shortestSecret = 4

// A needle is one form of a configured secret.
type needle struct {
	kind, text string
	wraps      bool // an encoding, which tools break into lines
}

// matchNeedle compares n with text at i. If text ends first, end is its length.
// Otherwise a mismatch gives 0.
func matchNeedle[T string | []byte](n *needle, text T, i int) (end int, whole bool) {
	for j := 0; j < len(n.text); i, j = i+1, j+1 {
		if n.wraps && j > 0 {
			if i < len(text) && text[i] == '\r' {
				i++
			}
			if i < len(text) && text[i] == '\n' {
				i++
			}
		}
		if i == len(text) {
			return i, false
		}
		if text[i] != n.text[j] {
			return 0, false
		}
	}
	return i, true
}

func (s *Sanitizer) addSecret(name, value string) error {
	trimmed := strings.TrimSpace(value) // a value from a file ends in a newline
	if trimmed == "" {
		return nil
	}
	if len(trimmed) < shortestSecret {
		return fmt.Errorf("secret %q is shorter than %d bytes, too short to mask; check its source", name, shortestSecret)
	}
	s.wide = s.wide || strings.ContainsFunc(trimmed, func(c rune) bool { return c <= ' ' || c >= utf8.RuneSelf })
	add := func(text string, wraps bool) {
		if len(text) < shortestSecret || slices.ContainsFunc(s.needles, func(n *needle) bool { return n.text == text }) {
			return
		}
		n := &needle{kindOf(name), text, wraps && len(text) >= 16}
		s.needles = append(s.needles, n)
		s.reach = max(s.reach, 3*len(text)) // UTF-16 doubles it
		s.index.add(text, trigger{needle: n})
		if n.wraps {
			for _, start := range []string{text[:1] + "\n" + text[1:], text[:1] + "\r\n", text[:2] + "\n", text[:2] + "\r"} {
				s.index.add(start, trigger{needle: n})
			}
		}
	}
	for _, text := range spellings(trimmed) {
		add(text, false)
	}
	for _, text := range encodings([]byte(trimmed)) {
		add(text, true)
	}
	return nil
}

// spellings returns value as it is, and as URLs and JSON write it.
func spellings(value string) []string {
	forms := []string{value}
	query := url.QueryEscape(value)
	strict := strings.ReplaceAll(query, "+", "%20")
	escape := regexp.MustCompile(`%[0-9A-F]{2}`)
	for _, form := range []string{query, strict, strings.ReplaceAll(strict, "%2F", "/"), url.PathEscape(value)} {
		forms = append(forms, form, escape.ReplaceAllStringFunc(form, strings.ToLower))
	}
	for _, html := range []bool{false, true} {
		var quoted strings.Builder
		enc := json.NewEncoder(&quoted)
		enc.SetEscapeHTML(html)
		_ = enc.Encode(value) // a string always encodes
		form := quoted.String()[1 : quoted.Len()-len("\"\n")]
		forms = append(forms, form, strings.ReplaceAll(form, "/", `\/`))
	}
	return forms
}

// encodings returns value in hex, in base64 alone, and in base64 at each
// offset inside longer data, less the characters that its neighbours share.
func encodings(value []byte) []string {
	hexed := hex.EncodeToString(value)
	forms := []string{hexed, strings.ToUpper(hexed)}
	for _, enc := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		alone := enc.EncodeToString(value)
		forms = append(forms, alone, strings.TrimRight(alone, "="))
		for offset := range 3 {
			all := enc.EncodeToString(append(make([]byte, offset), value...))
			forms = append(forms, all[(offset*8+5)/6:(offset+len(value))*8/6])
		}
	}
	return forms
}
