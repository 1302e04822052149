// Package install adds Glovebox to the settings of MCP clients, and removes it.
//
// A file is edited as text, so that all outside Glovebox's entry stays byte for
// byte. The result is parsed again and must mean what was intended; otherwise,
// or if the file can't be parsed at all, it is left alone. A changed file is
// first copied to a backup and then replaced in one step. No error quotes the
// file, which often holds keys.
package install

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	serverName = "glovebox"
	bom        = "\ufeff"
)

// Entry is how a client starts the server. Command should be an absolute path.
type Entry struct {
	Command string
	Args    []string
	Env     map[string]string
}

// Outcome says what Add or Remove did.
type Outcome struct {
	Path    string
	Backup  string // "" when the file is new or unchanged
	Next    string // what the user does now
	Changed bool
}

// tree is a decoded file, or an object in one.
type tree = map[string]any

// format edits one syntax. set and remove take text that decode accepts, and a
// path of keys.
type format interface {
	decode(text string) (tree, error)
	set(text string, path []string, value any) (string, error)
	remove(text string, path []string) (string, error)
}

// remoteKeys would make a client connect somewhere instead of starting Command.
var remoteKeys = []string{"url", "httpUrl", "headers", "http_headers", "env_http_headers", "bearer_token_env_var"}

// Snippet returns the settings file that Add would write if there were none.
func Snippet(client string, e Entry) (string, error) {
	c, err := lookup(client)
	if err != nil {
		return "", err
	}
	return c.add("", e)
}

// Add writes the entry. Of one that exists it keeps the other keys and
// variables, since dropping a token that the user put there would widen access.
func Add(client string, e Entry) (Outcome, error) {
	c, err := lookup(client)
	if err != nil {
		return Outcome{}, err
	}
	outcome, err := c.edit(func(text string) (string, error) { return c.add(text, e) })
	if err == nil {
		outcome.Next = c.next
	}
	return outcome, err
}

// Remove deletes the entry. It is no error if there is none.
func Remove(client string) (Outcome, error) {
	c, err := lookup(client)
	if err != nil {
		return Outcome{}, err
	}
	outcome, err := c.edit(c.remove)
	if outcome.Changed {
		outcome.Next = "Restart " + c.title + "."
	}
	return outcome, err
}

func (c client) edit(change func(string) (string, error)) (Outcome, error) {
	path, err := Path(c.name)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Path: path}
	f, err := open(path)
	if err != nil {
		return outcome, err
	}
	before, marked := strings.CutPrefix(f.text, bom)
	after, err := change(before)
	if err != nil {
		return outcome, fmt.Errorf(
			"%s was left alone: %w; correct it, or edit it by hand with the help of `glovebox install %s --print`",
			path,
			err,
			c.name,
		)
	}
	if after == before {
		return outcome, nil
	}
	if marked {
		after = bom + after
	}
	outcome.Backup, err = f.replace(after)
	outcome.Changed = err == nil
	return outcome, err
}

func (c client) add(text string, e Entry) (string, error) {
	if e.Command == "" {
		return "", errors.New("the entry has no command")
	}
	d, err := c.read(text)
	if err != nil {
		return "", err
	}
	fields, env := tree{"command": e.Command}, tree{}
	args := make([]any, len(e.Args))
	for i, arg := range e.Args {
		args[i] = arg
	}
	fields["args"] = args
	for name, value := range e.Env {
		env[name] = value
	}
	if len(env) > 0 {
		fields["env"] = env
	}
	if old, _ := d.servers[serverName].(tree); c.typed || old["type"] != nil {
		fields["type"] = "stdio"
	}
	d.merge(d.servers, []string{c.servers, serverName}, fields)
	for _, key := range remoteKeys {
		d.drop(d.servers[serverName].(tree), []string{c.servers, serverName, key})
	}
	return d.result()
}

func (c client) remove(text string) (string, error) {
	d, err := c.read(text)
	if err != nil {
		return "", err
	}
	d.drop(d.servers, []string{c.servers, serverName})
	return d.result()
}

// draft makes each change twice, to the text and to its meaning, and keeps the first error.
type draft struct {
	client
	text          string
	root, servers tree
	err           error
}

func (c client) read(text string) (*draft, error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return nil, errors.New("it is not UTF-8 text")
	}
	root, err := c.format.decode(text)
	if err != nil {
		return nil, err
	}
	if root[c.servers] == nil {
		root[c.servers] = tree{}
	}
	servers, ok := root[c.servers].(tree)
	if !ok {
		return nil, fmt.Errorf("%q doesn't map names to servers", c.servers)
	}
	return &draft{client: c, text: text, root: root, servers: servers}, nil
}

// merge sets path, whose last key is in parent, and descends where both values are objects.
func (d *draft) merge(parent tree, path []string, value any) {
	key := path[len(path)-1]
	old, had := parent[key].(tree)
	if fields, ok := value.(tree); ok && had {
		for _, name := range orderedKeys(fields) {
			d.merge(old, append(slices.Clip(path), name), fields[name])
		}
		return
	}
	if d.err == nil && !reflect.DeepEqual(parent[key], value) {
		d.text, d.err = d.format.set(d.text, path, value)
	}
	parent[key] = value
}

func (d *draft) drop(parent tree, path []string) {
	key := path[len(path)-1]
	if _, had := parent[key]; had && d.err == nil {
		d.text, d.err = d.format.remove(d.text, path)
		delete(parent, key)
	}
}

func (d *draft) result() (string, error) {
	if d.err != nil {
		return "", d.err
	}
	if again, err := d.read(d.text); err != nil || !reflect.DeepEqual(again.root, d.root) {
		return "", errors.New("it is laid out in a way that can't be edited safely")
	}
	return d.text, nil
}

// orderedKeys puts an entry's keys in their usual order, and others in alphabetical.
func orderedKeys(t tree) []string {
	rank := map[string]int{"type": -2, "command": -1}
	keys := slices.Sorted(maps.Keys(t))
	slices.SortStableFunc(keys, func(a, b string) int { return rank[a] - rank[b] })
	return keys
}

// nest puts value beneath the keys of path.
func nest(path []string, value any) any {
	for _, key := range slices.Backward(path) {
		value = tree{key: value}
	}
	return value
}

// newlineOf returns the line ending that text starts with.
func newlineOf(text string) string {
	if first, _, _ := strings.Cut(text, "\n"); strings.HasSuffix(first, "\r") {
		return "\r\n"
	}
	return "\n"
}
