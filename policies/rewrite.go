package policies

import (
	"slices"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// A rewrite puts nodes of our own into a checked expression: the meter's charges, and direct forms of
// variables, fields, all() and exists(), on whose general forms cel-go spends most of a rule's time.
// Each becomes a call of a function that does not exist, which install then replaces.
type rewrite struct {
	tree     *ast.AST
	declared []string
	charges  map[int64]charge
	bound    map[int64]int // for each read of a loop variable its slot, or -1 if cel-go runs that loop
	slots    int
	lastID   int64
	builders map[int64]builder
}

type (
	node    = interpreter.InterpretableV2
	action  func(*interpreter.ExecutionFrame) ref.Val
	builder func(operands []node) action
)

var factory = ast.NewExprFactory()

func rewriteTree(tree *ast.AST, declared []string) (*rewrite, error) {
	charges, err := price(tree)
	if err != nil {
		return nil, err
	}
	r := &rewrite{tree: tree, declared: declared, charges: charges, bound: map[int64]int{}, lastID: ast.MaxID(tree), builders: map[int64]builder{}}
	var parentsFirst []ast.Expr
	walk(tree.Expr(), func(n ast.Expr) { parentsFirst = append(parentsFirst, n) })
	for _, n := range parentsFirst {
		c, charged := charges[n.ID()]
		switch n.Kind() {
		case ast.IdentKind:
			r.variable(n)
		case ast.SelectKind:
			r.field(n)
		case ast.ComprehensionKind:
			r.loop(n)
		}
		if charged {
			inner := factory.NewUnspecifiedExpr(n.ID())
			inner.SetKindCase(n)
			r.replace(n, c.wrap, inner)
		}
	}
	return r, nil
}

func (r *rewrite) replace(n ast.Expr, build builder, operands ...ast.Expr) {
	if len(operands) == 0 { // the planner refuses an unknown function without any
		r.lastID++
		operands = []ast.Expr{factory.NewLiteral(r.lastID, types.NullValue)}
	}
	r.lastID++
	n.SetKindCase(factory.NewLiteral(0, types.NullValue)) // so that only n is renumbered
	n.RenumberIDs(func(int64) int64 { return r.lastID })
	n.SetKindCase(factory.NewCall(0, "@glovebox", operands...))
	r.builders[r.lastID] = build
}

func (r *rewrite) install(n node) (node, error) {
	if call, ok := n.(interpreter.InterpretableCall); ok && r.builders[n.ID()] != nil {
		return &custom{n.ID(), r.builders[n.ID()](call.Args())}, nil
	}
	return n, nil
}

func (r *rewrite) variable(n ast.Expr) {
	name := n.AsIdent()
	slot, local := r.bound[n.ID()]
	var read action
	switch {
	case local && slot >= 0:
		read = func(f *interpreter.ExecutionFrame) ref.Val { return scopeOf(f).locals[slot] }
	case !local && slices.Contains(r.declared, name):
		index := variableIndex(name)
		read = func(f *interpreter.ExecutionFrame) ref.Val { return scopeOf(f).value(name, index) }
	default:
		return
	}
	r.replace(n, func([]node) action { return read })
}

func (r *rewrite) field(n ast.Expr) {
	s := n.AsSelect()
	of := recordTypes[r.tree.GetType(s.Operand().ID()).TypeName()]
	if of == nil || s.IsTestOnly() {
		return
	}
	index := slices.Index(of.names, s.FieldName())
	r.replace(n, func(operands []node) action {
		return func(f *interpreter.ExecutionFrame) ref.Val {
			value := operands[0].Exec(f)
			if item, ok := value.(*record); ok && item.of == of {
				return item.field(index)
			}
			return types.MaybeNoSuchOverloadErr(value)
		}
	}, s.Operand())
}

// loop takes over all() and exists(), whose step is `result && body` or `result || body`.
func (r *rewrite) loop(n ast.Expr) {
	loop := n.AsComprehension()
	step, slot := loop.LoopStep().AsCall(), -1
	if name := step.FunctionName(); name == operators.LogicalAnd || name == operators.LogicalOr {
		slot = r.slots
		r.slots++
	}
	// An inner loop comes later, and rebinds the names that it shadows.
	walk(loop.LoopStep(), func(e ast.Expr) {
		if e.AsIdent() == loop.IterVar() {
			r.bound[e.ID()] = slot
		}
	})
	if slot < 0 {
		return
	}
	q := quantifier{slot: slot, cost: r.charges[loop.LoopStep().ID()].fixed, decisive: step.FunctionName() == operators.LogicalOr}
	r.replace(n, func(operands []node) action {
		q.items, q.body = operands[0], operands[1]
		return q.run
	}, loop.IterRange(), step.Args()[1])
}

type quantifier struct {
	items, body node
	slot        int
	cost        int64      // of one step
	decisive    types.Bool // the body's value that ends the loop, even after an error
}

func (q *quantifier) run(f *interpreter.ExecutionFrame) ref.Val {
	s := scopeOf(f)
	items, failure := itemsOf(q.items.Exec(f), &s.meter)
	if failure != nil {
		return failure
	}
	for len(s.locals) <= q.slot {
		s.locals = append(s.locals, nil)
	}
	var result ref.Val = !q.decisive
	for _, item := range items {
		s.meter.spend(q.cost)
		s.locals[q.slot] = item
		value := q.body.Exec(f)
		if b, ok := value.(types.Bool); !ok {
			result = types.MaybeNoSuchOverloadErr(value)
		} else if b == q.decisive {
			return b
		}
	}
	return result
}

// itemsOf returns a list's items or a map's keys, without a copy for the lists that this package made.
func itemsOf(value ref.Val, m *meter) (items []ref.Val, failure ref.Val) {
	iterable, ok := value.(traits.Iterable)
	if !ok {
		return nil, types.MaybeNoSuchOverloadErr(value)
	}
	if items, ok := value.Value().([]ref.Val); ok {
		return items, nil
	}
	for it := iterable.Iterator(); it.HasNext() == types.True; {
		m.spend(itemCost)
		items = append(items, it.Next())
	}
	return items, nil
}

type custom struct {
	id  int64
	run action
}

func (c *custom) ID() int64                                  { return c.id }
func (c *custom) Exec(f *interpreter.ExecutionFrame) ref.Val { return c.run(f) }
func (c *custom) Eval(vars interpreter.Activation) ref.Val   { return c.run(interpreter.AsFrame(vars)) }

// scopeOf finds the decision's scope beneath the variables of cel-go's loops.
func scopeOf(frame *interpreter.ExecutionFrame) *scope {
	for vars := frame.Activation; ; vars = vars.Parent() {
		if s, ok := vars.(*scope); ok {
			return s
		}
	}
}
