package testkit

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Log is a server's stderr.
type Log struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// watch fails the test if the server raced or panicked, and shows its log when the test fails.
func watch(t testing.TB, server *exec.Cmd) *Log {
	log := &Log{}
	server.Stderr = log
	t.Cleanup(func() {
		if text := log.String(); strings.Contains(text, "DATA RACE") || strings.Contains(text, "panic") {
			t.Errorf("the server's log:\n%.6000s", text)
		} else if t.Failed() && text != "" {
			t.Logf("the server's log:\n%.3000s", text)
		}
	})
	return log
}

// Client is the official Go SDK's client.
type Client struct {
	T       testing.TB
	Session *mcp.ClientSession
	Server  *exec.Cmd // on stdio
	Log     *Log
}

// Connect connects over any transport. The options may be nil.
func Connect(t testing.TB, transport mcp.Transport, options *mcp.ClientOptions) *Client {
	t.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, options).
		Connect(context.Background(), transport, nil)
	Check(t, err)
	t.Cleanup(func() { session.Close() })
	return &Client{T: t, Session: session}
}

// Serve starts `glovebox serve` on stdio.
func (h *Host) Serve(flags ...string) *Client { return h.ServeWith("", nil, flags...) }

// ServeWith is Serve with a token and client options, either of which may be empty.
func (h *Host) ServeWith(token string, options *mcp.ClientOptions, flags ...string) *Client {
	h.T.Helper()
	server := h.Command(append([]string{"serve"}, flags...)...)
	if token != "" {
		server.Env = append(server.Env, "GLOVEBOX_TOKEN="+token)
	}
	log := watch(h.T, server)
	client := Connect(h.T, &mcp.CommandTransport{Command: server, TerminateDuration: time.Minute}, options)
	client.Server, client.Log = server, log
	return client
}

// Serve starts a server on a new host with this config.
func Serve(t testing.TB, on Target, config string) (*Host, *Client) {
	t.Helper()
	h := NewHost(t, on)
	h.Configure(config)
	return h, h.Serve()
}

// Site is a server on HTTP.
type Site struct {
	T            testing.TB
	URL, Metrics string
	Server       *exec.Cmd
	Log          *Log
	// Wait waits for the server to exit.
	Wait func() error
}

// ServeHTTP starts a server and its metrics on ports of its own choosing.
func (h *Host) ServeHTTP(flags ...string) *Site {
	h.T.Helper()
	s := &Site{
		T:      h.T,
		Server: h.Command(append([]string{"serve", "--http", "127.0.0.1:0", "--metrics", "127.0.0.1:0"}, flags...)...),
	}
	s.Log, s.Wait = watch(h.T, s.Server), sync.OnceValue(s.Server.Wait)
	Check(h.T, s.Server.Start())
	h.T.Cleanup(func() {
		_ = s.Server.Process.Signal(syscall.SIGTERM)
		_ = s.Wait()
	})
	addresses := regexp.MustCompile(`(?s)"metrics":"([^"]+)".*"listening":"([^"]+)"`)
	Eventually(h.T, 2*time.Minute, "listening", func() bool {
		return addresses.MatchString(s.Log.String()) || strings.Contains(s.Log.String(), "glovebox: ")
	})
	found := addresses.FindStringSubmatch(s.Log.String())
	if found == nil {
		h.T.Fatal("the server did not start")
	}
	s.Metrics, s.URL = "http://"+found[1]+"/metrics", "http://"+found[2]
	return s
}

// Bearer adds a token to each request.
type Bearer string

// RoundTrip sends the request with the token.
func (b Bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

// Client connects over Streamable HTTP.
func (s *Site) Client(token string) *Client {
	s.T.Helper()
	return Connect(
		s.T,
		&mcp.StreamableClientTransport{Endpoint: s.URL + "/mcp", HTTPClient: &http.Client{Transport: Bearer(token)}},
		nil,
	)
}

// Try calls a tool with arguments given as name, value, name, value.
func (c *Client) Try(ctx context.Context, tool string, pairs ...any) (*Result, error) {
	arguments := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		arguments[pairs[i].(string)] = pairs[i+1]
	}
	raw, err := c.Session.CallTool(ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		return nil, err
	}
	r := &Result{T: c.T, Raw: raw, call: func() string { return fmt.Sprintf("%s %.300s", tool, fmt.Sprintln(pairs...)) }}
	r.Fields, _ = raw.StructuredContent.(map[string]any)
	for _, content := range raw.Content {
		switch part := content.(type) {
		case *mcp.TextContent:
			r.Text += part.Text
		case *mcp.ImageContent:
			r.Images = append(r.Images, part.Data)
		}
	}
	return r, nil
}

// Call is Try for a call that must get a result.
func (c *Client) Call(tool string, pairs ...any) *Result {
	c.T.Helper()
	result, err := c.Try(context.Background(), tool, pairs...)
	Check(c.T, err)
	return result
}

// Python calls run_code.
func (c *Client) Python(code string, pairs ...any) *Result {
	c.T.Helper()
	return c.Call("run_code", append([]any{"code", code}, pairs...)...)
}

// Shell calls run_command.
func (c *Client) Shell(command string, pairs ...any) *Result {
	c.T.Helper()
	return c.Call("run_command", append([]any{"command", command}, pairs...)...)
}

// Result is a tool's result. Its checks end the test when they fail, and can be chained.
type Result struct {
	T      testing.TB
	Raw    *mcp.CallToolResult
	Text   string
	Fields map[string]any
	Images [][]byte
	call   func() string
}

// Field is a structured field as text, or "" if it is absent.
func (r *Result) Field(name string) string {
	if value, present := r.Fields[name]; present {
		return fmt.Sprint(value)
	}
	return ""
}

func (r *Result) expect(holds bool, format string, arguments ...any) *Result {
	r.T.Helper()
	if !holds {
		r.T.Fatalf("%s\nwant %s, got:\n%.3000s", r.call(), fmt.Sprintf(format, arguments...), r.Text)
	}
	return r
}

// Is checks the status, and that isError agrees with it.
func (r *Result) Is(status string) *Result {
	r.T.Helper()
	return r.expect(
		r.Field("status") == status && r.Raw.IsError == (status != "ok" && status != "running"),
		"the status %s",
		status,
	)
}

// Prints checks that the run was ok, and its trimmed stdout.
func (r *Result) Prints(stdout string) *Result {
	r.T.Helper()
	return r.Is("ok").expect(strings.TrimSpace(r.Field("stdout")) == stdout, "the output %q", stdout)
}

// Holds checks that the text has each part.
func (r *Result) Holds(parts ...string) *Result {
	r.T.Helper()
	for _, part := range parts {
		r.expect(strings.Contains(r.Text, part), "%q in the text", part)
	}
	return r
}

// Lacks checks that neither the text nor the fields have any of the parts.
func (r *Result) Lacks(parts ...string) *Result {
	r.T.Helper()
	for _, part := range parts {
		r.expect(!strings.Contains(r.Text+fmt.Sprint(r.Fields), part), "no %q", part)
	}
	return r
}
