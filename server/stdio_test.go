package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/mark3labs/mcp-go/mcp"
	mcpserver "github.com/mark3labs/mcp-go/server"

	"github.com/glovebox-mcp/glovebox/internal/config"
)

// testServer has two tools: "wait" ends when it is cancelled, and "ask" when its question is answered.
func testServer(c config.HTTP) *Server {
	s := &Server{config: c, protocol: mcpserver.NewMCPServer("test", "1")}
	s.protocol.AddTool(mcp.NewTool("wait"), func(ctx context.Context, _ mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		<-ctx.Done()
		return mcp.NewToolResultText("stopped"), nil
	})
	s.protocol.AddTool(mcp.NewTool("ask"), func(ctx context.Context, _ mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		answer, err := mcpserver.ClientSessionFromContext(ctx).(*session).RequestElicitation(ctx, mcp.ElicitationRequest{})
		return mcp.NewToolResultText(string(answer.Action)), err
	})
	return s
}

func noToken() string { return "" }

func ping(id int) string { return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"ping"}`, id) }

func toolCall(id int, tool string, padding int) string {
	return fmt.Sprintf(
		`{"jsonrpc":"2.0","id":%d,"method":"tools/call",%s"params":{"name":%q}}`+"\n",
		id,
		strings.Repeat(" ", padding),
		tool,
	)
}

func TestStdioFraming(t *testing.T) {
	const limit, pong = 128 << 10, `"id":1,"result":{}`
	long := `"params":{"id":0,"a":"` + strings.Repeat("x", 3*limit) + `"}`
	deep := `"params":` + strings.Repeat("[", 64) + strings.Repeat("]", 64)
	for name, c := range map[string]struct {
		input string
		want  []string // a part of each line, in any order
	}{
		"no last newline":       {ping(1), []string{pong}},
		"BOM, CRLF, blanks":     {"\ufeff" + ping(1) + "\r\n\n \r\n", []string{pong}},
		"at the limit":          {fmt.Sprintf("%*s\n", limit-1, ping(1)), []string{pong}},
		"a byte over it":        {fmt.Sprintf("%-*s\n", limit, ping(2)) + ping(1), []string{`append"},"id":2`, pong}},
		"too long, id last":     {`{` + long + `,"id":"z"}` + "\n" + ping(1), []string{`append"},"id":"z"`, pong}},
		"too long, no id":       {`{` + long + `}`, []string{`append"},"id":null`}},
		"too deep, id first":    {`{"id":-3,` + deep + `}`, []string{`values"},"id":-3`}},
		"too deep, id last":     {`{` + deep + `,"id":4}`, []string{`values"},"id":4`}},
		"too deep, id no id":    {`{"id":[],` + deep + `}`, []string{`values"},"id":null`}},
		"not JSON":              {"{\n" + ping(1), []string{"-32700", pong}},
		"two on a line":         {ping(1) + ping(2), []string{"-32700"}},
		"a batch":               {"[" + ping(1) + "]", []string{"one JSON-RPC message at a time"}},
		"an unasked answer":     {`{"jsonrpc":"2.0","id":1,"result":{}}`, nil},
		"a call outlasts input": {toolCall(1, "wait", 0), []string{"stopped"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			err := testServer(
				config.HTTP{MaxBody: limit},
			).ServeStdio(t.Context(), iotest.HalfReader(strings.NewReader(c.input)), &out, noToken)
			if err != nil || strings.Count(out.String(), "\n") != len(c.want) {
				t.Errorf("%s: got %v and %s", name, err, &out)
			}
			for _, part := range c.want {
				if !strings.Contains(out.String(), part) {
					t.Errorf("%s: want %s in %s", name, part, &out)
				}
			}
		})
	}
}

// stdioClient talks to a testServer through pipes with no buffer.
type stdioClient struct {
	t      *testing.T
	in     *io.PipeWriter
	out    *io.PipeReader
	lines  *bufio.Reader
	stop   context.CancelFunc
	served chan error
}

func newStdioClient(t *testing.T) *stdioClient {
	stdin, in := io.Pipe()
	out, stdout := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	c := &stdioClient{t, in, out, bufio.NewReader(out), stop, make(chan error, 1)}
	go func() { c.served <- testServer(config.HTTP{MaxBody: 12 << 20}).ServeStdio(ctx, stdin, stdout, noToken) }()
	t.Cleanup(func() {
		in.Close()
		out.Close()
	})
	return c
}

func (c *stdioClient) say(text string) { io.WriteString(c.in, text+"\n") }

func (c *stdioClient) hear(part string) string {
	c.t.Helper()
	line, err := c.lines.ReadString('\n')
	if !strings.Contains(line, part) {
		c.t.Fatalf("want %s, got %s %v", part, line, err)
	}
	return line
}

func TestAnAnswerIsReadBehindARequestWithNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const large = 11 << 20 // two fit
		c := newStdioClient(t)
		c.say(toolCall(1, "wait", large) + toolCall(2, "ask", large))
		question, _ := readEnvelope([]byte(c.hear("elicitation/create")))
		c.say(toolCall(3, "wait", large))
		c.say(`{"jsonrpc":"2.0","id":` + string(question.ID) + `,"result":{"action":"accept"}}`)
		both := c.hear("") + c.hear("")
		if !strings.Contains(both, `second"},"id":3`) || !strings.Contains(both, `"text":"accept"`) {
			t.Fatal(both)
		}
		c.say(toolCall(4, "ask", large))
		c.hear("elicitation/create")
	})
}

func TestBudgetWaitsUnlessStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(10)
		taken := make(chan bool, 1)
		waits := func(size int64) bool {
			go func() { taken <- b.take(t.Context(), size) }()
			synctest.Wait()
			return len(taken) == 0
		}
		for i, step := range []struct {
			size, released int64
			waits, taken   bool
		}{
			{8, 0, false, true},
			{8, 8, true, true},
			{8, 0, true, false},
			{8, 0, false, false},
			{1, 9, false, true},
			{8, 0, false, true},
			{8, 8, true, true},
		} {
			waited := waits(step.size)
			b.release(step.released)
			if got := <-taken; waited != step.waits || got != step.taken {
				t.Fatalf("step %d: waited %t, taken %t", i, waited, got)
			}
		}
	})
}

func TestStdioEndsThoughNothingIsRead(t *testing.T) {
	for name, c := range map[string]struct {
		leave func(*stdioClient)
		want  error
	}{
		"input ends":       {func(c *stdioClient) { c.in.Close() }, nil},
		"output is closed": {func(c *stdioClient) { c.out.Close() }, nil},
		"cancelled":        {func(c *stdioClient) { c.stop() }, nil},
		"refusals pile up": {func(c *stdioClient) { c.say(strings.Repeat("?\n", 2*maxQueuedRefusals)) }, errNotReading},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := newStdioClient(t)
			client.say(toolCall(1, "ask", 0) + toolCall(2, "wait", 0) + ping(3) + "\nnot json")
			synctest.Wait()
			c.leave(client)
			if err := <-client.served; !errors.Is(err, c.want) {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}
