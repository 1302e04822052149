package policies

import (
	"errors"
	"fmt"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
)

const maxClaimValues = 10_000

// CompileClaims compiles an expression over `claims`, the claims of an identity token, under the same
// limits as a rule. The function that it returns is safe for concurrent use, and gives plain JSON values:
// nil, bool, float64, string, []any and map[string]any.
func CompileClaims(expr string) (func(claims map[string]any) (any, error), error) {
	e, err := parse(expr)
	if err != nil {
		return nil, err
	}
	env := baseEnvironment().with(map[string]*cel.Type{"claims": anyMap})
	checked, err := e.check(env)
	if err != nil {
		return nil, err
	}
	p, err := plan(env, checked)
	if err != nil {
		return nil, err
	}
	return func(claims map[string]any) (any, error) {
		s := newScope(&Input{}, false)
		s.values["claims"] = toValue(claims)
		value, err := p.run(s)
		if err != nil {
			return nil, err
		}
		remaining := maxClaimValues
		return toJSON(value, &remaining)
	}, nil
}

func toJSON(value ref.Val, remaining *int) (any, error) {
	*remaining--
	if *remaining < 0 {
		return nil, fmt.Errorf("the result holds more than %d values", maxClaimValues)
	}
	switch v := value.(type) {
	case types.Null:
		return nil, nil
	case types.Bool, types.String, types.Double:
		return v.Value(), nil
	case types.Int:
		return float64(v), nil
	case types.Uint:
		return float64(v), nil
	case traits.Lister:
		list := []any{}
		for it := v.Iterator(); it.HasNext() == types.True; {
			item, err := toJSON(it.Next(), remaining)
			if err != nil {
				return nil, err
			}
			list = append(list, item)
		}
		return list, nil
	case traits.Mapper:
		object := map[string]any{}
		for it := v.Iterator(); it.HasNext() == types.True; {
			key, ok := it.Next().(types.String)
			if !ok {
				return nil, errors.New("the result holds a map whose keys are not strings")
			}
			item, err := toJSON(v.Get(key), remaining)
			if err != nil {
				return nil, err
			}
			object[string(key)] = item
		}
		return object, nil
	}
	return nil, fmt.Errorf("the result holds a %s, which JSON lacks; convert it with string()", value.Type().TypeName())
}
