package tools

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/jsonscan"
	"github.com/glovebox-mcp/glovebox/internal/yamlfile"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// Args are a call's arguments. After Decode, every parameter has a value of its type.
type Args map[string]any

// Text gives a string argument.
func (a Args) Text(name string) string { value, _ := a[name].(string); return value }

func (a Args) integer(name string) int64  { value, _ := a[name].(int64); return value }
func (a Args) number(name string) float64 { value, _ := a[name].(float64); return value }
func (a Args) flag(name string) bool      { value, _ := a[name].(bool); return value }
func (a Args) list(name string) []string  { value, _ := a[name].([]string); return value }

// Param describes an argument.
type Param struct {
	Name, Doc string
	Type      policies.Type
	Required  bool
	Default   any
	Enum      []string
	aliases   map[string]string
	min, max  float64 // of a number, when max is set
	isPath    bool
	isBinary  bool // it may hold NUL
	pattern   *regexp.Regexp
}

const (
	mostListItems = 1000
	deepestArgs   = 32
)

var handleName = regexp.MustCompile(`^[\pL\pN][\pL\pN ._-]{0,63}$`)

// DefaultWorkspace is that of a call which names none.
const DefaultWorkspace = "default"

var sandboxParam = Param{Name: "sandbox", Type: policies.String, Default: DefaultWorkspace, pattern: handleName,
	Doc: "Which of your workspaces, by name or id. Pick a name for each separate task: other chats may share this server."}

func (p Param) schema() map[string]any {
	schema := map[string]any{"description": p.Doc, "type": map[policies.Type]string{
		policies.String: "string", policies.Int: "integer", policies.Number: "number", policies.Bool: "boolean",
		policies.StringList: "array", policies.StringMap: "object",
	}[p.Type]}
	switch {
	case p.Type == policies.StringList:
		schema["items"] = map[string]string{"type": "string"}
	case p.Type == policies.StringMap:
		schema["additionalProperties"] = map[string]string{"type": "string"}
	case p.Enum != nil:
		schema["enum"] = p.Enum
	}
	if p.Default != nil {
		schema["default"] = p.Default
	}
	return schema
}

// Decode coerces, defaults, canonicalises and checks a call's arguments, once for all who look at them.
func (t *Tool) Decode(raw json.RawMessage, scope *workspace.Scope) (Args, error) {
	given, err := decodeObject(raw)
	if err != nil {
		return nil, &Error{Invalid, "the arguments " + err.Error()}
	}
	if t.Server != "" {
		return given, nil
	}
	names := make([]string, len(t.Params))
	args := make(Args, len(t.Params))
	for i, p := range t.Params {
		names[i] = p.Name
	}
	for name := range given {
		if !slices.Contains(names, name) {
			hint := "it takes " + strings.Join(names, ", ")
			if nearest := yamlfile.Nearest(name, names); nearest != "" {
				hint = "did you mean " + nearest + "?"
			}
			return nil, &Error{Invalid, fmt.Sprintf("%s has no argument %.40q; %s", t.Name, name, hint)}
		}
	}
	for _, p := range t.Params {
		if args[p.Name], err = p.read(given[p.Name], scope); err != nil {
			return nil, &Error{Invalid, p.Name + " " + err.Error()}
		}
	}
	if t.Check != nil {
		return args, t.Check(args, scope)
	}
	return args, nil
}

func (p Param) read(value any, scope *workspace.Scope) (any, error) {
	// Some clients send an empty string for an argument that the model left out.
	if value == "" && !p.Required {
		value = nil
	}
	if value == nil {
		if p.Required {
			return nil, errors.New("is required")
		}
		if value = p.Default; value == nil {
			return zeroOf[p.Type], nil
		}
	}
	switch p.Type {
	case policies.String:
		return p.readText(value, scope)
	case policies.Bool:
		flag, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(fmt.Sprint(value))))
		if err != nil {
			return nil, errors.New("must be true or false")
		}
		return flag, nil
	case policies.Int, policies.Number:
		return p.readNumber(value)
	case policies.StringList:
		return p.readList(value, scope)
	}
	return p.readMap(value)
}

var zeroOf = map[policies.Type]any{
	policies.String: "", policies.Int: int64(0), policies.Number: 0.0, policies.Bool: false,
	policies.StringList: []string{}, policies.StringMap: map[string]string{},
}

