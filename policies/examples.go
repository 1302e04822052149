package policies

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

type testSpec struct {
	Name    string         `yaml:"name" doc:"Shown when the test fails."`
	On      string         `yaml:"on" enum:"call,egress,change,export,result" doc:"The event. Call when absent."`
	Tool    string         `yaml:"tool" doc:"The tool that is called."`
	Args    map[string]any `yaml:"args" doc:"Its arguments, as a client would send them."`
	Caller  Caller         `yaml:"caller"`
	Sandbox Sandbox        `yaml:"sandbox"`
	Usage   Usage          `yaml:"usage"`
	Now     time.Time      `yaml:"now" doc:"An RFC 3339 time. The present when absent."`
	Egress  *Egress        `yaml:"egress"`
	File    *File          `yaml:"file"`
	Result  *Result        `yaml:"result"`
	Expect  string         `yaml:"expect" enum:"allow,ask,deny" doc:"The decision that the policy must reach."`
}

func (l *loader) addTest(path string, spec testSpec) error {
	expect, err := l.effect(path+".expect", spec.Expect)
	if err != nil {
		return err
	}
	on, err := l.choice(path+".on", cmp.Or(spec.On, onCall), events)
	if err != nil {
		return err
	}
	if spec.Tool != "" || hasArguments(on) {
		if err := l.checkCall(path, spec); err != nil {
			return err
		}
	}
	// Otherwise a test that expects a denial could pass on an evaluation error.
	for _, part := range []struct {
		name          string
		given, needed bool
	}{
		{"egress", spec.Egress != nil, on == onEgress},
		{"file", spec.File != nil, on == onChange || on == onExport},
		{"result", spec.Result != nil, on == onResult},
	} {
		if part.needed && !part.given {
			return l.Errorf(path, "a test with `on: %s` needs `%s`", on, part.name)
		} else if part.given && !part.needed {
			return l.Errorf(path+"."+part.name, "`%s` does not go with `on: %s`; set `on` to its event", part.name, on)
		}
	}
	if e := spec.Egress; e != nil && !l.Has(path+".egress.visible") {
		e.Visible = e.Method != "" || e.Path != ""
	}
	l.tests = append(l.tests, Test{Name: spec.title(on), Line: l.Line(path), Expect: expect, Input: Input{
		On: on, Tool: spec.Tool, Args: spec.Args, Caller: spec.Caller, Sandbox: spec.Sandbox, Usage: spec.Usage,
		Now: spec.Now, Egress: spec.Egress, File: spec.File, Result: spec.Result,
	}})
	return nil
}

func (l *loader) checkCall(path string, spec testSpec) error {
	if spec.Tool == "" {
		return l.Errorf(path, "the test needs `tool`")
	}
	key, ok := l.catalog.key(spec.Tool)
	if !ok {
		return l.Errorf(path+".tool", "there is no tool %q%s", spec.Tool, suggest(spec.Tool, l.tools))
	}
	for _, name := range sortedKeys(spec.Args) {
		if _, ok := l.catalog[key][name]; !ok && !isPattern(key) {
			return l.Errorf(path+".args."+name, "%s has no argument %q%s", key, name, suggest(name, sortedKeys(l.catalog[key])))
		}
	}
	return nil
}

// title returns the test's name, or makes one from its input.
func (spec testSpec) title(on string) string {
	switch {
	case spec.Name != "":
		return spec.Name
	case spec.Egress != nil:
		return on + " " + spec.Egress.Host
	case spec.File != nil:
		return on + " " + spec.File.Path
	case spec.Result != nil:
		return on + " of " + spec.Tool
	case len(spec.Args) == 0:
		return spec.Tool
	}
	var args strings.Builder
	encoder := json.NewEncoder(&args)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(spec.Args) != nil {
		return spec.Tool
	}
	return fmt.Sprintf("%s %.80s", spec.Tool, strings.TrimSpace(args.String()))
}
