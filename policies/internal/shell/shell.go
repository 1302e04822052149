// Package shell lists the commands that a shell line can run, without running it.
//
// The list may hold too much, and never too little: whatever the shell, or a wrapper that this
// package knows, could start is either listed by name or stands as a command named Unknown.
// The list is never empty. Lines are read as bash; what a POSIX sh would read differently is Unknown too.
// What a listed program does with its arguments (python3 -c, make, git) is out of sight.
package shell

import (
	"slices"
	"strconv"
	"strings"
	"sync"

	"mvdan.cc/sh/v3/syntax"
)

// Unknown stands for a name, argument or file that cannot be known before the line runs.
const Unknown = "?"

const (
	maxLine     = 64 << 10
	maxCommands = 1000
	maxWork     = 4 * maxLine // words listed and bytes parsed, which wrappers multiply
	maxDepth    = 16          // of wrappers and inner lines
	maxFiles    = 64          // redirections in force at once
)

// Command is one program or builtin that may run.
type Command struct {
	Name    string // as written, without quotes
	Args    []string
	Literal bool     // nothing in Name, Args, Reads or Writes is unknown
	Env     []string // the names of the variables set for it
	Reads   []string // by redirection
	Writes  []string
	Why     string // why Name is Unknown
}

func (c Command) String() string {
	if c.Why != "" {
		return Unknown + " (" + c.Why + ")"
	}
	return strconv.Quote(c.Name)
}

// Parse lists the commands of a shell line.
func Parse(line string) (commands []Command) {
	defer func() {
		if recover() != nil {
			commands = []Command{{Name: Unknown, Why: "the line does not parse"}}
		}
	}()
	r := reader{list: &list{}}
	r.line(line)
	return r.finish("the line runs no command")
}

// Argv lists the commands of an argument vector that no shell reads.
func Argv(argv []string) []Command {
	r := reader{list: &list{}}
	words := make([]word, len(argv))
	for i, text := range argv {
		words[i] = literal(text)
	}
	r.run(words)
	return r.finish("the call has no shell line")
}

type list struct {
	commands []Command
	work     int
	full     bool
}

func (l *list) add(c Command) {
	l.work += len(c.Args)
	l.full = len(l.commands) >= maxCommands || l.work > maxWork
	if !l.full {
		l.commands = append(l.commands, c)
	}
}

func (l *list) finish(whyEmpty string) []Command {
	switch {
	case l.full:
		return append(l.commands, Command{Name: Unknown, Why: "too many commands"})
	case len(l.commands) == 0:
		return []Command{{Name: Unknown, Why: whyEmpty}}
	}
	return l.commands
}

// A reader adds to a list. It is passed by value, so what it holds applies only to what lies within.
type reader struct {
	*list
	source             string
	depth              int
	env, reads, writes []string
	unknownFile        bool
}

func (r reader) unknown(why string) {
	r.add(Command{Name: Unknown, Env: r.env, Reads: r.reads, Writes: r.writes, Why: why})
}

var parsers = sync.Pool{New: func() any { return syntax.NewParser(syntax.Variant(syntax.LangBash)) }}

func (r reader) line(text string) {
	if len(text) > maxLine {
		r.unknown("the line is too long")
		return
	}
	r.work += len(text)
	parser := parsers.Get().(*syntax.Parser)
	file, err := parser.Parse(strings.NewReader(text), "")
	parsers.Put(parser)
	if err != nil {
		r.unknown("the line does not parse")
		return
	}
	if ambiguous(text) {
		r.unknown("a carriage return, NUL or line continuation that shells read differently")
	}
	r.source = text
	r.walk(file)
}

// ambiguous reports whether the parser and a shell may split the text differently.
func ambiguous(text string) bool {
	continued := strings.Count(text, "\\\n")
	return strings.ContainsAny(text, "\r\x00") ||
		continued > 0 &&
			(continued != strings.Count(text, " \\\n") || strings.Contains(text, "<<") || strings.Contains(text, "#"))
}

func (r reader) text(n syntax.Node) string {
	from, to := n.Pos().Offset(), min(n.End().Offset(), uint(len(r.source)))
	return r.source[min(from, to):to]
}

