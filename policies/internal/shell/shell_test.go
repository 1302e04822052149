package shell

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func names(commands []Command) []string {
	var all []string
	for _, c := range commands {
		all = append(all, c.Name)
	}
	return all
}

var known = map[string]string{
	`ls | wc -l`:                               "ls wc",
	`ls && touch z || (cd a; pwd) &`:           "ls touch cd pwd",
	`ls "a;b" 'c|d' e\;f "\$(g)" # ; rm`:       "ls",
	`l\s; "l"s; 'ls'; /bin/ls; ./ls`:           "ls ls ls /bin/ls ./ls",
	"ls $(touch z) `id` <(pwd) \"${a:-$(w)}\"": "ls touch id pwd w",
	`ls *.py ~ "$a" ${b%.c} ${d[@]} $((1+2))`:  "ls",
	"ls \\\n  -l":                              "ls",
	"cat <<E\n$(id)\nE":                        "cat id",
	"cat <<'E'\n$(id)\nE":                      "cat",
	`ls > "$(id)" 2>&1; > a`:                   "ls id :",
	`f() { rm a; }; f`:                         "rm f",
	`for f in a b; do wc "$f"; done`:           "wc",
	`if [ "$a" = "$b" ]; then ls; fi`:          "[ ls",
	`[[ -f $a ]] && case $a in b) ls;; esac`:   "[[ ls",
	`A=1 NODE_ENV=test ls; b=$(id)`:            "ls id",
	`export A="$b"; local c=1; read -r d`:      "export local read",
	`set -euo pipefail; time ls`:               "set ls",
	`sh -c 'ls | wc'; /bin/bash -ec "id"`:      "sh ls wc /bin/bash id",
	`eval ls '; id'; trap pwd EXIT`:            "eval ls id trap pwd",
	`sudo -nu app env A=1 nice -n5 ls`:         "sudo env nice ls",
	`nohup timeout -s KILL 5 ls`:               "nohup timeout ls",
	`xargs -0 -I {} cp {} a; xargs`:            "xargs cp xargs echo",
	`find . -exec wc {} + -ok rm {} \;`:        "find wc rm",
	`command -v rm; command ls; exec id`:       "command command ls exec id",
}

func TestKnownLines(t *testing.T) {
	for line, want := range known {
		if got := Parse(line); strings.Join(names(got), " ") != want {
			t.Errorf("%q: got %v, want %s", line, got, want)
		}
	}
}

func TestDetails(t *testing.T) {
	for line, want := range map[string]string{
		`A=1 env B=2 wc -l "a b" <in >out 2>>log`: `wc ["-l" "a b"] true [A B] [in] [out log]`,
		`wc "$a" *.c {a,b} {}`:                    `wc ["?" "?" "?" "{}"] false [] [] []`,
		`{ wc; } >"$f"`:                           `wc [] false [] [] [?]`,
		`sh -c wc &>all`:                          `wc [] true [] [] [all]`,
		`xargs wc -l`:                             `wc ["-l" "?"] false [] [] []`,
	} {
		all := Parse(line)
		c := all[len(all)-1]
		if got := fmt.Sprintf("%s %q %t %v %v %v", c.Name, c.Args, c.Literal, c.Env, c.Reads, c.Writes); got != want {
			t.Errorf("%q: got %s, want %s", line, got, want)
		}
	}
	if got := names(Argv([]string{"sh", "-c", "ls; id"})); !slices.Equal(got, []string{"sh", "ls", "id"}) {
		t.Errorf("Argv: %v", got)
	}
}

var unknown = []string{
	``,
	`# nothing`,
	`a=1`,
	`ls 'a`,
	`ls; )`,
	"ls\r",
	`$CMD`,
	`"$(id)"`,
	`l?`,
	`[l]s`,
	`~/ls`,
	`$'\x6cs'`,
	`ls; sh`,
	`sh a.sh`,
	`bash -lc ls`,
	`bash -O extglob -c ls`,
	`sh -c "$a"`,
	`eval "$a"`,
	`source a`,
	`. a`,
	`zsh -c ls`,
	`LD_PRELOAD=a ls`,
	`env BASH_ENV=a ls`,
	`export GIT_SSH_COMMAND=a`,
	`unset PATH; ls`,
	`env -i ls`,
	`ls {PATH}>a`,
	`env $a ls`,
	`sudo -s`,
	`timeout $a ls`,
	`xargs env`,
	`xargs -I% % a`,
	`xargs --replace=ls ls`,
	`find $a`,
	`find . -exec {} \;`,
	`ls ${!a}`,
	`ls ${a:b}`,
	`let a`,
	`coproc ls`,
	`alias ls=a`,
	`set -k`,
	`read -a b`,
	`jobs -x ls`,
	`exec -a sh busybox`,
	strings.Repeat("env ", maxDepth) + "ls",
	strings.Repeat("ls;", maxCommands+1),
	"ls " + strings.Repeat("a", maxLine),
	"ls" + strings.Repeat(" >a", maxFiles+1),
	"find" + strings.Repeat(" -ok ls", 900),
}

