package yamlfile

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/glovebox-mcp/glovebox/internal/units"
)

type mount struct {
	Path string `yaml:"path"`
	Mode string `yaml:"mode" enum:"ro,rw"`
}

type settings struct {
	Name   string           `yaml:"name" doc:"What to call it."`
	Pool   int              `yaml:"pool"`
	CPUs   float64          `yaml:"cpus"`
	On     *bool            `yaml:"on"`
	Memory units.Size       `yaml:"memory"`
	Hosts  []string         `yaml:"hosts"`
	Mounts map[string]mount `yaml:"mounts"`
	Extra  any              `yaml:"extra"`
}

const clean = `# settings
---
name: 1.10
on: no
memory: 512 MB
hosts: a.test
mounts:
  data: &base {path: /data, mode: ro}
  app:
    <<: *base
    path: |-
      /app
extra: {n: 1, list: [true, 1.5, "2", null]}
`

func TestEncodingsDecodeAlike(t *testing.T) {
	wide := func(order binary.AppendByteOrder, text string) (data []byte) {
		for _, code := range utf16.Encode([]rune(text)) {
			data = order.AppendUint16(data, code)
		}
		return data
	}
	want := settings{
		Name: "1.10", Pool: 2, On: new(false), Memory: 512 << 20, Hosts: []string{"a.test"},
		Mounts: map[string]mount{"data": {"/data", "ro"}, "app": {"/app", "ro"}},
		Extra:  map[string]any{"n": int64(1), "list": []any{true, 1.5, "2", nil}},
	}
	for name, data := range map[string][]byte{
		"clean": []byte(clean), "BOM and CRLF": []byte("\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")),
		"UTF-16LE": wide(binary.LittleEndian, "\ufeff"+clean), "UTF-16BE": wide(binary.BigEndian, clean),
	} {
		got := settings{Pool: 2, Hosts: []string{"x", "y"}}
		source, err := Decode("f", data, &got)
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s: got %+v, %v", name, got, err)
		}
		if err := source.Errorf("mounts.app.hide.3", "no"); err.Error() != "f:9: no" {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEmptyValues(t *testing.T) {
	for text, hosts := range map[string]int{"": 1, "# nothing\n": 1, "---\n": 1, "pool:\nhosts:\n": 0} {
		got := settings{Pool: 2, Hosts: []string{"*"}}
		if _, err := Decode("f", []byte(text), &got); err != nil || got.Pool != 2 || len(got.Hosts) != hosts {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	if err := (*Source)(nil).Errorf("a", "plain"); err.Error() != "plain" {
		t.Error(err)
	}
}

func TestErrorsNameLineAndCause(t *testing.T) {
	bomb := "extra:\n  a0: &a0 [x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("  a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		"name: a\nmemroy: 1":                  `f:2: unknown key "memroy"; did you mean "memory"?`,
		"mounts:\n  a:\n    zzz: 1":           `f:3: unknown key "zzz" in mounts.a; the keys here are path, mode`,
		"pool: 1\npool: 2":                    `f:2: the key "pool" is repeated`,
		"mounts: {a: {}, a: {}}":              `f:1: the key "a" is repeated`,
		"mounts:\n  a:\u00a0{}":               "f:2: the line has a no-break space",
		"```yaml\nmounts: {}\n```":            "f:1: this is a Markdown fence",
		"mounts:\n\ta: {}":                    "f:2: the line is indented with a tab",
		"mounts:\n  \ta: {}":                  "f:2: the line is indented with a tab",
		"pool: 1\n---\npool: 2":               "f:3: a second YAML document",
		"pool: 1\n---\n---\npool: 2":          "f:4: a second YAML document",
		"pool: many":                          "f:1: pool must be a whole number",
		"cpus: nan":                           "f:1: cpus must be a number",
		"on: maybe":                           "f:1: on must be true or false",
		"\nmemory: lots":                      `f:2: memory: "lots" is not a size`,
		"name: !file.protected":               "f:1: YAML reads a leading ! as a tag",
		"hosts:\n  - *.a.test":                "f:2: YAML reads a leading * as an alias",
		"hosts:\n  - a\n  -\n":                "f:3: hosts has an empty item",
		"extra: &a [*a]":                      "f:1: YAML reads a leading *",
		"name: [a]":                           "f:1: name must be text",
		"name: \"a\" in b":                    "f:1: ",
		"- a":                                 "f:1: the file must be a mapping",
		"pool: 1\nname: \xe9":                 "f:2: the text is not UTF-8",
		"extra: " + strings.Repeat("[", 5000): "f:1: values are nested",
		strings.Repeat("#", MaxBytes+1):       "f: the file is larger",
		bomb:                                  "f:10: aliases expand",
	} {
		if _, err := Decode("f", []byte(text), new(settings)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestNearest(t *testing.T) {
	known := []string{"path", "paths", "timeout_seconds", "mode"}
	for word, want := range map[string]string{"pth": "path", "MODE": "mode", "mdoe": "mode", "timeout": "timeout_seconds", "colour": "", "": ""} {
		if got := Nearest(word, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}

func TestSchemaAndReference(t *testing.T) {
	var schema struct {
		AdditionalProperties *bool
		Properties           map[string]map[string]any
	}
	if err := json.Unmarshal(Schema("Settings", settings{}), &schema); err != nil {
		t.Fatal(err)
	}
	if *schema.AdditionalProperties || schema.Properties["pool"]["type"] != "integer" ||
		schema.Properties["name"]["description"] != "What to call it." {
		t.Errorf("schema: %+v", schema)
	}
	keys := Reference(&settings{Memory: 1 << 30, Hosts: []string{"*"}})
	for _, want := range []Key{
		{"memory", "size", "1GiB", ""}, {"hosts", "list of string", `["*"]`, ""}, {"mounts.NAME.mode", "ro, rw", "", ""},
	} {
		if !slices.Contains(keys, want) {
			t.Errorf("%+v is not in %+v", want, keys)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(clean))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Decode("f", data, new(settings)); err != nil && !strings.HasPrefix(err.Error(), "f:") {
			t.Errorf("the error cites no file: %v", err)
		}
	})
}
