package policies

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

// Cost is counted in bytes read. It is charged only where work can multiply, and before that work is done.
// cel-go's own tracker charges afterwards, so it cannot stop one slow match or one huge comparison.
const (
	maxCost    = 64 << 20 // for one expression
	itemCost   = 32       // for an item of a list, or one node of a loop's body
	maxTime    = time.Second
	maxPattern = 2000 // instructions of a compiled regular expression
)

// A meter stops an evaluation by panicking, which cel-go turns into an error that `||` cannot absorb.
type meter struct {
	spent           int64
	sinceClockCheck int64
	started         time.Time // at the first look at the clock, which ordinary decisions never reach
}

func (m *meter) spend(cost int64) {
	m.spent += cost
	if m.spent > maxCost {
		panic(interpreter.EvalCancelledError{Cause: interpreter.CostLimitExceeded, Message: "it costs too much on this input"})
	}
	m.sinceClockCheck += cost + 1<<10
	if m.sinceClockCheck < 1<<18 {
		return
	}
	m.sinceClockCheck = 0
	if m.started.IsZero() {
		m.started = time.Now()
	} else if time.Since(m.started) > maxTime {
		panic(interpreter.EvalCancelledError{Cause: interpreter.ContextCancelled, Message: "it takes too long on this input"})
	}
}

// read charges for all of a value, so that lists which share their items cannot grow without bound.
func (m *meter) read(value ref.Val, perByte int64) {
	switch v := value.(type) {
	case types.String:
		m.spend(int64(len(v)) * perByte)
	case types.Bytes:
		m.spend(int64(len(v)) * perByte)
	case traits.Iterable:
		mapper, _ := v.(traits.Mapper)
		for it := v.Iterator(); it.HasNext() == types.True; {
			item := it.Next()
			m.spend(itemCost)
			m.read(item, perByte)
			if mapper != nil {
				m.read(mapper.Get(item), perByte)
			}
		}
	}
}

// copyKeys charges for starting a loop over a map, whose keys cel-go copies even if the loop ends at the first.
func (m *meter) copyKeys(value ref.Val, perKey int64) {
	if mapper, ok := value.(traits.Mapper); ok {
		m.spend(int64(mapper.Size().(types.Int)) * perKey)
	}
}

// A charge is what evaluating one node costs.
type charge struct{ fixed, perByte, perKey int64 }

var (
	// These calls do not read their operands through.
	freeCalls = []string{
		operators.LogicalAnd,
		operators.LogicalOr,
		operators.LogicalNot,
		operators.NotStrictlyFalse,
		operators.Conditional,
		operators.Index,
	}
	// These cost little as long as nothing repeats them.
	cheapCalls = []string{
		operators.Equals, operators.NotEquals, operators.Less, operators.LessEquals, operators.Greater, operators.GreaterEquals,
		operators.In, overloads.StartsWith, overloads.EndsWith, "within",
	}
	sizedKinds = []types.Kind{
		types.StringKind,
		types.BytesKind,
		types.ListKind,
		types.MapKind,
		types.DynKind,
		types.AnyKind,
		types.TypeParamKind,
	}
)

// price returns the charges of an expression, by node.
func price(tree *ast.AST) (map[int64]charge, error) {
	p := map[int64]charge{}
	accumulators := map[string]bool{}
	walk(tree.Expr(), func(n ast.Expr) {
		if n.Kind() == ast.ComprehensionKind {
			loop := n.AsComprehension()
			accumulators[loop.AccuVar()] = true
			var cost int64
			walk(loop.LoopStep(), func(ast.Expr) { cost += itemCost })
			p[loop.LoopStep().ID()] = charge{fixed: cost}
			if tree.GetType(loop.IterRange().ID()).Kind() != types.ListKind {
				p[loop.IterRange().ID()] = charge{perKey: itemCost}
			}
		}
	})
	var failure error
	walk(tree.Expr(), func(n ast.Expr) {
		if n.Kind() != ast.CallKind {
			return
		}
		call := n.AsCall()
		name, operands := call.FunctionName(), call.Args()
		if call.IsMemberFunction() {
			operands = append([]ast.Expr{call.Target()}, operands...)
		}
		switch {
		case name == overloads.Matches:
			size, err := patternSize(operands[1])
			failure = errors.Join(failure, err)
			p[operands[0].ID()] = charge{perByte: size}
		case slices.Contains(freeCalls, name):
		case slices.Contains(cheapCalls, name) && len(accumulators) == 0:
		case name == operators.In && isConstant(operands[1]):
		case (name == operators.Equals || name == operators.NotEquals) && slices.ContainsFunc(operands, isScalarConstant):
		default:
			for _, o := range operands {
				if !isConstant(o) && !accumulators[o.AsIdent()] && slices.Contains(sizedKinds, tree.GetType(o.ID()).Kind()) {
					p[o.ID()] = charge{perByte: 1}
				}
			}
		}
	})
	return p, failure
}

func isScalarConstant(e ast.Expr) bool { return e.Kind() == ast.LiteralKind }

func isConstant(e ast.Expr) bool {
	return isScalarConstant(e) || e.Kind() == ast.ListKind &&
		!slices.ContainsFunc(e.AsList().Elements(), func(item ast.Expr) bool { return !isScalarConstant(item) })
}

// patternSize returns how much work a regular expression can do on one byte.
func patternSize(e ast.Expr) (int64, error) {
	pattern, ok := e.AsLiteral().(types.String)
	if !ok {
		return 0, errors.New("the pattern of matches() must be a string in quotes, so that it can be checked at load")
	}
	tree, err := syntax.Parse(string(pattern), syntax.Perl)
	if err != nil {
		return 0, err
	}
	compiled, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return 0, err
	}
	if len(compiled.Inst) > maxPattern {
		return 0, fmt.Errorf("the pattern compiles to more than %d instructions; shorten it or its repeat counts", maxPattern)
	}
	return int64(len(compiled.Inst)), nil
}
