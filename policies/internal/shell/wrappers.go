package shell

import (
	"path"
	"slices"
	"strings"
)

// A wrapper runs the command that follows its own options. An option that is not listed hides the command.
type wrapper struct {
	flags    string // options without a value
	valued   string // options with one
	operands int    // words between the options and the command
	assigns  bool   // NAME=VALUE words may come before the command
}

var wrappers = map[string]wrapper{
	"builtin": {},
	"busybox": {},
	"command": {flags: "-p"},
	"doas":    {flags: "-n", valued: "-u"},
	"env":     {flags: "-v --debug", valued: "-C --chdir", assigns: true},
	"exec":    {},
	"ionice":  {flags: "-t", valued: "-c -n --class --classdata"},
	"nice":    {valued: "-n --adjustment"},
	"nohup":   {},
	"setsid":  {flags: "-c -f -w --ctty --fork --wait"},
	"stdbuf":  {valued: "-i -o -e --input --output --error"},
	"sudo":    {flags: "-E -H -n --non-interactive", valued: "-u -g --user --group", assigns: true},
	"taskset": {flags: "-c --cpu-list", operands: 1},
	"time":    {flags: "-p -v --verbose", valued: "-f --format"},
	"timeout": {flags: "-v --verbose --foreground --preserve-status", valued: "-k -s --kill-after --signal", operands: 1},
	"xargs": {
		flags:  "-0 -r -t -x --null --no-run-if-empty --verbose",
		valued: "-I -n -P -d -a -s -E --max-args --max-procs --delimiter --arg-file",
	},
}

// opaque commands run, or redefine, commands in ways that are not followed here.
var opaque = strings.Fields(`. source alias hash enable shopt fc bind complete compgen let mapfile readarray getopts coproc
	declare typeset local readonly export zsh ksh mksh csh tcsh fish pwsh su runuser sg newgrp chroot unshare nsenter setpriv
	setarch prlimit chrt flock watch script parallel strace ltrace gdb valgrind fakeroot bwrap run-parts ssh tmux screen`)

// inside lists what the named command runs in turn.
func (r reader) inside(name string, args []word) {
	name = path.Base(name)
	switch name {
	case "sh", "bash", "dash", "ash":
		r.shell(args)
	case "eval":
		r.script(args...)
	case "trap":
		if len(args) > 0 && args[0].text == "--" {
			args = args[1:]
		}
		if len(args) > 0 && args[0].text != "-" {
			r.script(args[0])
		}
	case "find":
		r.find(args)
	case "read", "unset":
		r.variables(args)
	case "printf":
		if len(args) > 0 && (!args[0].known || strings.HasPrefix(args[0].text, "-v")) {
			r.unknown("printf that may set a variable")
		}
	case "test", "[":
		r.test(args)
	case "set":
		if _, _, ok := shellOptions(args, ""); !ok {
			r.unknown("an option of set that changes how lines are read")
		}
	case "wait", "jobs":
		if slices.ContainsFunc(args, func(w word) bool {
			return !w.known || strings.HasPrefix(w.text, "-") && strings.ContainsAny(w.text, "px")
		}) {
			r.unknown("an option of " + name + " that may set a variable or run a command")
		}
	default:
		if w, ok := wrappers[name]; ok {
			r.wrapped(name, w, args)
		} else if slices.Contains(opaque, name) {
			r.unknown("whatever " + name + " runs")
		}
	}
}

func (r reader) wrapped(name string, w wrapper, args []word) {
	if name == "command" && len(args) > 0 && (args[0].text == "-v" || args[0].text == "-V") {
		return // it only looks the name up
	}
	values, rest, ok := w.options(args)
	if !ok || len(rest) < w.operands || !allKnown(rest[:w.operands]) {
		r.unknown("options of " + name + " that are not understood")
		return
	}
	rest = rest[w.operands:]
	r.env = slices.Clip(r.env)
	for w.assigns && len(rest) > 0 && strings.Contains(rest[0].text, "=") {
		variable, _, _ := strings.Cut(rest[0].text, "=")
		r.variable(literal(variable))
		r.env, rest = append(r.env, variable), rest[1:]
	}
	if name == "xargs" {
		if len(rest) == 0 {
			rest = []word{literal("echo")}
		}
		if marker, ok := values["-I"]; ok {
			rest = replaced(rest, marker)
		}
		rest = append(slices.Clip(rest), word{}) // a later -n can cancel -I
	}
	r.run(rest)
}

