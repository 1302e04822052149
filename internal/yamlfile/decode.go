package yamlfile

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Decode fills the value that v points to, keeping what it holds as defaults.
//
// A list replaces its default, and a single value stands for a list of one. A map adds to its default.
// An empty value empties a list and leaves anything else alone. An `any` receives nil, bool, int64,
// float64, string, []any or map[string]any.
func Decode(file string, data []byte, v any) (*Source, error) {
	target := reflect.ValueOf(v)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return nil, fmt.Errorf("%s: cannot decode into %T", file, v)
	}
	text, err := Text(file, data)
	if err != nil {
		return nil, err
	}
	s := &Source{file: file, lines: map[string]int{}}
	root, err := s.parse(text)
	if err != nil {
		return nil, err
	}
	if err := s.decode(root, "", target.Elem()); err != nil {
		return nil, err
	}
	return s, nil
}

var unmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()

func isText(t reflect.Type) bool { return reflect.PointerTo(t).Implements(unmarshaler) }

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

func (s *Source) decode(n *node, path string, v reflect.Value) error {
	t := v.Type()
	switch {
	case n.kind == null:
		if t.Kind() == reflect.Slice && !isText(t) {
			v.Set(reflect.MakeSlice(t, 0, 0))
		}
		return nil
	case isText(t):
		if n.kind != scalar {
			return s.mismatch(n, path, "a single value")
		}
		if err := v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(n.text)); err != nil {
			return s.at(n.line, "%s: %w", path, err)
		}
		return nil
	}
	switch t.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			v.Set(reflect.New(t.Elem()))
		}
		return s.decode(n, path, v.Elem())
	case reflect.Interface:
		return s.decodeAny(n, path, v)
	case reflect.Slice:
		return s.decodeList(n, path, v)
	case reflect.Map, reflect.Struct:
		if n.kind != mapping {
			return s.mismatch(n, path, "a mapping of `key: value` pairs")
		}
		if t.Kind() == reflect.Map {
			return s.decodeMap(n, path, v)
		}
		return s.decodeStruct(n, path, v)
	}
	if want := setScalar(n, v); want != "" {
		return s.mismatch(n, path, want)
	}
	return nil
}

func (s *Source) mismatch(n *node, path, want string) error {
	if path == "" {
		path = "the file"
	}
	return s.at(n.line, "%s must be %s", path, want)
}

func (s *Source) child(e entry, path, key string, v reflect.Value) error {
	path = join(path, key)
	s.lines[path] = e.line
	return s.decode(e.node, path, v)
}

func (s *Source) decodeAny(n *node, path string, v reflect.Value) error {
	if n.kind == scalar {
		value := n.value
		if u, ok := value.(uint64); ok {
			value = int64(u)
			if u > math.MaxInt64 {
				value = float64(u)
			}
		}
		v.Set(reflect.ValueOf(value))
		return nil
	}
	into := reflect.New(reflect.TypeFor[map[string]any]()).Elem()
	if n.kind == list {
		into = reflect.New(reflect.TypeFor[[]any]()).Elem()
	}
	err := s.decode(n, path, into)
	v.Set(into)
	return err
}

func (s *Source) decodeList(n *node, path string, v reflect.Value) error {
	items := n.entries
	if n.kind != list {
		items = []entry{{line: n.line, node: n}}
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		if item.kind == null && v.Type().Elem().Kind() != reflect.Interface {
			return s.at(item.line, "%s has an empty item; fill it in or remove it", path)
		}
		if err := s.child(item, path, strconv.Itoa(i), v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Source) decodeMap(n *node, path string, v reflect.Value) error {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for _, e := range n.entries {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := s.decode(&node{kind: scalar, line: e.line, text: e.key, value: e.key}, path, key); err != nil {
			return err
		}
		if old := v.MapIndex(key); old.IsValid() {
			value.Set(old)
		}
		if err := s.child(e, path, e.key, value); err != nil {
			return err
		}
		v.SetMapIndex(key, value)
	}
	return nil
}

func (s *Source) decodeStruct(n *node, path string, v reflect.Value) error {
	known := fields(v.Type())
	for _, e := range n.entries {
		i := slices.IndexFunc(known, func(f reflect.StructField) bool { return f.Name == e.key })
		if i < 0 {
			return s.unknownKey(e, path, known)
		}
		if err := s.child(e, path, e.key, v.FieldByIndex(known[i].Index)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Source) unknownKey(e entry, path string, known []reflect.StructField) error {
	var names []string
	for _, f := range known {
		names = append(names, f.Name)
	}
	if path != "" {
		path = " in " + path
	}
	if near := Nearest(e.key, names); near != "" {
		return s.at(e.line, "unknown key %q%s; did you mean %q?", e.key, path, near)
	}
	return s.at(e.line, "unknown key %q%s; the keys here are %s", e.key, path, strings.Join(names, ", "))
}

// fields lists a struct's tagged fields, with Name set to the YAML key.
func fields(t reflect.Type) []reflect.StructField {
	var all []reflect.StructField
	for f := range t.Fields() {
		name, option, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		switch {
		case option == "inline":
			for _, inner := range fields(f.Type) {
				inner.Index = slices.Concat(f.Index, inner.Index)
				all = append(all, inner)
			}
		case name != "" && name != "-" && f.IsExported():
			f.Name = name
			all = append(all, f)
		}
	}
	return all
}

// setScalar stores n in v, or says what n should have been.
func setScalar(n *node, v reflect.Value) (want string) {
	number := strings.ReplaceAll(n.text, "_", "")
	switch {
	case v.Kind() == reflect.String:
		if n.kind != scalar {
			return "text; put it in quotes if it starts with [ or { or holds `: `"
		}
		v.SetString(n.text)
	case v.Kind() == reflect.Bool:
		switch strings.ToLower(n.text) {
		case "true", "yes", "on":
			v.SetBool(true)
		case "false", "no", "off":
			v.SetBool(false)
		default:
			return "true or false"
		}
	case v.CanInt():
		i, err := strconv.ParseInt(number, 10, v.Type().Bits())
		if err != nil {
			return "a whole number"
		}
		v.SetInt(i)
	case v.CanUint():
		u, err := strconv.ParseUint(number, 10, v.Type().Bits())
		if err != nil {
			return "a whole number, zero or more"
		}
		v.SetUint(u)
	case v.CanFloat():
		f, err := strconv.ParseFloat(number, v.Type().Bits())
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return "a number"
		}
		v.SetFloat(f)
	default:
		return "a " + v.Type().String() + ", which YAML cannot express"
	}
	return ""
}
