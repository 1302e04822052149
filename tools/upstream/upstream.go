// Package upstream is a client for an MCP server that is not trusted. It bounds the size and rate of what the
// server sends, and refuses all its requests. MCP's own client libraries do neither.
package upstream

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"golang.org/x/time/rate"
)

const (
	longestMessage = 8 << 20
	mostTools      = 256
	// A server may send this many messages that answer nothing, and then chatterRate a second.
	chatterBurst, chatterRate = 1000, 100
)

// Tool is a tool as its server defines it.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description"`
	InputSchema any    `json:"inputSchema"`
}

// Result is a tool's answer.
type Result struct {
	Content []struct {
		Type, Text, Data string
		Resource         struct{ Text string }
	}
	StructuredContent json.RawMessage
	IsError           bool
}

// Refusal is an error that the server answered with.
type Refusal struct{ Message string }

func (r *Refusal) Error() string { return fmt.Sprintf("it answered %.200q", r.Message) }

type message struct {
	ID     json.RawMessage
	Method string
	Result json.RawMessage
	Error  *Refusal
}

// Client talks to one process.
type Client struct {
	Job  string
	conn net.Conn
	done chan struct{}
	err  error // set before done is closed

	writing sync.Mutex

	mu      sync.Mutex
	calls   int
	waiting map[string]chan message
	greeted bool
	tools   []Tool
	stale   bool
}

// Connect takes over the process's stdin and stdout.
func Connect(conn net.Conn, job string) *Client {
	c := &Client{Job: job, conn: conn, done: make(chan struct{}), waiting: map[string]chan message{}, stale: true}
	go func() {
		c.err = c.read()
		close(c.done)
		c.Close()
	}()
	return c
}

// Close ends the process.
func (c *Client) Close() {
	c.conn.Close()
	_ = c.conn.SetReadDeadline(time.Now())
}

// Ended reports whether the process is gone.
func (c *Client) Ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *Client) read() error {
	lines := bufio.NewScanner(c.conn)
	lines.Buffer(nil, longestMessage)
	chatter := rate.NewLimiter(chatterRate, chatterBurst)
	for lines.Scan() {
		var m message
		valid := json.Unmarshal(lines.Bytes(), &m) == nil
		c.mu.Lock()
		waiter := c.waiting[string(m.ID)]
		if valid && m.Method == "" {
			delete(c.waiting, string(m.ID))
		}
		c.stale = c.stale || m.Method == "notifications/tools/list_changed"
		c.mu.Unlock()
		switch {
		case valid && m.Method == "" && waiter != nil:
			waiter <- m
		case !chatter.AllowN(time.Now(), 1+len(lines.Bytes())>>14):
			return errors.New("it floods its output")
		case m.Method == "ping" && m.ID != nil:
			c.send(map[string]any{"id": m.ID, "result": struct{}{}})
		case m.Method != "" && m.ID != nil:
			c.send(
				map[string]any{
					"id": m.ID,
					"error": map[string]any{
						"code":    mcp.METHOD_NOT_FOUND,
						"message": "Glovebox passes no request on to the client",
					},
				},
			)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errors.New("it sent a message of over 8 MiB")
	}
	return errors.New("it exited")
}

// send leaves a failure to show in read.
func (c *Client) send(fields map[string]any) {
	fields["jsonrpc"] = mcp.JSONRPC_VERSION
	line, _ := json.Marshal(fields)
	c.writing.Lock()
	defer c.writing.Unlock()
	_ = c.conn.SetWriteDeadline(time.Now().Add(10 * time.Second))
	if _, err := c.conn.Write(append(line, '\n')); err != nil {
		c.Close()
	}
}

func (c *Client) request(ctx context.Context, method string, params, result any) error {
	answer := make(chan message, 1)
	c.mu.Lock()
	c.calls++
	id := c.calls
	c.waiting[strconv.Itoa(id)] = answer
	c.mu.Unlock()
	c.send(map[string]any{"id": id, "method": method, "params": params})
	select {
	case m := <-answer:
		if m.Error != nil {
			return m.Error
		}
		if json.Unmarshal(m.Result, result) != nil {
			return errors.New("its answer to " + method + " is malformed")
		}
		return nil
	case <-c.done:
		return c.err
	case <-ctx.Done():
		c.mu.Lock()
		delete(c.waiting, strconv.Itoa(id))
		c.mu.Unlock()
		c.send(map[string]any{"method": "notifications/cancelled", "params": map[string]any{"requestId": id}})
		return errors.New("it did not answer " + method + " in time")
	}
}

// Tools lists the server's tools, anew if asked to or if it has said that they changed. One caller at a time may ask.
func (c *Client) Tools(ctx context.Context, anew bool) ([]Tool, error) {
	if !c.greeted {
		greeting := map[string]any{
			"protocolVersion": mcp.LATEST_LEGACY_PROTOCOL_VERSION,
			"capabilities":    struct{}{},
			"clientInfo":      map[string]string{"name": "glovebox", "version": "1"},
		}
		if err := c.request(ctx, "initialize", greeting, &struct{}{}); err != nil {
			return nil, err
		}
		c.send(map[string]any{"method": "notifications/initialized"})
		c.greeted = true
	}
	c.mu.Lock()
	stale := c.stale
	c.stale = false
	c.mu.Unlock()
	if !stale && !anew {
		return c.tools, nil
	}
	c.tools = nil
	room := longestMessage
	for params, pages := (map[string]string{}), 0; pages < mostTools && len(c.tools) <= mostTools; pages++ {
		var page struct {
			Tools      []Tool
			NextCursor string
		}
		var raw json.RawMessage
		if err := c.request(ctx, "tools/list", params, &raw); err != nil {
			return nil, err
		}
		if room -= len(raw); room < 0 || json.Unmarshal(raw, &page) != nil {
			return nil, errors.New("its list of tools is malformed, or over 8 MiB")
		}
		if c.tools, params["cursor"] = append(
			c.tools,
			page.Tools...), page.NextCursor; page.NextCursor == "" &&
			len(c.tools) <= mostTools {
			return c.tools, nil
		}
	}
	return nil, fmt.Errorf("it offers more than %d tools", mostTools)
}

// Call calls one of the server's tools.
func (c *Client) Call(ctx context.Context, name string, arguments map[string]any) (*Result, error) {
	var result Result
	return &result, c.request(ctx, "tools/call", map[string]any{"name": name, "arguments": arguments}, &result)
}
