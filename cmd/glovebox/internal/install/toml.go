package install

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

type tomlFormat struct{}

// entryDepth is the length of an entry's path. An entry gets a table of its own.
const entryDepth = 2

func (tomlFormat) decode(text string) (tree, error) {
	t := tree{}
	err := toml.Unmarshal([]byte(text), &t)
	if at, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, column := at.Position()
		return nil, fmt.Errorf("it is not valid TOML (line %d, column %d)", line, column)
	}
	if err != nil {
		return nil, errors.New("it is not valid TOML (a key or table is defined twice)")
	}
	return t, nil
}

// statement is a table's header or an assignment, with the whole lines that it takes.
type statement struct {
	table, key []string // a header has no key
	start, end int
	comment    string
}

func (s statement) path() []string { return slices.Concat(s.table, s.key) }

// statements splits valid TOML: lines join until they parse, as those of a long string or list must.
func statements(text string) (all []statement) {
	var table []string
	start, end := 0, 0
	for line := range strings.Lines(text) {
		end += len(line)
		parser := unstable.Parser{KeepComments: true}
		parser.Reset([]byte(text[start:end]))
		found := parser.NextExpression()
		if parser.Error() != nil {
			continue
		}
		if node := parser.Expression(); found && node.Kind != unstable.Comment {
			s := statement{start: start, end: end}
			for parts := node.Key(); parts.Next(); {
				s.key = append(s.key, string(parts.Node().Data))
			}
			if node.Kind != unstable.KeyValue {
				table, s.key = s.key, nil
			}
			if next := node.Next(); next != nil && next.Kind == unstable.Comment {
				s.comment = " " + strings.TrimSpace(string(next.Data))
			}
			s.table = table
			all = append(all, s)
		}
		start = end
	}
	return all
}

// shared counts the keys that two paths start with.
func shared(a, b []string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func (f tomlFormat) set(text string, path []string, value any) (string, error) {
	newline := newlineOf(text)
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += newline
	}
	var neighbour *statement
	closest := entryDepth
	for _, s := range statements(text) {
		n := shared(s.path(), path)
		if s.key != nil && n == len(s.path()) {
			return f.rewrite(text, s, path, value)
		}
		if n >= closest && len(s.table) <= n && len(s.table) < len(path) {
			neighbour, closest = &s, n
		}
	}
	if neighbour != nil {
		return text[:neighbour.end] + assignment(path[len(neighbour.table):], value) + newline + text[neighbour.end:], nil
	}
	if text != "" {
		text += newline
	}
	text += "[" + dotted(path[:entryDepth]) + "]" + newline
	fields := nest(path[entryDepth:], value).(tree)
	for _, key := range orderedKeys(fields) {
		text += assignment([]string{key}, fields[key]) + newline
	}
	return text, nil
}

func (f tomlFormat) remove(text string, path []string) (string, error) {
	for _, s := range slices.Backward(statements(text)) {
		switch n := shared(s.path(), path); {
		case n == len(path):
			head, newline := text[:s.start], newlineOf(text)
			if s.key == nil && strings.HasSuffix(head, newline+newline) {
				head = strings.TrimSuffix(head, newline) // the blank line above a table
			}
			text = head + text[s.end:]
		case s.key != nil && n == len(s.path()):
			return f.rewrite(text, s, path, nil)
		}
	}
	return text, nil
}

// rewrite writes s anew, with path set to value, or deleted if that is nil. The
// path ends at s or leads into its inline table.
func (f tomlFormat) rewrite(text string, s statement, path []string, value any) (string, error) {
	old := text[s.start:s.end]
	root, err := f.decode(old)
	if err != nil {
		return "", err
	}
	descend := func(keys []string) (parent tree, key string) {
		for parent = root; len(keys) > 1; keys = keys[1:] {
			if _, ok := parent[keys[0]].(tree); !ok {
				parent[keys[0]] = tree{}
			}
			parent = parent[keys[0]].(tree)
		}
		return parent, keys[0]
	}
	if parent, key := descend(path[len(s.table):]); value == nil {
		delete(parent, key)
	} else {
		parent[key] = value
	}
	parent, key := descend(s.key)
	return text[:s.start] + indentAt(text, s.start+len(old)-len(strings.TrimLeft(old, " \t"))) +
		assignment(s.key, parent[key]) + s.comment + newlineOf(text) + text[s.end:], nil
}

var bareKey = regexp.MustCompile(`^[A-Za-z0-9_-]+$`)

func dotted(path []string) string {
	parts := slices.Clone(path)
	for i, part := range parts {
		if !bareKey.MatchString(part) {
			parts[i] = quote(part)
		}
	}
	return strings.Join(parts, ".")
}

func assignment(key []string, value any) string { return dotted(key) + " = " + renderTOML(value) }

func renderTOML(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return quote(value)
	case tree:
		for _, key := range orderedKeys(value) {
			parts = append(parts, " "+assignment([]string{key}, value[key]))
		}
		return "{" + strings.Join(parts, ",") + " }"
	case []any:
		for _, item := range value {
			parts = append(parts, renderTOML(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	line, _ := toml.Marshal(tree{"v": value}) // a number, boolean or date that was just decoded
	return strings.TrimSpace(strings.TrimPrefix(string(line), "v ="))
}
