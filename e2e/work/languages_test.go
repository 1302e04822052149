package work

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestJavaScript(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		needPrograms(t, on, "node")
		_, c := testkit.Serve(t, on, "")
		js := func(c *testkit.Client, code string, more ...any) *testkit.Result {
			c.T.Helper()
			return c.Python(code, append(more, "language", "javascript")...)
		}
		c.Shell(`echo 'export default 6; export const seven = 7' >lib.mjs; mkdir -p node_modules/pad; echo 'exports.width = 3' >node_modules/pad/index.js`).
			Is("ok")
		for _, p := range []struct{ name, code, stdin, want string }{
			{"imports", "import six, { seven as s } from './lib.mjs';\nimport * as path from 'node:path'\nimport {\n  EOL,\n} from 'os'\nconsole.log(six * s, path.sep, EOL.length)", "", "42 / 1"},
			{"require", "const path = require('path'); require('pad').width + (await import('./lib.mjs')).seven", "", "10"},
			{"imports that are only text", "import fs from 'fs'\nconsole.log(`\nimport a from 'b'\nx = import('c')`)", "", "import a from 'b'\nx = import('c')"},
			{"a script's own names", "function main() { console.log(__dirname) }\nmodule.exports = { main }\nif (require.main === module) main()", "", "/workspace"},
			{"timers", "setTimeout(() => console.log('later'), 50); console.log('now')", "", "now\nlater"},
			{"a slow callback", "require('child_process').exec('sleep 3; echo slow', (_, out) => console.log(out)); setTimeout(() => console.log('last'), 1).unref();", "", "last\nslow"},
			{"a long timer after an await", "await null; setTimeout(() => console.log('late'), 2500)", "", "late"},
			{"a promise", "async function run() { await new Promise(r => setTimeout(r, 50)); console.log('done') }\nrun()", "", "done"},
			{"stdin at once", "console.log(require('fs').readFileSync(0, 'utf8'), require('fs').readFileSync('/dev/stdin', 'utf8'))", "a", "a a"},
			{"stdin by lines", "for await (const line of require('readline').createInterface({ input: process.stdin })) console.log(line * 2)", "1\n2\n", "2\n4"},
			{"stdin by events", "let text = ''; process.stdin.on('data', d => text += d).on('end', () => console.log(`[${text}]`))", "b", "[b]"},
			{"no stdin", "require('fs').readFileSync(0).length", "", "0"},
			{"values", "({ big: 10n, list: [NaN] })", "", "{ big: 10n, list: [ NaN ] }"},
			{"a server", "const web = require('http').createServer((_, r) => r.end('served')); await new Promise(r => web.listen(0, '127.0.0.1', r))", "", ""},
			{"its client", "console.log(await (await fetch(`http://127.0.0.1:${web.address().port}`)).text())", "", "served"},
		} {
			row(c, p.name, func(t *testing.T, c *testkit.Client) {
				same(t, js(c, p.code, "stdin", p.stdin).Prints(p.want).Field("stderr"), "")
			})
		}
		row(c, "errors and timeouts", func(_ *testing.T, c *testkit.Client) {
			js(c, "let kept = 7\nnull.x").Is("failed").Holds("TypeError", ":2:").Lacks("driver")
			js(c, "let (").Is("failed").Holds("SyntaxError")
			js(c, "setTimeout(() => { throw new Error('late') }, 1)").Is("failed").Holds("late")
			js(c, "void Promise.reject(new Error('unheard'))").Is("failed").Holds("unheard")
			js(c, "const tick = setInterval(() => {}, 100)").Is("ok").Holds("still pending")
			js(
				c,
				"clearInterval(tick); console.log('step 1'); for (;;) await new Promise(r => setTimeout(r, 100))",
				"timeout_seconds",
				2,
			).Is("timeout").
				Holds("step 1")
			js(c, "kept").Prints("7")
			js(c, "for (;;);", "timeout_seconds", 0.3).Is("timeout").Holds("variables were lost")
			js(c, "console.log('bye'); process.exit(3)").Is("failed").Holds("bye", "[exit_code] 3")
		})
	})
}

