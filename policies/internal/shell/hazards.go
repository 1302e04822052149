package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Bash evaluates a variable's value again in arithmetic, so after x='a[$(id)]' even $((x)) runs a command.
const whyArithmetic = "arithmetic on something other than numbers"

// hazard says how a node could run a command that the syntax tree does not show, or returns "".
func (r reader) hazard(node syntax.Node) string {
	switch n := node.(type) {
	case *syntax.Assign:
		if n.Name != nil && affectsExecution(n.Name.Value) {
			return whyVariable(n.Name.Value)
		}
		return arithmetic(n.Index)
	case *syntax.ArrayElem:
		if n.Value != nil && strings.HasPrefix(r.text(n.Value), "[") {
			return whyArithmetic
		}
		return arithmetic(n.Index)
	case *syntax.WordIter:
		if affectsExecution(n.Name.Value) {
			return whyVariable(n.Name.Value)
		}
	case *syntax.ArithmExp:
		return arithmetic(n.X)
	case *syntax.ArithmCmd, *syntax.LetClause, *syntax.CStyleLoop:
		return "an arithmetic command"
	case *syntax.CoprocClause:
		return "a coprocess"
	case *syntax.TimeClause:
		if n.Stmt != nil && strings.HasPrefix(r.text(n.Stmt), "-") {
			return "an option of time"
		}
	case *syntax.ParamExp:
		return r.parameterHazard(n)
	case *syntax.TestClause:
		if strings.ContainsAny(r.text(n), "|&;>\n") {
			return "operators inside [[ ]], where sh sees more commands"
		}
	case *syntax.UnaryTest:
		if n.Op == syntax.TsVarSet || n.Op == syntax.TsRefVar {
			return "a test of a variable by name"
		}
	case *syntax.BinaryTest:
		if slices.Contains(
			[]syntax.BinTestOperator{syntax.TsEql, syntax.TsNeq, syntax.TsLeq, syntax.TsGeq, syntax.TsLss, syntax.TsGtr},
			n.Op,
		) &&
			(!isNumber(r.text(n.X)) || !isNumber(r.text(n.Y))) {
			return whyArithmetic
		}
	case *syntax.SglQuoted:
		if n.Dollar && strings.Contains(n.Value, `\'`) {
			return `\' inside $'...', which ends the string in sh`
		}
	case *syntax.CmdSubst:
		if text := r.text(n); n.TempFile || n.ReplyVar ||
			n.Backquotes && (strings.ContainsAny(text, "\\#\n") || strings.Count(text, "`") != 2) {
			return "a substitution that shells read differently; use $(...)"
		}
	case *syntax.ExtGlob:
		return "an extended glob"
	case *syntax.Lit:
		if hidesSubstitution(n.Value) {
			return "a substitution that the parser did not follow"
		}
	}
	return ""
}

func hidesSubstitution(s string) bool {
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' {
			i++
		} else if s[i] == '`' || s[i] == '$' && i+1 < len(s) && strings.IndexByte("({[", s[i+1]) >= 0 {
			return true
		}
	}
	return false
}

func (r reader) parameterHazard(p *syntax.ParamExp) string {
	if p.Excl || p.Param == nil {
		return "an indirect expansion"
	}
	if index, _ := p.Index.(*syntax.Word); index == nil || index.Lit() != "@" && index.Lit() != "*" {
		if why := arithmetic(p.Index); why != "" {
			return why
		}
	}
	if p.Slice != nil {
		return arithmetic(p.Slice.Offset, p.Slice.Length)
	}
	if p.Exp != nil {
		switch p.Exp.Op {
		case syntax.OtherParamOps:
			return "a ${...@} transformation"
		case syntax.AssignUnset, syntax.AssignUnsetOrNull:
			if affectsExecution(p.Param.Value) {
				return whyVariable(p.Param.Value)
			}
		}
	}
	// Whether these quote or substitute in here depends on the shell and on the quotes outside.
	if text := r.text(p); strings.Contains(text, "'") || strings.Contains(text, "<(") || strings.Contains(text, ">(") {
		return "single quotes or a process substitution inside ${...}"
	}
	return ""
}

