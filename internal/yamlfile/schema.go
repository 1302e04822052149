package yamlfile

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
)

// Schema returns a JSON Schema for the files that decode into v, whose type must not be recursive.
func Schema(title string, v any) []byte {
	root := schemaOf(reflect.TypeOf(v), "")
	root["$schema"] = "http://json-schema.org/draft-07/schema#"
	root["title"] = title
	text, _ := json.MarshalIndent(root, "", "  ") // maps of strings always encode
	return append(text, '\n')
}

type object = map[string]any

func schemaOf(t reflect.Type, enum string) object {
	switch {
	case t.Kind() == reflect.Pointer:
		return schemaOf(t.Elem(), enum)
	case t.Kind() == reflect.Slice && !isText(t):
		item := schemaOf(t.Elem(), enum)
		if t.Elem().Kind() == reflect.Struct && !isText(t.Elem()) {
			return object{"type": "array", "items": item}
		}
		return object{"anyOf": []any{object{"type": "array", "items": item}, item}}
	case t.Kind() == reflect.Map && !isText(t):
		return object{"type": "object", "additionalProperties": schemaOf(t.Elem(), enum)}
	case enum != "":
		return object{"type": "string", "enum": strings.Split(enum, ",")}
	case isText(t):
		return object{"type": []string{"string", "number"}}
	case t.Kind() == reflect.Interface:
		return object{}
	case t.Kind() == reflect.Struct:
		properties := object{}
		for _, f := range fields(t) {
			p := schemaOf(f.Type, f.Tag.Get("enum"))
			if doc := f.Tag.Get("doc"); doc != "" {
				p["description"] = doc
			}
			properties[f.Name] = p
		}
		return object{"type": "object", "properties": properties, "additionalProperties": false}
	}
	return object{"type": typeName(t, "")}
}

// Key describes one setting. In Path, NAME stands for a map's key and [] for a list's item.
type Key struct{ Path, Type, Default, Doc string }

// Reference lists the settings of the struct v in order, with v's values as the defaults.
// A key that only groups others is left out.
func Reference(v any) []Key { return reference("", reflect.ValueOf(v)) }

func reference(path string, v reflect.Value) []Key {
	v = follow(v)
	switch {
	case isText(v.Type()):
	case v.Kind() == reflect.Slice:
		return reference(path+"[]", reflect.Zero(v.Type().Elem()))
	case v.Kind() == reflect.Map:
		return reference(join(path, "NAME"), reflect.Zero(v.Type().Elem()))
	case v.Kind() == reflect.Struct:
		var keys []Key
		for _, f := range fields(v.Type()) {
			at, value := join(path, f.Name), v.FieldByIndex(f.Index)
			if t := follow(value).Type(); t.Kind() != reflect.Struct || isText(t) {
				keys = append(keys, Key{at, typeName(t, f.Tag.Get("enum")), defaultText(value), f.Tag.Get("doc")})
			}
			keys = append(keys, reference(at, value)...)
		}
		return keys
	}
	return nil
}

// follow looks through pointers, taking the zero value for a nil one.
func follow(v reflect.Value) reflect.Value {
	for v.Kind() == reflect.Pointer {
		if v.IsNil() {
			v = reflect.New(v.Type().Elem())
		}
		v = v.Elem()
	}
	return v
}

func typeName(t reflect.Type, enum string) string {
	zero := follow(reflect.Zero(t))
	t = zero.Type()
	switch {
	case t.Kind() == reflect.Slice && !isText(t):
		return "list of " + typeName(t.Elem(), enum)
	case t.Kind() == reflect.Map && !isText(t):
		return "map of " + typeName(t.Elem(), enum)
	case enum != "":
		return strings.ReplaceAll(enum, ",", ", ")
	case isText(t):
		return strings.ToLower(t.Name())
	case t.Kind() == reflect.Struct:
		return "mapping"
	case t.Kind() == reflect.Interface:
		return "any"
	case t.Kind() == reflect.Bool:
		return "boolean"
	case zero.CanInt(), zero.CanUint():
		return "integer"
	case zero.CanFloat():
		return "number"
	}
	return "string"
}

func defaultText(v reflect.Value) string {
	if v.IsZero() && v.Kind() != reflect.Bool {
		return ""
	}
	v = follow(v)
	if m, ok := v.Interface().(encoding.TextMarshaler); ok {
		text, _ := m.MarshalText()
		return string(text)
	}
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		if v.Len() == 0 {
			return ""
		}
		text, _ := json.Marshal(v.Interface())
		return string(text)
	}
	return fmt.Sprint(v.Interface())
}
