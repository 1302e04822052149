package remote

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func rawStdio(t *testing.T, h *testkit.Host) (say func(string), out lines) {
	server := h.Command("serve")
	in, err := server.StdinPipe()
	testkit.Check(t, err)
	stdout, err := server.StdoutPipe()
	testkit.Check(t, err)
	testkit.Check(t, server.Start())
	t.Cleanup(func() {
		in.Close()
		if err := server.Wait(); err != nil {
			t.Errorf("at the end of its input, the server gave %v", err)
		}
	})
	say = func(text string) {
		_, err := io.WriteString(in, text+"\n")
		testkit.Check(t, err)
	}
	out = readLines(t, stdout, "")
	say("\ufeff" + initialize + "\r\n")
	out.next("serverInfo")
	return say, out
}

func TestStdioSurvivesBadLines(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Raced)
	h.Configure("http: {max_body: 256KiB}")
	say, out := rawStdio(t, h)
	write := func(size int) string {
		return `"method":"tools/call","params":{"name":"write_file","arguments":{"path":"a","content":"` + strings.Repeat("x ", size/2) + `"}}`
	}
	for _, c := range [][]string{
		{`{"jsonrpc":"2.0","id":1,` + write(200<<10) + `}`, `"id":1`, `"status":"ok"`},
		{`{"jsonrpc":"2.0","id":2,` + write(8<<20) + `}`, `"id":2`, "larger than 256KiB"},
		{`{` + write(300<<10) + `,"jsonrpc":"2.0","id":"last"}`, `"id":"last"`, "larger than 256KiB"},
		{"not json", "-32700"},
		{strings.Repeat("[", 1000), "nested"},
		{`{"jsonrpc":"2.0","id":"unasked","result":{"action":"accept"}}` + "\n" + ping, `"id":"ping"`},
	} {
		say(c[0])
		out.next(c[1:]...)
	}
}

func TestStdioCancelsBehindManyCalls(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	h.Configure("admission: {per_caller: 2, queue: 512}")
	say, out := rawStdio(t, h)
	const calls, inFlight = 300, 256
	var batch []string
	for id := 1; id <= calls; id++ {
		batch = append(batch, shellCall(id, "sleep 600", ""))
	}
	for id := calls; id > 0; id-- {
		batch = append(batch, cancellation(id, ""))
	}
	say(strings.Join(batch, "\n"))
	for id := inFlight + 1; id <= calls; id++ {
		out.next(fmt.Sprintf(`"id":%d`, id), "too many requests")
	}
	// One lost cancellation would hold a place for ten minutes, or answer before this.
	testkit.Eventually(t, patience, "a call gets through", func() bool {
		say(shellCall(1000, "echo free", ""))
		return strings.Contains(out.next(`"id":1000`), `"stdout":"free\n"`)
	})
	testkit.Eventually(t, patience, "no command is left", func() bool {
		say(shellCall(1001, "cat /proc/[0-9]*/comm | grep -c sleep", ""))
		return strings.Contains(out.next(`"id":1001`), `"stdout":"0\n"`)
	})
}

func TestStdioTokens(t *testing.T) {
	t.Parallel()
	h := testkit.NewHost(t, testkit.Native)
	for _, setting := range []string{"GLOVEBOX_TOKEN=", "GLOVEBOX_TOKEN= ", "GLOVEBOX_TOKEN_FILE=" + h.Write("empty", "\n"), "GLOVEBOX_TOKEN_FILE=" + h.Path("absent")} {
		server := h.Command("serve")
		server.Env = append(server.Env, setting)
		if output := h.Exec(server); output.Code == 0 || output.Stdout != "" || !strings.Contains(output.Stderr, "token") {
			t.Errorf("%s: %+v", setting, output)
		}
	}
	h.ServeWith("nonsense", nil).Shell("true").Is("denied")

	first := h.Mint("ann")
	h.Env = append(h.Env, "GLOVEBOX_TOKEN_FILE="+h.Write("token", "\ufeff"+first+"\r\n"))
	c := h.Serve()
	c.Python("kept = 5; print(kept)").Prints("5")
	h.Write("token", h.Mint("ann", "--ttl", "2h"))
	c.Python("print(kept)").Prints("5")
	h.Must("token", "revoke", first)
	testkit.Eventually(t, patience, "what it started is killed", func() bool { return len(h.Records("lifecycle")) > 1 })
	c.Python("print(1)").Prints("1")
	for _, token := range []string{first, ""} {
		h.Write("token", token)
		c.Python("print(1)").Is("denied")
	}
}
