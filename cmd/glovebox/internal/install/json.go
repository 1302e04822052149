package install

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tailscale/hujson"
)

// jsonFormat is JSON with comments and trailing commas.
type jsonFormat struct{}

const whitespace = " \t\r\n"

var position = regexp.MustCompile(`line \d+, column \d+`)

func parseJSON(text string) (hujson.Value, error) {
	root, err := hujson.Parse([]byte(text + "\n")) // ends a last line's comment
	if err != nil {
		return root, fmt.Errorf("it is not valid JSON (%s)", position.FindString(err.Error()))
	}
	return root, nil
}

func (jsonFormat) decode(text string) (tree, error) {
	if strings.Trim(text, whitespace) == "" {
		return tree{}, nil
	}
	root, err := parseJSON(text)
	if err != nil {
		return nil, err
	}
	root.Standardize()
	decoder := json.NewDecoder(strings.NewReader(root.String()))
	decoder.UseNumber()
	var t tree
	if decoder.Decode(&t) != nil || t == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return t, nil
}

// place is as far as a path leads: an object, and the keys from there on.
type place struct {
	object  hujson.Value
	members []hujson.ObjectMember
	index   int // of rest[0] in members, or -1
	rest    []string
}

func locate(text string, path []string) (place, error) {
	value, err := parseJSON(text)
	if err != nil {
		return place{}, err
	}
	for ; ; path = path[1:] {
		p := place{value, value.Value.(*hujson.Object).Members, -1, path}
		for i, member := range p.members {
			if member.Name.Value.(hujson.Literal).String() != path[0] {
				continue
			}
			if p.index >= 0 {
				return p, fmt.Errorf("it has the key %q twice", path[0])
			}
			p.index = i
		}
		if p.index < 0 || len(path) == 1 || p.members[p.index].Value.Value.Kind() != '{' {
			return p, nil
		}
		value = p.members[p.index].Value
	}
}

// commaAfter returns the offset of the comma that follows a member, or -1.
func (p place) commaAfter(i int) int {
	value := p.members[i].Value
	if i == len(p.members)-1 && value.AfterExtra == nil {
		return -1
	}
	return value.EndOffset + len(value.AfterExtra)
}

func (jsonFormat) set(text string, path []string, value any) (string, error) {
	newline := newlineOf(text)
	if strings.Trim(text, whitespace) == "" {
		text = "{}" + newline
	}
	p, err := locate(text, path)
	if err != nil {
		return "", err
	}
	value = nest(p.rest[1:], value)
	step := "  "
	if top, _ := locate(text, path[:1]); len(top.members) > 0 {
		step = cmp.Or(indentAt(text, top.members[0].Name.StartOffset), step)
	}
	if p.index >= 0 {
		old := p.members[p.index]
		return text[:old.Value.StartOffset] + renderJSON(
			value,
			newline+indentAt(text, old.Name.StartOffset),
			step,
		) + text[old.Value.EndOffset:], nil
	}

	// The new member goes last, after any comments.
	closing := p.object.EndOffset - 1
	head := strings.TrimRight(text[:closing], whitespace)
	if rest, _, multiline := strings.Cut(text[len(head):closing], "\n"); multiline {
		head += strings.TrimSuffix(rest, "\r")
	}
	outer, tail := newline+indentAt(text, p.object.StartOffset), text[len(head):]
	if !strings.Contains(text[len(head):closing], "\n") {
		tail = outer + text[closing:]
	}
	member := outer + step + quote(p.rest[0]) + ": " + renderJSON(value, outer+step, step)
	if last := len(p.members) - 1; last >= 0 {
		if end := p.members[last].Value.EndOffset; p.commaAfter(last) < 0 {
			head = head[:end] + "," + head[end:]
		} else {
			member += ","
		}
	}
	return head + member + tail, nil
}

func (jsonFormat) remove(text string, path []string) (string, error) {
	p, err := locate(text, path)
	if err != nil || p.index < 0 {
		return text, err
	}
	member := p.members[p.index]
	head, tail := text[:member.Name.StartOffset], text[member.Value.EndOffset:]
	if comma := p.commaAfter(p.index); comma >= 0 {
		tail = text[member.Value.EndOffset:comma] + text[comma+1:]
	} else if p.index > 0 {
		comma = p.commaAfter(p.index - 1)
		head = head[:comma] + head[comma+1:]
	}
	// Lines that held nothing else go too.
	before, startsLine := strings.CutSuffix(strings.TrimRight(head, " \t"), "\n")
	if after := strings.TrimLeft(tail, " \t"); startsLine && strings.IndexAny(after, "\r\n") == 0 {
		return strings.TrimSuffix(before, "\r") + after, nil
	}
	return head + tail, nil
}

// indentAt returns the white space that starts the line of an offset.
func indentAt(text string, offset int) string {
	line := text[strings.LastIndexByte(text[:offset], '\n')+1 : offset]
	return line[:len(line)-len(strings.TrimLeft(line, " \t"))]
}

// renderJSON writes a string, a list or a tree. margin is a line break and the current indent.
func renderJSON(value any, margin, step string) string {
	var parts []string
	switch value := value.(type) {
	case tree:
		for _, key := range orderedKeys(value) {
			parts = append(parts, margin+step+quote(key)+": "+renderJSON(value[key], margin+step, step))
		}
		return "{" + strings.Join(parts, ",") + margin + "}"
	case []any:
		for _, item := range value {
			parts = append(parts, renderJSON(item, margin, step))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return quote(fmt.Sprint(value))
}

// quote writes a string in a form that JSON and TOML share.
func quote(s string) string {
	out := []byte{'"'}
	for _, r := range s {
		switch {
		case r == '"' || r == '\\':
			out = append(out, '\\', byte(r))
		case r < ' ' || r == 0x7f:
			out = fmt.Appendf(out, `\u%04x`, r)
		default:
			out = append(out, string(r)...)
		}
	}
	return string(append(out, '"'))
}