// options reads the leading options as getopt does, and returns their values and what follows.
func (w wrapper) options(args []word) (values map[string]string, rest []word, ok bool) {
	flags, valued := strings.Fields(w.flags), strings.Fields(w.valued)
	values = map[string]string{}
	for len(args) > 0 && strings.HasPrefix(args[0].text, "-") {
		option := args[0].text
		args = args[1:]
		if option == "--" {
			break
		}
		name, value, attached := strings.Cut(option, "=")
		if !strings.HasPrefix(option, "--") {
			for len(option) > 2 && slices.Contains(flags, option[:2]) && option[2] != '-' {
				option = "-" + option[2:]
			}
			cut := min(2, len(option))
			name, value, attached = option[:cut], option[cut:], len(option) > 2
		}
		switch {
		case slices.Contains(flags, name) && !attached:
		case !slices.Contains(valued, name):
			return nil, nil, false
		case attached:
			values[name] = value
		case len(args) > 0 && args[0].known:
			values[name], args = args[0].text, args[1:]
		default:
			return nil, nil, false
		}
	}
	return values, args, true
}

// replaced returns words with those that hold the marker made unknown.
func replaced(words []word, marker string) []word {
	words = slices.Clone(words)
	for i, w := range words {
		if strings.Contains(w.text, marker) {
			words[i] = word{}
		}
	}
	return words
}

// script lists the line that words form.
func (r reader) script(words ...word) {
	if !allKnown(words) {
		r.unknown("a line that is computed")
		return
	}
	texts := make([]string, len(words))
	for i, w := range words {
		texts[i] = w.text
	}
	if len(texts) > 0 && strings.HasPrefix(texts[0], "-") {
		r.unknown("a line that starts like an option")
		return
	}
	r.line(strings.Join(texts, " "))
}

func (r reader) shell(args []word) {
	letters, rest, ok := shellOptions(args, "c")
	if !ok || !strings.Contains(letters, "c") || len(rest) == 0 {
		r.unknown("a shell that reads a file or its input")
		return
	}
	r.script(rest[0])
}

// shellOptions reads the options of sh or set, accepting those that leave the meaning of lines alone.
func shellOptions(args []word, more string) (letters string, rest []word, ok bool) {
	for len(args) > 0 {
		option := args[0]
		if !option.known {
			return "", nil, false
		}
		if option.text == "--" {
			return letters, args[1:], true
		}
		if !strings.HasPrefix(option.text, "-") && !strings.HasPrefix(option.text, "+") {
			break
		}
		group, named := strings.CutSuffix(option.text[1:], "o")
		args = args[1:]
		if named {
			if len(args) == 0 || !slices.Contains([]string{"pipefail", "errexit", "nounset", "xtrace"}, args[0].text) {
				return "", nil, false
			}
			args = args[1:]
		}
		if len(option.text) == 1 || strings.Trim(group, "eufxv"+more) != "" {
			return "", nil, false
		}
		letters += group
	}
	return letters, args, true
}

func (r reader) find(args []word) {
	if !allKnown(args) {
		r.unknown("an argument of find that could be -exec")
	}
	// Every -exec counts, even one that may be another option's value or another command's argument.
	for i, arg := range args {
		if r.full || !slices.Contains([]string{"-exec", "-execdir", "-ok", "-okdir"}, arg.text) {
			continue
		}
		end := i + 1
		for end < len(args) && args[end].text != ";" && (args[end].text != "+" || args[end-1].text != "{}" || strings.HasPrefix(arg.text, "-ok")) {
			end++
		}
		r.run(replaced(args[i+1:end], "{}"))
	}
}

func (r reader) variables(args []word) {
	for _, arg := range args {
		if !slices.Contains([]string{"-r", "-s", "-v", "-f"}, arg.text) {
			r.variable(arg)
		}
	}
}

// test looks for `-v NAME`, as bash evaluates a subscript in NAME.
func (r reader) test(args []word) {
	for i, arg := range args {
		mayBeOption := !arg.known || arg.text == "-v"
		if !arg.known && !arg.single ||
			mayBeOption && i+1 < len(args) && (!args[i+1].known || strings.Contains(args[i+1].text, "[")) {
			r.unknown("a test that could name an array element")
			return
		}
	}
}
