package policies

import (
	"errors"
	"fmt"
	"slices"
	"sync"
)

const maxCachedConditions = 1024

// Conditions evaluates the `when` of tokens. It is safe for concurrent use.
//
// A condition sees what a rule on a call sees. It may name the arguments of any tool, since one condition
// covers all of a token's tools; reading one that the call lacks is an error, unless || or && settles the result.
type Conditions struct {
	catalog Catalog

	mu    sync.Mutex
	cache map[conditionKey]compiled
}

type conditionKey struct {
	text     string
	external bool // compiled for untyped arguments
}

type compiled struct {
	*program
	err error
}

// NewConditions returns an evaluator for calls of the catalog's tools.
func NewConditions(c Catalog) *Conditions {
	return &Conditions{catalog: c, cache: map[conditionKey]compiled{}}
}

// Check returns nil only when expr is true of the call. Its errors never quote the call's arguments.
func (c *Conditions) Check(expr string, in *Input) error {
	key, ok := c.catalog.key(in.Tool)
	if !ok {
		return fmt.Errorf("the token's condition knows no tool %.64q", in.Tool)
	}
	p := c.get(conditionKey{expr, isPattern(key)})
	if p.err != nil {
		return fmt.Errorf("the token's condition is not valid: %w", p.err)
	}
	holds, err := p.holds(newScope(in, isPattern(key)))
	if err != nil {
		return fmt.Errorf("the token's condition could not be evaluated for this call of %s: %.200s", in.Tool, expr)
	}
	if !holds {
		return fmt.Errorf("the token's condition is false for this call: %.200s", expr)
	}
	return nil
}

// Validate reports why expr could hold for no tool: a syntax error, an unknown name or a wrong type.
func (c *Conditions) Validate(expr string) error {
	err := c.get(conditionKey{text: expr}).err
	if err != nil && slices.ContainsFunc(sortedKeys(c.catalog), isPattern) && c.get(conditionKey{expr, true}).err == nil {
		return nil
	}
	return err
}

// ReadsUsage reports whether Check needs Input.Usage for expr.
func (c *Conditions) ReadsUsage(expr string) bool {
	p := c.get(conditionKey{text: expr})
	if p.err != nil {
		p = c.get(conditionKey{expr, true})
	}
	return p.err == nil && p.readsUsage()
}

func (c *Conditions) get(key conditionKey) compiled {
	if len(key.text) > 4*maxExpression {
		return compiled{err: errors.New("the expression is too long")}
	}
	c.mu.Lock()
	p, ok := c.cache[key]
	c.mu.Unlock()
	if ok {
		return p
	}
	p.program, p.err = c.compile(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	for old := range c.cache { // in random order
		if len(c.cache) < maxCachedConditions {
			break
		}
		delete(c.cache, old)
	}
	c.cache[key] = p
	return p
}

func (c *Conditions) compile(key conditionKey) (*program, error) {
	e, err := parse(key.text)
	if err != nil {
		return nil, err
	}
	var used map[string]Type
	if !key.external {
		all := c.catalog.arguments()
		if err := e.missingArgument("", all); err != nil {
			return nil, err
		}
		used = map[string]Type{}
		for _, name := range e.args {
			used[name] = all[name]
		}
	}
	return e.condition(eventEnvironment(onCall).withArguments(used))
}
