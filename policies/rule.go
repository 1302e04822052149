package policies

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

type ruleSpec struct {
	Name     string   `yaml:"name" doc:"Shown in refusals and records. Unique within the file."`
	On       []string `yaml:"on" enum:"call,egress,change,export,result" doc:"The events that the rule judges. Call when absent."`
	Tools    []string `yaml:"tools" doc:"Tool names, or prefixes that end in *. When absent, every tool that the condition fits."`
	When     string   `yaml:"when" doc:"A CEL condition. When absent, the rule always matches."`
	Effect   string   `yaml:"effect" enum:"allow,ask,deny" doc:"What happens when the rule matches."`
	Message  string   `yaml:"message" doc:"Shown to the agent or to the approver."`
	Approver string   `yaml:"approver" enum:"user,operator" doc:"Who may answer an ask. With operator, the client's user may not."`
}

type rule struct {
	Decision
	line  int
	on    []string
	tools []string // nil selects all
}

func (r *rule) selects(tool string) bool {
	for _, pattern := range r.tools {
		if selects(pattern, tool) {
			return true
		}
	}
	return r.tools == nil
}

// strength orders the rules that do not deny, so that no rule can waive another's need for the operator.
func (r *rule) strength() int {
	switch {
	case r.Operator:
		return 2
	case r.Effect == Ask:
		return 1
	}
	return 0
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func (l *loader) addRule(index int, spec ruleSpec) (err error) {
	path := "rules." + strconv.Itoa(index)
	r := &rule{line: l.Line(path)}
	r.Rule, r.Message = cmp.Or(spec.Name, "rule-"+strconv.Itoa(index+1)), strings.TrimSpace(spec.Message)
	if r.Rule == defaultRule || slices.ContainsFunc(l.rules, func(o *rule) bool { return o.Rule == r.Rule }) {
		return l.Errorf(path+".name", "the name %q is taken; give this rule another", r.Rule)
	}
	// A key left empty by mistake must not widen the rule to everything.
	for _, key := range []struct {
		name string
		size int
	}{{"on", len(spec.On)}, {"tools", len(spec.Tools)}, {"when", len(strings.TrimSpace(spec.When))}, {"approver", len(spec.Approver)}} {
		if key.size == 0 && l.Has(path+"."+key.name) {
			return l.Errorf(path+"."+key.name, "`%s` is empty; fill it in or remove it", key.name)
		}
	}
	if r.Effect, err = l.effect(path+".effect", spec.Effect); err != nil {
		return err
	}
	if err := l.setApprover(r, path+".approver", spec.Approver); err != nil {
		return err
	}
	if err := l.setEvents(r, path+".on", spec.On); err != nil {
		return err
	}
	if err := l.setTools(r, path+".tools", spec.Tools); err != nil {
		return err
	}
	if err := l.bind(r, spec.When); err != nil {
		return l.Errorf(path+".when", "rule %s: %w", r.Rule, err)
	}
	l.rules = append(l.rules, r)
	return nil
}

func (l *loader) setApprover(r *rule, path, approver string) error {
	if approver == "" {
		return nil
	}
	if r.Effect != Ask {
		return l.Errorf(path, "`approver` goes only with `effect: ask`")
	}
	approver, err := l.choice(path, approver, []string{"user", "operator"})
	r.Operator = approver == "operator"
	return err
}

func (l *loader) setEvents(r *rule, path string, on []string) error {
	if len(on) == 0 {
		on = []string{onCall}
	}
	for _, word := range on {
		event, err := l.choice(path, word, events)
		if err != nil {
			return err
		}
		if event == onResult && r.Effect == Ask {
			return l.Errorf(
				path,
				"a result cannot wait for approval, as its call has run; use `effect: deny`, or ask on the call",
			)
		}
		if !slices.Contains(r.on, event) {
			r.on = append(r.on, event)
		}
	}
	return nil
}

func (l *loader) setTools(r *rule, path string, tools []string) error {
	for i, name := range tools {
		_, known := l.catalog.key(name)
		if name != "*" && !known && !slices.ContainsFunc(l.tools, func(key string) bool { return selects(name, key) }) ||
			strings.Contains(strings.TrimSuffix(name, "*"), "*") {
			return l.Errorf(path+"."+strconv.Itoa(i), "there is no tool %q%s", name, suggest(name, l.tools))
		}
	}
	if !slices.Contains(tools, "*") {
		r.tools = tools
	}
	return nil
}

// keys returns the catalog's keys under which r may select a tool.
func (l *loader) keys(r *rule) []string {
	return slices.DeleteFunc(slices.Clone(l.tools), func(key string) bool {
		return !r.selects(key) && !slices.ContainsFunc(r.tools, func(name string) bool {
			covering, _ := l.catalog.key(name)
			return covering == key
		})
	})
}

// bind compiles r's condition for each event and tool that it applies to.
func (l *loader) bind(r *rule, when string) (err error) {
	var e *expression
	if when != "" {
		if e, err = parse(when); err != nil {
			return err
		}
	}
	for _, on := range r.on {
		if e != nil && hasArguments(on) && (len(e.args) > 0 || e.wholeArgs) {
			if err := l.bindByTool(r, on, e); err != nil {
				return err
			}
			continue
		}
		b := binding{rule: r}
		if e != nil {
			if b.when, err = l.compile(e, on, "", nil); err != nil {
				return err
			}
		}
		keys := []string{""}
		if hasArguments(on) {
			keys = l.keys(r)
		}
		for _, key := range keys {
			l.bound[slot{on, key}] = append(l.bound[slot{on, key}], b)
		}
	}
	return nil
}

func (l *loader) bindByTool(r *rule, on string, e *expression) error {
	var fits bool
	var compileErr error
	for _, key := range l.keys(r) {
		b := binding{rule: r}
		err := e.missingArgument(key, l.catalog[key])
		if err == nil {
			if b.when, err = l.compile(e, on, key, l.catalog[key]); err != nil {
				compileErr = fmt.Errorf("for %s: %w", key, err)
				err = compileErr
			}
		}
		if err != nil && r.tools != nil {
			return err
		} else if err != nil {
			continue
		}
		// Any name type-checks against untyped arguments, so such a fit cannot vouch for its spelling.
		if isPattern(key) && r.tools == nil && !e.wholeArgs {
			b.needs = e.args
		} else {
			fits = true
		}
		l.bound[slot{on, key}] = append(l.bound[slot{on, key}], b)
	}
	if fits {
		return nil
	}
	if err := e.missingArgument("", l.catalog.arguments()); err != nil {
		return err
	}
	return cmp.Or(
		compileErr,
		fmt.Errorf("no one tool has all the arguments %s; write a rule for each tool", strings.Join(e.args, ", ")),
	)
}

// A compilation identifies a program. Tools that type the arguments in use alike share one.
type compilation struct{ text, on, signature string }

func (l *loader) compile(e *expression, on, key string, args map[string]Type) (*program, error) {
	id := compilation{text: e.text, on: on}
	used := map[string]Type{}
	if isPattern(key) {
		id.signature, used = "*", nil
	} else if key != "" {
		for _, name := range e.args {
			used[name] = args[name]
			id.signature += string(args[name]) + " "
		}
	}
	if p := l.programs[id]; p != nil {
		return p, nil
	}
	p, err := e.condition(eventEnvironment(on).withArguments(used))
	if err != nil {
		return nil, err
	}
	l.programs[id] = p
	l.readsUsage = l.readsUsage || p.readsUsage()
	return p, nil
}