func TestUnknownLines(t *testing.T) {
	for _, line := range unknown {
		if got := Parse(line); !slices.Contains(names(got), Unknown) {
			t.Errorf("%.60q: got %v", line, got)
		}
	}
}

// Each of these lines runs the program `mark` in bash or in dash, without plainly calling it.
var indirect = []string{
	`a='b[$(mark)]'; echo $((a))`,
	`a='b[$(mark)]'; echo ${!a}`,
	`a='b[$(mark)]'; c=x; echo ${c:a}`,
	`a='b[$(mark)]'; echo ${c[a]}`,
	`a='b[$(mark)]'; c[a]=1; echo`,
	`a='b[$(mark)]'; c=([a]=1); echo`,
	`a='b[$(mark)]'; [[ $a -eq 1 ]]`,
	`a='$(mark)'; echo ${a@P}`,
	`OPTIND='b[$(mark)]'; echo`,
	`PS4='$(mark)'; set -x; echo`,
	`test -v 'b[$(mark)]'`,
	`a='-v b[$(mark)]'; [ $a ]`,
	`printf -v 'b[$(mark)]' 1`,
	`echo | read 'b[$(mark)]'`,
	`declare -i a='b[$(mark)]'`,
	`declare -a a='($(mark))'`,
	`a=(1); declare a='($(mark))'`,
	`echo >&'$(mark)'`,
	`echo "${a:-'$(mark)'}"`,
	`echo ${a:-<(mark)}; wait`,
	`echo $'\'; mark; #'`,
	`echo &>/dev/null mark`,
	`[[ a || mark ]]`,
	`((mark))`,
	"echo `echo \\`mark\\``",
	"echo \"$\\\n(mark)\"",
	"echo # a \\\nmark",
	"echo a\r#; mark",
	"cat <<E\nE\\\n\nmark\nE",
	"cat <<E\n'$(mark)'\nE",
	`{mark,a}`,
	`PATH=other; ls`,
	`for PATH in other; do ls; done`,
	`hash -p other/ls ls; ls`,
	`env -S mark`,
	`echo mark | xargs env`,
	`echo mark | xargs -I% sh -c %`,
	`echo mark | sh`,
	`a=-exec; find . -prune "$a" mark \;`,
	`eval -- mark`,
	`trap -- mark EXIT`,
	`time -p -- mark`,
}

// The real shells show that each line does run mark, so that a pass is not owed to a broken example.
func TestNothingRunsUnlisted(t *testing.T) {
	var shells []string
	for _, name := range []string{"bash", "dash"} {
		if path, err := exec.LookPath(name); err == nil {
			shells = append(shells, path)
		}
	}
	_, err := os.Stat("/proc/self") // macOS has a bash too old for some lines
	confirm := len(shells) == 2 && err == nil
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "other"), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"mark", "other/ls"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho MARKED >&2\n"), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	for _, line := range indirect {
		if got := names(Parse(line)); !slices.Contains(got, Unknown) && !slices.Contains(got, "mark") {
			t.Errorf("%q: got %v", line, got)
		}
		if confirm && !slices.ContainsFunc(shells, func(shell string) bool {
			cmd := exec.Command(shell, "-c", line)
			cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + dir + ":/usr/bin:/bin"}
			out, _ := cmd.CombinedOutput()
			return strings.Contains(string(out), "MARKED")
		}) {
			t.Errorf("%q runs mark in no shell", line)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, line := range slices.Concat(indirect, unknown[:len(unknown)-5]) {
		f.Add(line)
	}
	for line := range known {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		commands := Parse(line)
		if len(commands) == 0 || len(commands) > maxCommands+1 {
			t.Fatalf("%d commands", len(commands))
		}
		for _, c := range commands {
			if c.Why != "" && (c.Name != Unknown || c.Literal) {
				t.Fatalf("%+v passes as known", c)
			}
		}
		// Nothing before a command may hide it, but for a here-document that takes it as text.
		after := names(Parse(line + "\n\nmark"))
		if !slices.Contains(after, "mark") && !slices.Contains(after, Unknown) && !strings.Contains(line, "<<") &&
			!strings.Contains(line, "function") {
			t.Fatalf("mark is missing from %v", after)
		}
	})
}
