package policies

import (
	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/interpreter"
)

// meterName is the variable that holds a decision's meter. No expression can spell it.
const meterName = "@meter"

// addCharges wraps each node that has a price in a call of a function that does not exist, and returns the
// option that plans those calls as charges. A decorator alone would not do, as cel-go fuses a variable with
// its fields and indexes into one node.
func addCharges(tree *ast.AST) (cel.ProgramOption, error) {
	byNode, err := price(tree)
	if err != nil {
		return nil, err
	}
	var nodes []ast.Expr
	walk(tree.Expr(), func(n ast.Expr) { nodes = append(nodes, n) })
	factory, lastID, byCall := ast.NewExprFactory(), ast.MaxID(tree), map[int64]charge{}
	for _, n := range nodes {
		c, charged := byNode[n.ID()]
		if !charged {
			continue
		}
		inner := factory.NewUnspecifiedExpr(n.ID())
		inner.SetKindCase(n)
		lastID++
		n.SetKindCase(factory.NewLiteral(0, types.NullValue)) // so that only n is renumbered
		n.RenumberIDs(func(int64) int64 { return lastID })
		n.SetKindCase(factory.NewCall(0, "@charge", inner))
		byCall[lastID] = c
	}
	return cel.CustomDecoratorV2(func(n interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
		c, charged := byCall[n.ID()]
		if call, ok := n.(interpreter.InterpretableCall); ok && charged {
			return &chargedNode{c, n.ID(), call.Args()[0]}, nil
		}
		return n, nil
	}), nil
}

type chargedNode struct {
	charge
	id    int64
	inner interpreter.InterpretableV2
}

func (n *chargedNode) ID() int64 { return n.id }

func (n *chargedNode) Eval(vars interpreter.Activation) ref.Val {
	return n.Exec(interpreter.AsFrame(vars))
}

func (n *chargedNode) Exec(frame *interpreter.ExecutionFrame) ref.Val {
	found, _ := frame.ResolveName(meterName)
	m := found.(*meter)
	m.spend(n.fixed)
	value := n.inner.Exec(frame)
	if n.perByte > 0 {
		m.read(value, n.perByte)
	}
	if n.perKey > 0 {
		m.copyKeys(value, n.perKey)
	}
	return value
}
