package work

import (
	"fmt"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestOutput(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		_, c := testkit.Serve(t, on, "")
		const shown = 16 << 10
		row(c, "head, tail and the true count", func(t *testing.T, c *testkit.Client) {
			var all strings.Builder
			for n := 1; n <= 900000; n++ {
				fmt.Fprintln(&all, n)
			}
			all.WriteString("LINK-FAILED\n")
			job := c.Shell("seq 900000; echo LINK-FAILED; exit 3").Is("failed").
				Holds("1\n2\n3\n", "900000\nLINK-FAILED", "[exit_code] 3", fmt.Sprintf("[%d bytes omitted]", all.Len()-shown), "read_job").
				Field("job")
			var paged string
			for offset := any(3_000_000); len(paged) < 3*shown; {
				page := c.Call("read_job", "job", job, "offset", offset)
				if page.Field("stdout") == "" {
					t.Fatal(page.Text)
				}
				paged, offset = paged+page.Field("stdout"), page.Fields["next_offset"]
			}
			same(t, paged, all.String()[3_000_000:][:len(paged)])
		})
		row(c, "one long line, and no end", func(t *testing.T, c *testkit.Client) {
			line := c.Python("print('<' + 'ab ' * 1_700_000 + '>')").
				Is("ok").
				Holds("<ab ab", "ab >", fmt.Sprintf("[%d bytes omitted]", 5_100_003-shown))
			endless := c.Shell("yes 日本語", "timeout_seconds", 2).Is("timeout").Holds("bytes omitted").Lacks("\ufffd")
			if longest := max(len(line.Text), len(endless.Text)); longest > shown+1024 {
				t.Errorf("a result of %d bytes", longest)
			}
			c.Shell("seq 100000; echo the cause >&2").Is("ok").Holds("[stderr]\nthe cause")
		})
		row(c, "what only looks secret", func(t *testing.T, c *testkit.Client) {
			const text = "token = lexer.next()\nAuthorization: Bearer ${SVC_TOKEN}\n0b9f6c1e-52d7-4a83-9c40-7e1d2f3a5b68\n4f1c9a7be02d58c3a6e91b7d04f2c85e3a9d6b10\n"
			same(t, c.Shell("cat", "stdin", text).Is("ok").Lacks("[notice]").Field("stdout"), text)
		})
		row(c, "a key in a file", func(t *testing.T, c *testkit.Client) {
			key := "ghp_" + "k3Vq9ZxT1mB7cR5nW2yL8dF4hJ6sA0pE9uGi"
			c.Call("write_file", "path", "app.ini", "content", "[ci]\nkey = "+key+" ; rotate\nretries = 3\n").Is("ok")
			masked := c.Call("read_file", "path", "app.ini").
				Holds("[ci]\nkey = [masked:", "] ; rotate\nretries = 3\n").
				Lacks(key).
				Field("content")
			c.Call("search_files", "pattern", "key|retries", "path", "app.ini").
				Holds("app.ini:2:key = [masked:", "app.ini:3:retries").
				Lacks(key)
			c.Call("write_file", "path", "app.ini", "content", strings.Replace(masked, "= 3", "= 5", 1)).
				Is("failed").
				Holds("edit_file")
			c.Call("edit_file", "path", "app.ini", "old_text", strings.Split(masked, "\n")[1], "new_text", "").
				Is("failed").
				Holds("placeholder")
			c.Call("edit_file", "path", "app.ini", "old_text", "retries = 3", "new_text", "retries = 5").Is("ok")
			c.Shell("grep -c -e " + key + " -e 'retries = 5' app.ini").Prints("2")
		})
		row(c, "a progress bar", func(_ *testing.T, c *testkit.Client) {
			c.Shell(`for n in 10 55 100; do printf '\r\033[K\033[32m%3d%%\033[0m copied' $n; done; printf '\ndone\n'`).
				Prints("100% copied\ndone")
		})
	})
}
