package policies

import (
	"fmt"
	"slices"
)

const defaultRule = "default"

// Policy is a loaded policy file.
type Policy struct {
	name, text, hash string
	catalog          Catalog
	fallback         Effect
	rules            []*rule
	bound            map[slot][]binding
	withhold         *program
	readsUsage       bool
	tests            []Test
}

// A slot holds the rules for one event and one key of the catalog. Events that have no
// arguments may also have no tool, as between calls, so their rules share the key "".
type slot struct{ on, key string }

// A binding is a rule compiled for one slot.
type binding struct {
	*rule
	when  *program // nil is always true
	needs []string // arguments without which the rule does not apply
}

func (b *binding) applies(in *Input) bool {
	for _, name := range b.needs {
		if _, ok := in.Args[name]; !ok {
			return false
		}
	}
	return b.selects(in.Tool)
}

// bindings returns the rules that may apply to in, and the scope to evaluate them in.
func (p *Policy) bindings(in *Input) ([]binding, *scope, error) {
	on := in.event()
	if !slices.Contains(events, on) {
		return nil, nil, fmt.Errorf("the policy knows no event %.64q", on)
	}
	key, known := p.catalog.key(in.Tool)
	external := isPattern(key)
	if !hasArguments(on) {
		key = ""
	} else if !known {
		return nil, nil, fmt.Errorf("the policy knows no tool %.64q", in.Tool)
	}
	bound := p.bound[slot{on, key}]
	if len(bound) == 0 {
		return nil, nil, nil
	}
	return bound, newScope(in, external), nil
}

// Decide judges one event. The file's `default:` governs calls. Other events are allowed
// unless a rule says otherwise, since token and config have bounded them already.
func (p *Policy) Decide(in *Input) Decision {
	bound, scope, err := p.bindings(in)
	if err != nil {
		return Decision{Effect: Deny, Rule: defaultRule, Message: err.Error()}
	}
	var strongest *rule
	for i := range bound {
		b := &bound[i]
		if !b.applies(in) {
			continue
		}
		matched, err := b.when.holds(scope)
		switch {
		case err != nil:
			return Decision{Effect: Deny, Rule: b.Rule, Message: p.failure(in, err)}
		case !matched:
		case b.Effect == Deny:
			return b.Decision
		case strongest == nil || b.strength() > strongest.strength():
			strongest = b.rule
		}
	}
	switch {
	case strongest != nil:
		return strongest.Decision
	case in.event() != onCall || p.fallback == Allow:
		return Decision{Effect: Allow, Rule: defaultRule}
	}
	return Decision{Effect: p.fallback, Rule: defaultRule, Message: "no rule of the policy allows this call"}
}

func (p *Policy) failure(in *Input, err error) string {
	const message = "the rule could not be evaluated"
	if p.Withholds(in.Sandbox) {
		return message // the cause may quote an argument, and messages are recorded
	}
	return fmt.Sprintf("%s: %.200s", message, err)
}

// Explain tells what each rule makes of an event, in the file's order.
func (p *Policy) Explain(in *Input) []Match {
	bound, scope, refused := p.bindings(in)
	matches := make([]Match, len(p.rules))
	for i, r := range p.rules {
		m := Match{Rule: r.Rule, Line: r.line, Effect: r.Effect}
		at := slices.IndexFunc(bound, func(b binding) bool { return b.rule == r })
		switch {
		case refused != nil:
			m.Why = refused.Error()
		case !slices.Contains(r.on, in.event()):
			m.Why = "it is for another event"
		case !r.selects(in.Tool):
			m.Why = "it is for other tools"
		case at < 0 || !bound[at].applies(in):
			m.Why = "its condition does not fit this tool's arguments"
		case bound[at].when == nil:
			m.Matched, m.Why = true, "it has no condition"
		default:
			when := bound[at].when
			matched, err := when.holds(scope)
			m.Matched, m.Why = matched, fmt.Sprintf("its condition is %t%s", matched, scope.describe(when.reads))
			if err != nil {
				m.Effect, m.Matched, m.Why = Deny, true, fmt.Sprintf(
					"its condition could not be evaluated, which denies: %.200s",
					err,
				)
			}
		}
		matches[i] = m
	}
	return matches
}

// Withholds reports whether nothing of a sandbox's data may be stored. An error withholds.
func (p *Policy) Withholds(s Sandbox) bool {
	if p.withhold == nil {
		return false
	}
	matched, err := p.withhold.holds(newScope(&Input{Sandbox: s}, false))
	return matched || err != nil
}

// ReadsUsage reports whether any rule needs Input.Usage.
func (p *Policy) ReadsUsage() bool { return p.readsUsage }

// Hash returns the SHA-256 of Text, in hex.
func (p *Policy) Hash() string { return p.hash }

// Text returns the file's content as UTF-8 with "\n" line ends.
func (p *Policy) Text() string { return p.text }

// Name returns the preset's name or the file's path.
func (p *Policy) Name() string { return p.name }

// Tests returns the file's tests. Loading does not run them.
func (p *Policy) Tests() []Test { return slices.Clone(p.tests) }
