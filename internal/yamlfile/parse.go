package yamlfile

import (
	"errors"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	maxDepth  = 64
	maxValues = 100_000 // with aliases expanded
	maxKey    = 512
)

type kind int

const (
	null kind = iota
	scalar
	list
	mapping
)

// A node is a YAML value with its anchors, aliases and merges resolved.
type node struct {
	kind    kind
	line    int
	text    string // a scalar as written, so that `1.10` or `no` can fill a string
	value   any    // a scalar as YAML types it
	entries []entry
	size    int // of the whole subtree, with aliases expanded
	height  int
}

// An entry is an item of a list, or a key of a mapping with its value.
type entry struct {
	key  string
	line int
	*node
}

func (n *node) add(e entry) {
	n.entries = append(n.entries, e)
	n.size += e.size
	n.height = max(n.height, e.height+1)
}

// parse returns the file's only document.
func (s *Source) parse(text string) (root *node, err error) {
	defer func() {
		// A broken file must never stop a server that is reloading it.
		if recover() != nil {
			root, err = nil, s.at(0, "the file is not valid YAML")
		}
	}()
	lines := strings.Split(text, "\n")
	if !strings.HasSuffix(text, "\n") {
		text += "\n" // without it the lexer drops a tag on the last line
	}
	tokens := lexer.Tokenize(text)
	if err := s.screen(lines, tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		return nil, s.syntaxError(lines, err)
	}
	root = &node{}
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if root.kind != null {
			return nil, s.at(lineOf(doc.Body), secondDocument)
		}
		b := builder{s, map[string]*node{}}
		if root, err = b.build(doc.Body, 0); err != nil {
			return nil, err
		}
	}
	return root, nil
}

const secondDocument = "a second YAML document starts here; remove the `---` and keep one"

// screen refuses what would be slow to parse, and what the parser would drop or misread in silence.
func (s *Source) screen(lines []string, tokens token.Tokens) error {
	var flow, dashes int
	var begun, ended bool
	for _, t := range tokens {
		line := t.Position.Line
		switch t.Type {
		case token.CommentType:
			continue
		case token.DocumentHeaderType, token.DocumentEndType:
			ended = begun
			continue
		case token.DirectiveType:
			return s.at(line, "YAML directives are not supported; remove the line, or put the value in quotes")
		case token.TagType:
			return s.at(line, "YAML reads a leading ! as a tag; put the whole value in quotes")
		case token.MappingValueType, token.SequenceEntryType:
			if tabbed(lines, line) {
				return s.at(line, tabAdvice)
			}
		case token.SequenceStartType, token.MappingStartType:
			flow++
		case token.SequenceEndType, token.MappingEndType:
			flow--
		}
		if ended {
			return s.at(line, secondDocument)
		}
		begun = true
		dashes++
		if t.Type != token.SequenceEntryType && t.Type != token.MappingKeyType {
			dashes = 0
		}
		if flow+dashes > maxDepth {
			return s.at(line, "values are nested more than %d deep", maxDepth)
		}
		if t.Next != nil && t.Next.Type == token.MappingValueType && len(t.Value) > maxKey {
			return s.at(line, "a key is longer than %d bytes", maxKey)
		}
	}
	if len(tokens) > maxValues {
		return s.at(0, "the file holds too many values")
	}
	return nil
}

func (s *Source) syntaxError(lines []string, err error) error {
	var located interface {
		GetToken() *token.Token
		GetMessage() string
	}
	if !errors.As(err, &located) || located.GetToken() == nil {
		return s.at(0, "the file is not valid YAML")
	}
	line := located.GetToken().Position.Line
	if tabbed(lines, line) {
		return s.at(line, tabAdvice)
	}
	return s.at(line, "%s; check the indentation, and put 'single quotes' around a value that holds `: `, quotes or backslashes",
		located.GetMessage())
}

func tabbed(lines []string, line int) bool {
	return line >= 1 && line <= len(lines) && strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t")
}

func lineOf(n ast.Node) int { return n.GetToken().Position.Line }

type builder struct {
	*Source
	anchors map[string]*node
}

func (b builder) build(from ast.Node, depth int) (*node, error) {
	n := &node{line: lineOf(from), size: 1}
	if depth > maxDepth {
		return nil, b.at(n.line, "values are nested more than %d deep", maxDepth)
	}
	var err error
	switch from := from.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		if n, err = b.build(from.Value, depth+1); err == nil {
			b.anchors[from.Name.GetToken().Value] = n
		}
	case *ast.AliasNode:
		if n = b.anchors[from.Value.GetToken().Value]; n == nil {
			err = b.at(
				lineOf(from),
				"YAML reads a leading * as an alias, and no such anchor comes before; put the value in quotes",
			)
		}
	case *ast.SequenceNode:
		n.kind = list
		for _, v := range from.Values {
			item, err := b.build(v, depth+1)
			if err != nil {
				return nil, err
			}
			n.add(entry{line: lineOf(v), node: item})
		}
	case *ast.MappingNode:
		err = b.fill(n, from.Values, depth)
	case *ast.MappingValueNode:
		err = b.fill(n, []*ast.MappingValueNode{from}, depth)
	case *ast.LiteralNode:
		n.kind, n.text, n.value = scalar, from.Value.Value, from.Value.Value
	case *ast.StringNode:
		n.kind, n.text, n.value = scalar, from.Value, from.Value
	case ast.ScalarNode:
		n.kind, n.text, n.value = scalar, from.GetToken().Value, from.GetValue()
	default:
		err = b.at(n.line, "this YAML construct is not supported; use plain keys, lists and values")
	}
	if err != nil {
		return nil, err
	}
	n.size += len(n.text) / 256 // so that aliases of a long text count for more
	if n.size > maxValues || n.height > maxDepth {
		return nil, b.at(lineOf(from), "aliases expand to more than %d values or %d levels", maxValues, maxDepth)
	}
	return n, nil
}

// fill makes n a mapping. Its own keys win over merged ones, and earlier merged ones over later.
func (b builder) fill(n *node, pairs []*ast.MappingValueNode, depth int) error {
	n.kind = mapping
	seen := map[string]int{}
	var merged []entry
	for _, pair := range pairs {
		key, err := b.build(pair.Key, depth+1)
		if err != nil {
			return err
		}
		if key.kind != scalar {
			return b.at(key.line, "a key must be plain text")
		}
		if first, ok := seen[key.text]; ok {
			return b.at(key.line, "the key %q is repeated; it first appears on line %d", key.text, first)
		}
		seen[key.text] = key.line
		value, err := b.build(pair.Value, depth+1)
		if err != nil {
			return err
		}
		switch {
		case pair.Key.Type() != ast.MergeKeyType:
			n.add(entry{key.text, key.line, value})
		case value.kind == list:
			merged = value.entries
		default:
			merged = []entry{{line: key.line, node: value}}
		}
	}
	for _, m := range merged {
		if m.kind != mapping {
			return b.at(m.line, "`<<` merges only mappings")
		}
		for _, e := range m.entries {
			if _, ok := seen[e.key]; !ok {
				seen[e.key] = e.line
				n.add(e)
			}
		}
	}
	return nil
}
