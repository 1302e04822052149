package sanitize

import (
	"encoding/base64"
	"strings"
)

// labelled is a format whose prefix is a label, such as a setting's name, in any letter case.
func labelled(kind, labels string, shape ...step) format {
	find := func(hits []hit, kind, text string, _, start int) ([]hit, int) {
		for limit := min(len(text), start+16); start < limit && strings.IndexByte(" \t\"'\\:=>", text[start]) >= 0; {
			start++
		}
		end, ok := follow(shape, text, start)
		// A JWT after a label has a better name, and may go on after a "~".
		if ok && strings.HasPrefix(text[start:], "eyJ") {
			if found, read := findJWT(hits, "jwt", text, start, start+3); len(found) > len(hits) {
				return found, read
			}
		}
		if !ok || !looksRandom(text[start:end]) {
			return hits, skip(start, end)
		}
		return credential(hits, kind, start, end), end
	}
	return format{kind: kind, prefixes: labels, special: find, anyCase: true}
}

// findAccessKey wants a whole word, since its prefix turns up in base64 and in capitals.
func findAccessKey(hits []hit, kind, text string, start, body int) ([]hit, int) {
	end := (upper | digit).run(text, body, 16)
	if end-body < 16 || !startsWord(text, start) || alnum.at(text, end) {
		return hits, 0
	}
	// Only AKIA is rare enough to go without a digit: ASIAPACIFICHEADCOUNT is no key.
	if text[start:body] != "AKIA" && classesOf(text[body:end])&digit == 0 {
		return hits, 0
	}
	return credential(hits, kind, start, end), end
}

var jwtShape = []step{atLeast(base64URL, 12), atLeast(base64URL, 8).after(".ey"), atLeast(base64URL, 16).after(".")}

// findJWT takes in what follows a "~" too: a delegable token's links and key.
func findJWT(hits []hit, kind, text string, start, body int) ([]hit, int) {
	end, ok := follow(jwtShape, text, body)
	if !ok {
		return hits, skip(start, end)
	}
	for (tilde|dot).at(text, end) && base64URL.run(text, end+1, 16) == end+17 {
		end = base64URL.run(text, end+1, len(text))
	}
	return credential(hits, kind, start, end), end
}

func findBasic(hits []hit, kind, text string, _, start int) ([]hit, int) {
	end := padded.run(text, start, 1024)
	if n := end - start; n < 16 || n%4 != 0 {
		return hits, 0
	}
	decoded, err := base64.StdEncoding.DecodeString(text[start:end])
	_, password, _ := strings.Cut(string(decoded), ":")
	if err != nil || !isPassword(password) {
		return hits, 0
	}
	return credential(hits, kind, start, end), end
}

// findURLPassword masks the password of scheme://user:password@host.
func findURLPassword(hits []hit, kind, text string, _, user int) ([]hit, int) {
	start, end := 0, 0
	for i := user; i < len(text) && i < user+512; i++ {
		c := text[i]
		if c <= ' ' || c > '~' || strings.IndexByte("/?#\"'`<>\\", c) >= 0 {
			break
		}
		if c == ':' && start == 0 {
			start = i + 1
		} else if c == '@' {
			end = i
		}
	}
	if start == 0 || end <= start || !isPassword(text[start:end]) {
		return hits, 0
	}
	return credential(hits, kind, start, end), end
}

// isPassword leaves alone what manuals and templates put where a password goes.
func isPassword(s string) bool {
	if len(s) < 8 || strings.ContainsAny(s, "{}[]") || s[0] == '$' || strings.Contains(s, "%(") {
		return false
	}
	if looksRandom(s) {
		return true
	}
	seen := classesOf(s)
	if seen&letter == 0 || seen&digit == 0 || strings.Contains(s, "%") {
		return false
	}
	s = strings.ToLower(s)
	return !strings.Contains(s, "password") && !strings.Contains(s, "example")
}
