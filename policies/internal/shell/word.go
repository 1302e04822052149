package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// A word is an argument as far as it is known. The zero word could become anything, or several words.
type word struct {
	text   string
	known  bool
	single bool // unknown, but quoted so that it stays one word
}

func literal(text string) word { return word{text: text, known: true} }

func (w word) String() string {
	if !w.known {
		return Unknown
	}
	return w.text
}

func allKnown(words []word) bool {
	return !slices.ContainsFunc(words, func(w word) bool { return !w.known })
}

// expand removes a word's quotes, unless the shell would do more to it.
func expand(w *syntax.Word) word {
	if lit, ok := w.Parts[0].(*syntax.Lit); ok && len(w.Parts) == 1 && !strings.ContainsAny(lit.Value, `\*?~[{`) {
		return literal(lit.Value)
	}
	var text, bare strings.Builder // bare holds what no quote or backslash protects
	known := true
	for _, part := range w.Parts {
		switch p := part.(type) {
		case *syntax.Lit:
			unescape(&text, &bare, p.Value, "")
		case *syntax.SglQuoted:
			known = known && !p.Dollar
			text.WriteString(p.Value)
		case *syntax.DblQuoted:
			known = known && !p.Dollar
			for _, inner := range p.Parts {
				switch q := inner.(type) {
				case *syntax.Lit:
					unescape(&text, new(strings.Builder), q.Value, "$`\"\\")
				case *syntax.ParamExp:
					if q.Param == nil || q.Param.Value == "@" || q.Index != nil || q.Exp != nil || q.Repl != nil {
						return word{}
					}
					known = false
				default:
					known = false
				}
			}
		default:
			return word{}
		}
	}
	if expands(bare.String()) {
		return word{}
	}
	if !known {
		return word{single: true}
	}
	return literal(text.String())
}

// unescape drops the backslash before any character or, if only is not empty, before those.
func unescape(text, bare *strings.Builder, s, only string) {
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+1 < len(s) && (only == "" || strings.IndexByte(only, s[i+1]) >= 0) {
			i++
		} else {
			bare.WriteByte(s[i])
		}
		text.WriteByte(s[i])
	}
}

// expands reports whether unquoted text is subject to globbing, or to brace or tilde expansion.
func expands(bare string) bool {
	return strings.ContainsAny(bare, "*?") ||
		strings.HasPrefix(bare, "~") || strings.Contains(bare, "=~") || strings.Contains(bare, ":~") ||
		strings.Contains(bare, "[") && strings.Contains(bare, "]") ||
		strings.Contains(bare, "{") && (strings.Contains(bare, ",") || strings.Contains(bare, ".."))
}

func isNumber(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

func isName(s string) bool { return syntax.ValidName(s) }