// arithmetic returns "" when the expressions hold only numbers.
func arithmetic(exprs ...syntax.ArithmExpr) (why string) {
	for _, e := range exprs {
		if e == nil {
			continue
		}
		syntax.Walk(e, func(n syntax.Node) bool {
			w, isWord := n.(*syntax.Word)
			if isWord && !isNumber(w.Lit()) {
				why = whyArithmetic
			}
			return !isWord
		})
	}
	return why
}

// The variables that choose what a shell, the loader or a common tool executes, in upper case.
var (
	riskyNames = strings.Fields(`ENV IFS CDPATH GLOBIGNORE EXECIGNORE POSIXLY_CORRECT PS0 PS1 PS2 PS3 PS4 HISTCHARS HISTFILE
		RANDOM SRANDOM OPTIND HISTCMD SECONDS MAILCHECK LINENO SHELL VISUAL BROWSER FCEDIT ZDOTDIR VIRTUAL_ENV WGETRC
		CC CXX CPP AR AS LD GOROOT GOENV GOTOOLCHAIN GOWORK GOPROXY GLIBC_TUNABLES MAKE MAKEFILES LESSOPEN LESSCLOSE`)
	riskyPrefixes = strings.Fields(`LD_ DYLD_ BASH GIT_ SSH_ SUDO_ XDG_ PYTHON PYTEST_ PIP_ UV_ NODE_ NPM_ YARN_ PERL RUBY GEM_
		BUNDLE_ CARGO_ RUSTC RUSTUP_ CGO_ LUA_ OPENSSL_`)
	riskySuffixes = strings.Fields(`PATH HOME OPTS OPTIONS FLAGS PAGER EDITOR _COMMAND _CMD _CONFIG _SHELL ASKPASS`)
	harmlessNames = strings.Fields(`NODE_ENV PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE PYTHONHASHSEED PYTHONUTF8 CGO_ENABLED`)
)

// affectsExecution reports whether setting or removing a variable can change what runs.
func affectsExecution(name string) bool {
	if name == "histchars" || strings.HasPrefix(strings.ToLower(name), "npm_config_") {
		return true
	}
	return !slices.Contains(harmlessNames, name) && (slices.Contains(riskyNames, name) ||
		slices.ContainsFunc(riskyPrefixes, func(p string) bool { return strings.HasPrefix(name, p) }) ||
		slices.ContainsFunc(riskySuffixes, func(s string) bool { return strings.HasSuffix(name, s) }))
}

func whyVariable(name string) string { return "a change of " + name }

// variable checks a word that names a variable to set or remove.
func (r reader) variable(w word) {
	switch {
	case !w.known || !isName(w.text):
		r.unknown("a variable whose name is computed")
	case affectsExecution(w.text):
		r.unknown(whyVariable(w.text))
	}
}

// declaration lists export, declare, local and their kin. The walk checks the names that they assign.
func (r reader) declaration(d *syntax.DeclClause) {
	args := make([]word, len(d.Args))
	safe := true
	for i, a := range d.Args {
		value := literal("")
		if a.Value != nil {
			value = expand(a.Value)
		}
		switch {
		case a.Name == nil: // other options make integers, arrays or references, whose values bash evaluates
			args[i] = value
			safe = safe && slices.Contains([]string{"-r", "-x", "-g", "-p", "--"}, value.text)
		case a.Naked:
			args[i] = literal(a.Name.Value)
		default:
			args[i] = word{text: a.Name.Value + "=" + value.text, known: value.known && a.Array == nil}
			// For a variable that is an array already, a value of "(...)" is expanded again.
			safe = safe && (d.Variant.Value == "export" || value.known && !strings.HasPrefix(value.text, "("))
		}
	}
	r.record(literal(d.Variant.Value), args)
	if !safe {
		r.unknown("a declaration whose value bash may evaluate")
	}
}
