package work

import (
	"encoding/base64"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestEditsChangeOnlyWhatWasAskedFor(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, c := serve(t, on, "mounts: {app: {path: ~/app, mode: rw}}", "app/README", "")
		put := func(c *testkit.Client, content string) {
			c.Call("write_file", "path", "app/f", "encoding", "base64", "content", base64.StdEncoding.EncodeToString([]byte(content))).
				Is("ok")
		}
		for _, e := range []struct{ name, before, old, text, after, encoding string }{
			{"dollars", "a SLOT b\n", "SLOT", "echo $$ $1 ${dir} $&", "a echo $$ $1 ${dir} $& b\n", "utf-8"},
			{"CRLF", "red\r\ngreen\r\nblue", "red\ngreen", "red\nlime", "red\r\nlime\r\nblue", "utf-8"},
			{"CRLF, with line ends spelled both ways", "a\r\nb\r\n", "a\r\nb", "a\nx\r\nb", "a\r\nx\r\nb\r\n", "utf-8"},
			{"mixed line ends", "a\nb\r\nc\n", "b", "b\nx", "a\nb\r\nx\r\nc\n", "utf-8"},
			{"a deletion", "a\nb\n", "a\n", "", "b\n", "utf-8"},
			{"BOM", "\ufeffsku,größe\n", "sku", "nr", "\ufeffnr,größe\n", "utf-8 with BOM"},
			{"UTF-16LE", "\xff\xfes\x00k\x00u\x00,\x00g\x00r\x00\xf6\x00\xdf\x00e\x00", "sku", "ü", "\xff\xfe\xfc\x00,\x00g\x00r\x00\xf6\x00\xdf\x00e\x00", "utf-16le"},
			{"UTF-16BE", "\xfe\xff\x00\xf6\x00\n", "ö", "ß", "\xfe\xff\x00\xdf\x00\n", "utf-16be"},
			{"Windows-1252", "gr\xf6\xdfe,5\n", "größe", "größe €", "gr\xf6\xdfe \x80,5\n", "windows-1252"},
		} {
			row(c, e.name, func(t *testing.T, c *testkit.Client) {
				put(c, e.before)
				same(t, c.Call("read_file", "path", "app/f").Is("ok").Lacks("\ufeff", "\ufffd").Field("encoding"), e.encoding)
				c.Call("search_files", "path", "app/f", "pattern", "^(a|red|sku|ö|größe)").Holds("app/f:1:")
				c.Call("edit_file", "path", "app/f", "old_text", e.old, "new_text", e.text).Is("ok")
				same(t, h.Read("app/f"), e.after)
			})
		}
		row(c, "eight at once", func(t *testing.T, c *testkit.Client) {
			put(c, "a0\na1\na2\na3\na4\na5\na6\na7\n")
			var edits sync.WaitGroup
			for i := range 8 {
				edits.Go(func() {
					_, _ = c.Try(
						t.Context(),
						"edit_file",
						"path",
						"app/f",
						"old_text",
						fmt.Sprint("a", i),
						"new_text",
						fmt.Sprint("b", i),
					)
				})
			}
			edits.Wait()
			same(t, h.Read("app/f"), "b0\nb1\nb2\nb3\nb4\nb5\nb6\nb7\n")
		})
		row(c, "empty, absent or twice", func(t *testing.T, c *testkit.Client) {
			const text = "x = 1\ntotal = price * count\nx = 1\n"
			put(c, text)
			c.Call("edit_file", "path", "app/f", "old_text", "", "new_text", "y").Is("invalid")
			c.Call("edit_file", "path", "app/f", "old_text", "total = price*count", "new_text", "y").Is("failed").Holds("line 2")
			c.Call("edit_file", "path", "app/f", "old_text", "x = 1", "new_text", "y").
				Is("failed").
				Holds("2 times", "lines 1 and 3")
			same(t, h.Read("app/f"), text)
			c.Call("edit_file", "path", "app/f", "old_text", "x = 1", "new_text", "y", "replace_all", true).Holds("2 replacement")
		})
		row(c, "mode and links stay", func(_ *testing.T, c *testkit.Client) {
			c.Shell("echo a >run; chmod 751 run; ln -s run soft; echo a >one; ln one two").Is("ok")
			for _, name := range []string{"soft", "one"} {
				c.Call("edit_file", "path", name, "old_text", "a", "new_text", "b").Is("ok")
			}
			c.Shell("stat -c %a run; readlink soft; cat run two").Prints("751\nrun\nb\nb")
		})
		row(c, "one owner", func(t *testing.T, c *testkit.Client) {
			c.Call("write_file", "path", "app/logs/today", "content", "1\n").Is("ok")
			c.Shell("echo 2 >>app/logs/today").Is("ok")
			c.Call("write_file", "path", "app/logs/today", "content", "3\n", "append", true).Is("ok")
			same(t, h.Read("app/logs/today"), "1\n2\n3\n")
			for _, name := range []string{"app/logs", "app/logs/today"} {
				info, err := os.Stat(h.Path(name))
				testkit.Check(t, err)
				same(t, fmt.Sprint(info.Sys().(*syscall.Stat_t).Uid), fmt.Sprint(os.Getuid()))
			}
			same(t, onHost(h, "rm -r app/logs; ls -A app"), "README\nf")
		})
	})
}