func TestBash(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "")
		sh := func(code string, more ...any) *testkit.Result {
			t.Helper()
			return c.Python(code, append(more, "language", "bash")...)
		}
		sh("twice() { echo $(($1 * 2)); }\nlist=(3 4)\ncat <<END\n${list[1]}\nEND").Prints("4")
		sh("while read -r n; do twice $n; done", "stdin", "1\n2\n").Prints("2\n4")
		sh("cat").Prints("")
		sh("true\nabsent-program").Is("failed").Holds("line 2", "[exit_code] 127")
		sh("if then").Is("failed").Holds("syntax error")
		sh("exec 3>log 4>&1; echo own >&3; cat log").Prints("own")
		sh(
			"slow() { for i in 1 2; do sleep 90; done; echo after; }; echo step 1; slow; echo after",
			"timeout_seconds",
			2,
		).Is("timeout").
			Holds("step 1").
			Lacks("after\n")
		sh("sleep 90", "timeout_seconds", 0.5).Is("timeout")
		sh("echo ${list[0]}").Prints("3")
		sh("set -euxo pipefail; echo strict").Prints("strict").Lacks("printf", "__call")
		same(t, sh("false; echo $unset lenient").Prints("lenient").Field("stderr"), "")
		sh("set -e; false; echo unreached").Is("failed").Lacks("unreached")
		sh("exit 3").Is("failed").Holds("[exit_code] 3", "variables were lost")
		sh("echo again").Prints("again")
	})
}

// The languages are those of the example in docs/tools.md.
func TestToolchainsAndConfiguredLanguages(t *testing.T) {
	testkit.On(t, []testkit.Target{testkit.Native}, func(t *testing.T, on testkit.Target) {
		needPrograms(t, on, "cc")
		page, err := os.ReadFile(filepath.Join(testkit.Root(), "docs/tools.md"))
		testkit.Check(t, err)
		h := testkit.NewHost(t, on)
		h.Write(".pyenv/version", "3.12\n")
		h.Write(".nvm/alias/default", "20\n")
		for path, says := range map[string]string{".pyenv/versions/3.12.1/bin/from-pyenv": "a", ".nvm/versions/node/v20.1.0/bin/from-nvm": "b", "conda/bin/from-conda": "c"} {
			testkit.Check(t, os.Chmod(h.Write(path, "#!/bin/sh\necho "+says), 0o755))
		}
		h.Write("beside.txt", "not a toolchain")
		goRoot := strings.TrimSpace(h.Exec(h.Program(testkit.Program(t, "go"), "env", "GOROOT")).Stdout)
		h.Configure(
			"sandbox: {toolchains: [~/.pyenv, ~/.nvm, ~/conda, " + goRoot + "]}\n" + string(
				regexp.MustCompile("(?m)^languages:\n(  .*\n)+").Find(page),
			),
		)
		c := h.Serve()
		c.Shell("from-pyenv; from-nvm; from-conda").Prints("a\nb\nc")
		c.Shell("touch " + h.Path("conda/bin/new")).Is("failed")
		c.Shell("cat " + h.Path("beside.txt")).Is("failed")
		finished(
			c,
			c.Python(
				"#include <stdio.h>\nint main(void) { int n; scanf(\"%d\", &n); printf(\"%d\\n\", n * 7); }",
				"language",
				"C",
				"stdin",
				"6",
			),
		).Prints("42")
		finished(c, c.Python("int main(void) { return missing; }", "language", "c")).Is("failed").Holds("main.c:1")
		// With no imports, only the runtime has to be compiled.
		finished(c, c.Python("package main\n\nfunc main() { println(6 * 7) }", "language", "golang")).Is("ok").Holds("42")
	})
}
