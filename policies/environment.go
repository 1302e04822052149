package policies

import (
	"slices"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
)

const (
	maxExpression = 4096 // characters
	maxNesting    = 32
)

// An environment is a set of variables to check expressions against. Variables are declared by their
// full names, such as "args.path", so a typo fails the check and reading one is a single look-up.
type environment struct {
	*cel.Env
	names []string
	err   error // from building it; reported by each check
}

// baseEnvironment has the functions and no variables.
var baseEnvironment = sync.OnceValue(func() environment {
	registry, err := types.NewRegistry()
	if err != nil {
		return environment{err: err}
	}
	env, err := cel.NewEnv(append([]cel.EnvOption{
		cel.CustomTypeAdapter(types.DefaultTypeAdapter),
		cel.CustomTypeProvider(recordProvider{registry}),
		cel.CrossTypeNumericComparisons(true),
		cel.DefaultUTCTimeZone(true),
		cel.ParserExpressionSizeLimit(maxExpression),
		cel.ParserRecursionLimit(maxNesting),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
	}, functions()...)...)
	return environment{Env: env, err: err}
})

func (e environment) with(declared map[string]*cel.Type) environment {
	if e.err != nil || len(declared) == 0 {
		return e
	}
	names := sortedKeys(declared)
	options := make([]cel.EnvOption, len(names))
	for i, name := range names {
		options[i] = cel.Variable(name, declared[name])
	}
	env, err := e.Extend(options...)
	return environment{env, slices.Concat(e.names, names), err}
}

// lazyEnvironment declares the variables under the given roots, on first use.
func lazyEnvironment(roots ...string) func() environment {
	return sync.OnceValue(func() environment {
		declared := map[string]*cel.Type{}
		for _, v := range variables {
			if root, _, _ := strings.Cut(v.name, "."); slices.Contains(roots, root) {
				declared[v.name] = v.typ
			}
		}
		return baseEnvironment().with(declared)
	})
}

func lazyEvent(roots ...string) func() environment {
	return lazyEnvironment(append(roots, "tool", "external", "caller", "sandbox", "usage", "now")...)
}

var (
	withholdEnvironment = lazyEnvironment("sandbox")
	fileEnvironment     = lazyEvent("file")
	eventEnvironments   = map[string]func() environment{
		onCall:   lazyEvent("commands"),
		onEgress: lazyEvent("egress"),
		onChange: fileEnvironment,
		onExport: fileEnvironment,
		onResult: lazyEvent("commands", "result"),
	}
)

func eventEnvironment(on string) environment { return eventEnvironments[on]() }

func hasArguments(on string) bool { return on == onCall || on == onResult }

var (
	stringList    = cel.ListType(cel.StringType)
	anyMap        = cel.MapType(cel.StringType, cel.DynType)
	argumentTypes = map[Type]*cel.Type{
		String: cel.StringType, Int: cel.IntType, Number: cel.DoubleType, Bool: cel.BoolType,
		StringList: stringList, StringMap: cel.MapType(cel.StringType, cel.StringType),
	}
)

// withArguments declares each argument, or for nil one untyped map.
func (e environment) withArguments(args map[string]Type) environment {
	declared := map[string]*cel.Type{}
	if args == nil {
		declared["args"] = anyMap
	}
	for name, t := range args {
		declared["args."+name] = argumentTypes[t]
		if argumentTypes[t] == nil {
			declared["args."+name] = cel.DynType
		}
	}
	return e.with(declared)
}

// arguments returns every tool's arguments together. One that tools type differently has no type.
func (c Catalog) arguments() map[string]Type {
	all := map[string]Type{}
	for _, args := range c {
		for name, t := range args {
			if before, ok := all[name]; ok && before != t {
				t = ""
			}
			all[name] = t
		}
	}
	return all
}
