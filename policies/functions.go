package policies

import (
	"errors"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/overloads"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/paths"
)

const maxParts = 10_000

// functions returns what Glovebox adds to standard CEL. Each takes time linear in its input.
func functions() []cel.EnvOption {
	return []cel.EnvOption{
		method("base", func(s string) ref.Val { return types.String(path.Base(s)) }),
		method("lower", func(s string) ref.Val { return types.String(strings.ToLower(s)) }),
		method("host", hostOf),
		methodWith("within", cel.BoolType, func(p, dir string) ref.Val { return types.Bool(within(p, dir)) }),
		methodWith("inDomain", cel.BoolType, inDomain),
		methodWith("split", stringList, split),
		cel.Macros(cel.ReceiverMacro("glob", 1, expandGlob)),
	}
}

// method declares a method of strings. cel-go checks the operands' types before it calls one.
func method(name string, f func(string) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.MemberOverload("string_"+name, []*cel.Type{cel.StringType}, cel.StringType,
		cel.UnaryBinding(func(s ref.Val) ref.Val { return f(string(s.(types.String))) })))
}

// methodWith declares one that takes a string.
func methodWith(name string, result *cel.Type, f func(s, operand string) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.MemberOverload("string_"+name, []*cel.Type{cel.StringType, cel.StringType}, result,
		cel.BinaryBinding(func(s, operand ref.Val) ref.Val {
			return f(string(s.(types.String)), string(operand.(types.String)))
		})))
}

// within compares whole elements. A relative dir starts at /workspace, as for the tools.
// A relative p is within nothing, since a command's word depends on where the command runs.
func within(p, dir string) bool {
	if !path.IsAbs(dir) {
		dir = "/workspace/" + dir
	}
	return paths.Within(path.Clean(p), path.Clean(dir))
}

func hostOf(address string) ref.Val {
	u, err := url.Parse(address)
	if err != nil {
		return types.NewErr("host() needs a URL")
	}
	host, err := hostname.Parse(u.Hostname())
	if err != nil {
		return types.NewErr("host() needs a URL with a valid host")
	}
	return types.String(host)
}

func inDomain(host, domain string) ref.Val {
	host, hostErr := hostname.Parse(host)
	domain, domainErr := hostname.Parse(domain)
	if hostErr != nil || domainErr != nil {
		return types.NewErr("inDomain() needs two plain host names, with no * or port")
	}
	return types.Bool(host == domain || strings.HasSuffix(host, "."+domain))
}

func split(s, separator string) ref.Val {
	parts := strings.SplitN(s, separator, maxParts+1)
	if len(parts) > maxParts {
		return types.NewErr("split() gives more than %d parts", maxParts)
	}
	return toValue(parts)
}

// expandGlob rewrites s.glob(PATTERN) as s.matches(REGEXP), which is compiled once and never backtracks.
func expandGlob(f cel.MacroExprFactory, target ast.Expr, args []ast.Expr) (ast.Expr, *cel.Error) {
	pattern, ok := args[0].AsLiteral().(types.String)
	if !ok {
		return nil, f.NewError(args[0].ID(), "the pattern of glob() must be a string in quotes")
	}
	re, err := globToRegexp(string(pattern))
	if err != nil {
		return nil, f.NewError(args[0].ID(), err.Error())
	}
	return f.NewMemberCall(overloads.Matches, target, f.NewLiteral(types.String(re))), nil
}

func globToRegexp(glob string) (string, error) {
	re := "(?s)^"
	if !strings.HasPrefix(glob, "/") {
		re += "(?:.*/)?"
	}
	braces := 0
	for rest := glob; rest != ""; {
		take, piece := 1, regexp.QuoteMeta(rest[:1])
		switch c := rest[0]; {
		case rest == "/**":
			take, piece = 3, "(?:/.*)?"
		case strings.HasPrefix(rest, "**/"):
			take, piece = 3, "(?:.*/)?"
		case strings.HasPrefix(rest, "**"):
			take, piece = 2, ".*"
		case c == '*':
			piece = "[^/]*"
		case c == '?':
			piece = "[^/]"
		case c == '{':
			braces, piece = braces+1, "(?:"
		case c == ',' && braces > 0:
			piece = "|"
		case c == '}' && braces > 0:
			braces, piece = braces-1, ")"
		case c == '\\' && len(rest) > 1:
			take, piece = 2, regexp.QuoteMeta(rest[1:2])
		case c == '[':
			take = strings.IndexByte(rest, ']') + 1
			if take < 3 {
				return "", errors.New("the pattern of glob() has an empty or unclosed [")
			}
			piece = rest[:take]
			if rest[1] == '!' || rest[1] == '^' {
				piece = "[^" + rest[2:take-1] + "/]"
			}
		}
		re, rest = re+piece, rest[take:]
	}
	if braces > 0 {
		return "", errors.New("the pattern of glob() has an unclosed {")
	}
	return re + "$", nil
}