func TestFindingAndReadingFiles(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, c := serve(
			t,
			on,
			"mounts: {app: {path: ~/src/app}}\npolicy: ~/policy.yaml",
			"src/app/a.txt",
			"alpha\n",
			"src/app/b.txt",
			"beta\n",
			"policy.yaml",
			`
default: allow
rules:
  - {name: not-b, tools: [read_file], when: 'args.path == "/workspace/app/b.txt"', effect: deny}
`,
		)
		row(c, "one path for all its names", func(t *testing.T, c *testkit.Client) {
			for _, dir := range []string{"app", "./app/../app/", "/workspace/app", h.Path("src/app"), "~/src/app"} {
				same(t, c.Call("read_file", "path", dir+"/a.txt").Holds("alpha").Field("path"), "/workspace/app/a.txt")
				c.Call("read_file", "path", dir+"/b.txt").Is("denied").Holds("not-b")
			}
			same(
				t,
				onHost(h, `cat home/audit/*.jsonl | grep -o '"path":"[^"]*[ab].txt"' | sort -u`),
				`"path":"/workspace/app/a.txt"`+"\n"+`"path":"/workspace/app/b.txt"`,
			)
			c.Call("write_file", "path", `D:\out\b.txt`, "content", "x").Is("invalid").Holds("Windows path", "export_files")
			c.Call("write_file", "path", "app/a.txt", "content", "x").Is("failed").Holds("read-only")
			c.Shell("ls").Prints("app")
		})
		row(c, "what is not a small text file", func(_ *testing.T, c *testkit.Client) {
			c.Shell("mkfifo pipe; seq 9000 >huge; truncate -s 2G huge blank").Is("ok")
			for path, answer := range map[string]string{"pipe": "pipe", "/dev/zero": "device", "app": "folder", "blank": "binary file of 2", "absent": "does not exist"} {
				c.Call("read_file", "path", path).Is("failed").Holds(answer)
			}
			c.Call("read_file", "path", "huge").Is("ok").Holds("go on with offset 2001")
			c.Shell("rm pipe huge blank").Is("ok")
		})
		row(c, "pages", func(t *testing.T, c *testkit.Client) {
			c.Shell("seq 10 >ten; printf 'a %.0s' $(seq 20000) >wide").Is("ok")
			same(t, c.Call("read_file", "path", "ten", "offset", 4, "limit", 2).Holds("offset 6").Field("content"), "4\n5\n")
			c.Call("read_file", "path", "ten", "offset", 9).Is("ok").Lacks("go on")
			c.Call("read_file", "path", "ten", "offset", 11).Is("failed").Holds("10 lines")
			c.Call("read_file", "path", "wide").Is("ok").Holds("was cut").Lacks("go on")
		})
		row(c, "a search among dependencies", func(_ *testing.T, c *testkit.Client) {
			c.Python(`import os
os.makedirs("/tmp/web/src"); open("/tmp/web/src/main.js", "w").write("// one\nleftPad(x)\n")
for package in range(100):
    os.makedirs(f"/tmp/web/node_modules/p{package}")
    for n in range(300):
        os.link("/tmp/web/src/main.js", f"/tmp/web/node_modules/p{package}/{n}.js")`).Is("ok")
			c.Call("search_files", "path", "/tmp/web", "pattern", `leftPad\(`).
				Holds("1 matching", "src/main.js:2:leftPad(x)", "skipped", "node_modules")
			c.Call("search_files", "path", "/tmp/web/node_modules", "pattern", "LEFTPAD", "ignore_case", true).
				Holds("only the first 200")
			c.Call("search_files", "path", "/tmp/web", "pattern", "leftPad(").Is("failed").Holds("RE2")
			c.Call("list_files", "path", "/tmp/web").Holds("src/main.js", "node_modules/").Lacks("p1/")
			for _, glob := range []string{"*.js", "**/*.js", "src/*.{js,ts}", "./src/*.js", "/tmp/web/src/*.js"} {
				c.Call("list_files", "path", "/tmp/web", "glob", glob).Holds("1 entries", "src/main.js")
			}
		})
		row(c, "exports", func(t *testing.T, c *testkit.Client) {
			c.Shell("mkdir -p out/sub; echo 1 >out/sub/r.csv; ln -s sub/r.csv out/link").Is("ok")
			c.Call("export_files", "paths", []string{"out"}).Is("ok").Holds("links were left out")
			c.Shell("echo 2 >out/sub/r.csv").Is("ok")
			c.Call("export_files", "paths", []string{"out"}).Is("ok").Holds("exists already")
			c.Call("export_files", "paths", []string{"absent"}).Is("failed").Holds("does not exist")
			same(
				t,
				onHost(h, "cd glovebox-output; grep -r . | LC_ALL=C sort; ls -A"),
				"out/sub/r (2).csv:2\nout/sub/r.csv:1\nout",
			)
		})
	})
}
