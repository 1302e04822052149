package testkit

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"testing"
)

// Light is an MCP client on stdio that adds next to nothing to a call, for timing servers and for long runs.
type Light struct {
	T      testing.TB
	Server *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	calls  int
}

// LightResult is the part of a tool's result that a benchmark checks.
type LightResult struct {
	IsError bool
	Content []struct{ Text string }
	Tools   []struct{ Name string }
}

// StartLight starts any MCP server and initializes it.
func StartLight(t testing.TB, server *exec.Cmd) *Light {
	t.Helper()
	in, err := server.StdinPipe()
	Check(t, err)
	out, err := server.StdoutPipe()
	Check(t, err)
	watch(t, server)
	Check(t, server.Start())
	l := &Light{T: t, Server: server, in: in, out: bufio.NewReaderSize(out, 1<<20)}
	t.Cleanup(l.Close)
	l.Request("initialize", `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"light","version":"1"}}`)
	_, err = io.WriteString(in, `{"jsonrpc":"2.0","method":"notifications/initialized"}`+"\n")
	Check(t, err)
	return l
}

// Close ends the server's input, and waits for it.
func (l *Light) Close() {
	if l.in.Close() == nil {
		_ = l.Server.Wait()
	}
}

// Request sends one request and reads its result.
func (l *Light) Request(method, params string) LightResult {
	l.calls++
	_, err := fmt.Fprintf(l.in, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", l.calls, method, params)
	for err == nil {
		var line []byte
		var message struct {
			ID     int
			Result *LightResult
		}
		if line, err = l.out.ReadBytes('\n'); err == nil && json.Unmarshal(line, &message) == nil && message.ID == l.calls {
			if message.Result == nil {
				l.T.Fatalf("%s: %s", method, line)
			}
			return *message.Result
		}
	}
	l.T.Fatal(err)
	return LightResult{}
}

// Call calls a tool with arguments in JSON, and gives the text of its result.
func (l *Light) Call(tool, arguments string) string {
	return l.Request("tools/call", `{"name":"`+tool+`","arguments":`+arguments+`}`).Content[0].Text
}

// Expect is Call for an answer that is known.
func (l *Light) Expect(tool, arguments, want string) {
	if got := l.Call(tool, arguments); got != want {
		l.T.Fatalf("%s %s gave %.500q, want %.100q", tool, arguments, got, want)
	}
}