func (r reader) walk(n syntax.Node) {
	syntax.Walk(n, func(n syntax.Node) bool {
		if s, ok := n.(*syntax.Stmt); ok {
			r.statement(s)
			return false
		}
		if why := r.hazard(n); why != "" {
			r.unknown(why)
		}
		return !r.full
	})
}

func (r reader) statement(s *syntax.Stmt) {
	inner := r
	for _, redirect := range s.Redirs {
		inner = inner.redirected(redirect, s)
	}
	before := len(r.commands)
	switch c := s.Cmd.(type) {
	case *syntax.CallExpr:
		inner.call(c)
	case *syntax.DeclClause:
		inner.declaration(c)
	case *syntax.TestClause:
		inner.record(literal("[["), []word{{}})
	}
	listed := len(r.commands) > before
	if s.Cmd != nil {
		if _, simple := s.Cmd.(*syntax.CallExpr); simple {
			r.walk(s.Cmd) // its words expand before its redirections apply
		} else {
			inner.walk(s.Cmd)
			listed = len(r.commands) > before
		}
	}
	if !listed && len(s.Redirs) > 0 {
		inner.record(literal(":"), nil) // `> file` is `: > file`
	}
	for _, redirect := range s.Redirs {
		r.walk(redirect.Word)
		if redirect.Hdoc != nil && !strings.ContainsAny(r.text(redirect.Word), `'"\`) {
			r.walk(redirect.Hdoc)
		}
	}
}

func (r reader) redirected(redirect *syntax.Redirect, s *syntax.Stmt) reader {
	if redirect.N != nil && !isNumber(redirect.N.Value) {
		r.unknown("a redirection that sets a variable")
	}
	if len(r.reads)+len(r.writes) >= maxFiles {
		r.unknown("too many redirections")
		return r
	}
	target := expand(redirect.Word)
	reads, writes := false, true
	switch redirect.Op {
	case syntax.Hdoc, syntax.DashHdoc:
		if !isName(strings.Trim(r.text(redirect.Word), `'"\`)) {
			r.unknown("an unusual end marker of a here-document")
		}
		return r
	case syntax.WordHdoc, syntax.DplIn:
		return r
	case syntax.DplOut:
		if target.known && (target.text == "-" || isNumber(target.text)) {
			return r
		}
		if !target.known || strings.ContainsAny(target.text, "$`(") {
			r.unknown("a target of >&, which bash expands twice")
		}
	case syntax.RdrIn:
		reads, writes = true, false
	case syntax.RdrInOut:
		reads = true
	case syntax.RdrAll, syntax.AppAll:
		if s.Cmd != nil && s.Cmd.End().After(redirect.Pos()) {
			r.unknown("words after &>, which sh runs as a command")
		}
	}
	if reads {
		r.reads = append(slices.Clip(r.reads), target.String())
	}
	if writes {
		r.writes = append(slices.Clip(r.writes), target.String())
	}
	r.unknownFile = r.unknownFile || !target.known
	return r
}

func (r reader) call(c *syntax.CallExpr) {
	r.env = slices.Clip(r.env)
	for _, a := range c.Assigns {
		r.env = append(r.env, a.Name.Value)
	}
	words := make([]word, len(c.Args))
	for i, w := range c.Args {
		words[i] = expand(w)
	}
	r.run(words)
}

// run lists a command, and those that it runs in turn.
func (r reader) run(words []word) {
	if len(words) == 0 || r.full {
		return
	}
	r.depth++
	if r.depth > maxDepth {
		r.unknown("commands nested too deeply")
		return
	}
	if !words[0].known {
		r.unknown("a name that is computed")
		return
	}
	r.record(words[0], words[1:])
	r.inside(words[0].text, words[1:])
}

func (r reader) record(name word, args []word) {
	c := Command{
		Name:    name.text,
		Args:    make([]string, len(args)),
		Literal: !r.unknownFile,
		Env:     r.env,
		Reads:   r.reads,
		Writes:  r.writes,
	}
	for i, arg := range args {
		c.Args[i] = arg.String()
		c.Literal = c.Literal && arg.known
	}
	r.add(c)
}
