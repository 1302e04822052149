package policies

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
)

// An expression is CEL that has been parsed and not yet type-checked.
type expression struct {
	text      string
	tree      *cel.Ast         // nil once a check has rewritten it
	args      []string         // each X of args.X
	wholeArgs bool             // it uses args as a map: has(args.x), args["x"]
	names     map[int64]string // the dotted name that starts at each identifier
}

func walk(e ast.Expr, visit func(ast.Expr)) { ast.PreOrderVisit(e, ast.NewExprVisitor(visit)) }

func parse(text string) (*expression, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("the expression is empty")
	}
	base := baseEnvironment()
	if base.err != nil {
		return nil, base.err
	}
	tree, issues := base.Parse(text)
	if issues.Err() != nil {
		return nil, describeIssue(issues.Errors()[0])
	}
	e := &expression{text: text, tree: tree, names: map[int64]string{}}
	var err error
	walk(tree.NativeRep().Expr(), func(n ast.Expr) {
		switch n.Kind() {
		case ast.SelectKind:
			s := n.AsSelect()
			if s.Operand().Kind() != ast.IdentKind || s.IsTestOnly() {
				return
			}
			e.names[s.Operand().ID()] = s.Operand().AsIdent() + "." + s.FieldName()
			if s.Operand().AsIdent() == "args" && !slices.Contains(e.args, s.FieldName()) {
				e.args = append(e.args, s.FieldName())
			}
		case ast.IdentKind:
			if e.names[n.ID()] == "" {
				e.names[n.ID()] = n.AsIdent()
				e.wholeArgs = e.wholeArgs || n.AsIdent() == "args"
			}
		case ast.ComprehensionKind:
			if n.AsComprehension().IterVar() == "args" {
				err = errors.New("a loop variable cannot be named args; choose another name")
			}
		}
	})
	return e, err
}

func describeIssue(issue *cel.Error) error {
	message := strings.TrimSuffix(issue.Message, " (in container '')")
	if issue.Location.Line() < 1 {
		return fmt.Errorf("%.300s", message)
	}
	return fmt.Errorf("%.300s (at %d:%d of the expression)", message, issue.Location.Line(), issue.Location.Column()+1)
}

// missingArgument names an argument that e reads and that the tool, or for "" every tool, lacks.
func (e *expression) missingArgument(tool string, args map[string]Type) error {
	for _, name := range e.args {
		if _, ok := args[name]; ok || isPattern(tool) {
			continue
		}
		hint := strings.Replace(suggest(name, sortedKeys(args)), "mean ", "mean args.", 1)
		if tool == "" {
			return fmt.Errorf("no tool has args.%s%s", name, hint)
		}
		return fmt.Errorf("%s has no args.%s%s", tool, name, hint)
	}
	return nil
}

// check returns e with its types and its variables resolved.
func (e *expression) check(env environment) (*cel.Ast, error) {
	if env.err != nil {
		return nil, env.err
	}
	tree := e.tree
	e.tree = nil
	if tree == nil {
		tree, _ = baseEnvironment().Parse(e.text) // it parsed before
	}
	checked, issues := env.Check(tree)
	if issues.Err() == nil {
		return checked, nil
	}
	issue := issues.Errors()[0]
	name := e.names[issue.ExprID]
	switch {
	case name == "" || !strings.HasPrefix(issue.Message, "undeclared reference"):
		return nil, describeIssue(issue)
	case name == "args":
		return nil, errors.New("read each argument as args.NAME; all are present in a call, so has() is not needed")
	case strings.HasPrefix(name, "args.") || variableIndex(name) >= 0:
		return nil, fmt.Errorf("%s is not available here; check which event (`on`) has it", name)
	}
	return nil, fmt.Errorf("there is no variable %s%s", name, suggest(name, env.names))
}

// A program is an expression ready to run.
type program struct {
	cel.Program
	reads []string // the variables that it names
}

func (e *expression) condition(env environment) (*program, error) {
	checked, err := e.check(env)
	if err != nil {
		return nil, err
	}
	if t := checked.OutputType(); t.Kind() != types.BoolKind && t.Kind() != types.DynKind {
		return nil, fmt.Errorf("the condition gives a %s; it must give true or false", t)
	}
	return plan(env, checked)
}

func compileCondition(text string, env environment) (*program, error) {
	e, err := parse(text)
	if err != nil {
		return nil, err
	}
	return e.condition(env)
}

func plan(env environment, checked *cel.Ast) (*program, error) {
	p := &program{}
	walk(checked.NativeRep().Expr(), func(n ast.Expr) {
		if name := strings.TrimPrefix(n.AsIdent(), "."); slices.Contains(env.names, name) && !slices.Contains(p.reads, name) {
			p.reads = append(p.reads, name)
		}
	})
	charges, err := addCharges(checked.NativeRep())
	if err != nil {
		return nil, err
	}
	if p.Program, err = env.Program(checked, cel.EvalOptions(cel.OptOptimize), charges); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *program) readsUsage() bool {
	return slices.ContainsFunc(p.reads, func(name string) bool { return strings.HasPrefix(name, "usage.") })
}

func (p *program) run(s *scope) (ref.Val, error) {
	s.meter.spent = 0
	value, _, err := p.Eval(s)
	return value, err
}

// holds reports whether the condition is true. A nil program is.
func (p *program) holds(s *scope) (bool, error) {
	if p == nil {
		return true, nil
	}
	value, err := p.run(s)
	if err != nil {
		return false, err
	}
	result, ok := value.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the condition gave a %s, not true or false", value.Type().TypeName())
	}
	return bool(result), nil
}