func (p Param) readText(value any, scope *workspace.Scope) (string, error) {
	text, isText := value.(string)
	switch value.(type) {
	case int64, float64, bool:
		text, isText = fmt.Sprint(value), true
	}
	switch {
	case !isText:
		return "", errors.New("must be a string")
	case !p.isBinary && strings.ContainsRune(text, 0):
		return "", errors.New("can't hold a NUL character")
	case p.isPath:
		return canonicalPath(text, scope)
	case p.pattern != nil && !p.pattern.MatchString(text):
		return "", errors.New(
			"must be up to 64 letters, digits, spaces, dots, dashes and underscores, starting with a letter or digit",
		)
	case p.Enum != nil && !slices.Contains(p.Enum, text):
		text = strings.TrimSpace(text)
		text = cmp.Or(p.aliases[strings.ToLower(text)], text)
		if i := slices.IndexFunc(p.Enum, func(choice string) bool { return strings.EqualFold(choice, text) }); i >= 0 {
			return p.Enum[i], nil
		}
		return "", errors.New("must be one of " + strings.Join(p.Enum, ", "))
	}
	return text, nil
}

func (p Param) readNumber(value any) (any, error) {
	number, err := strconv.ParseFloat(strings.TrimSpace(fmt.Sprint(value)), 64)
	switch {
	case err != nil || math.IsNaN(number) || math.Abs(number) > 1<<53:
		return nil, errors.New("must be a number")
	case p.max != 0 && (number < p.min || number > p.max):
		return nil, fmt.Errorf("must be from %.0f to %.0f", p.min, p.max)
	case p.Type == policies.Number:
		return number, nil
	case number != math.Trunc(number):
		return nil, errors.New("must be a whole number")
	}
	return int64(number), nil
}

// unwrap reads an array or object that was sent as a string of JSON.
func unwrap(value any, opener string) any {
	if text, isText := value.(string); isText && strings.HasPrefix(strings.TrimSpace(text), opener) {
		if inner, err := decodeJSON([]byte(text)); err == nil {
			return inner
		}
	}
	return value
}

func (p Param) readList(value any, scope *workspace.Scope) ([]string, error) {
	items, isList := unwrap(value, "[").([]any)
	if !isList {
		items = []any{value}
	}
	if len(items) > mostListItems || p.Required && len(items) == 0 {
		return nil, fmt.Errorf("must have 1 to %d items", mostListItems)
	}
	list := make([]string, len(items))
	for i, item := range items {
		var err error
		if list[i], err = p.readText(item, scope); err != nil {
			return nil, fmt.Errorf("item %d %w", i+1, err)
		}
	}
	return list, nil
}

func (p Param) readMap(value any) (map[string]string, error) {
	object, isObject := unwrap(value, "{").(map[string]any)
	if !isObject || len(object) > mostListItems {
		return nil, errors.New("must be an object of strings")
	}
	texts := map[string]string{}
	for key, item := range object {
		var err error
		if texts[key], err = p.readText(item, nil); err != nil {
			return nil, fmt.Errorf("%.40q %w", key, err)
		}
	}
	return texts, nil
}

func decodeObject(raw json.RawMessage) (map[string]any, error) {
	if len(bytes.TrimSpace(raw)) == 0 {
		return map[string]any{}, nil
	}
	value, err := decodeJSON(raw)
	if err != nil {
		return nil, err
	}
	if value == nil {
		return map[string]any{}, nil
	}
	object, isObject := unwrap(value, "{").(map[string]any)
	if !isObject {
		return nil, errors.New("must be an object")
	}
	return object, nil
}

// decodeJSON refuses a repeated key, which two readers could take differently.
func decodeJSON(raw []byte) (any, error) {
	const mostItems = 100 * mostListItems
	err := jsonscan.Check(raw, jsonscan.Rules{MaxDepth: deepestArgs, MaxValues: mostItems, UniqueKeys: true})
	repeated, isRepeated := errors.AsType[*jsonscan.RepeatedKeyError](err)
	switch {
	case isRepeated:
		return nil, fmt.Errorf("have the key %.40q twice", repeated.Key)
	case errors.Is(err, jsonscan.ErrTooDeep):
		return nil, fmt.Errorf("are nested more than %d deep", deepestArgs)
	case errors.Is(err, jsonscan.ErrTooMany):
		return nil, fmt.Errorf("hold more than %d items", mostItems)
	case err != nil:
		return nil, fmt.Errorf("are %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, errors.New("are not valid JSON")
	}
	return convertNumbers(value)
}

// convertNumbers makes each json.Number an int64 if it is one, and a float64 otherwise.
func convertNumbers(value any) (_ any, err error) {
	switch value := value.(type) {
	case json.Number:
		if whole, err := value.Int64(); err == nil {
			return whole, nil
		}
		return value.Float64()
	case []any:
		for i, item := range value {
			value[i], err = convertNumbers(item)
			if err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for key, item := range value {
			value[key], err = convertNumbers(item)
			if err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}
