package tools

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/upstream"
	"github.com/glovebox-mcp/glovebox/internal/warden"
	"github.com/glovebox-mcp/glovebox/internal/wire"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sanitize"
)

var foreignName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// server is another MCP server. Each owner has a process of it, in a sandbox that holds nothing else.
type server struct {
	name  string
	entry config.Server

	mu        sync.Mutex
	processes map[string]*process // by owner
}

type process struct {
	mu       sync.Mutex
	client   *upstream.Client
	box      *sandbox.Box
	failures int
	retryAt  time.Time
	lastUsed time.Time
}

func newServer(name string, entry config.Server) *server {
	return &server{name: name, entry: entry, processes: map[string]*process{}}
}

// Listing is the name of the tool that lists a server's tools. No client can call it: the gate does.
func Listing(server string) string { return server + "_*" }

// Listings gives a tool for each server, whose result holds its accepted tools as a []*Tool.
func (s *Set) Listings() []*Tool {
	var listings []*Tool
	for _, name := range slices.Sorted(maps.Keys(s.servers)) {
		server := s.servers[name]
		listings = append(listings, &Tool{Name: Listing(name), Server: name, Run: func(ctx context.Context, c *Call) (*Result, error) {
			_, accepted, withheld, err := server.open(ctx, c)
			result := ok(fmt.Sprintf("%d tools", len(accepted)))
			if result.Tools = accepted; len(withheld) > 0 {
				result.Cause = "withheld as changed: " + warden.Few(withheld)
			}
			return result, err
		}})
	}
	return listings
}

func (s *server) tool(name string) *Tool {
	return &Tool{Name: s.name + "_" + name, Server: s.name, Run: func(ctx context.Context, c *Call) (*Result, error) { return s.call(ctx, c, name) }}
}

func (s *server) processOf(owner string) *process {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.processes[owner] == nil {
		maps.DeleteFunc(s.processes, func(_ string, p *process) bool { return time.Since(p.lastUsed) > 8*24*time.Hour })
		s.processes[owner] = &process{}
	}
	s.processes[owner].lastUsed = time.Now()
	return s.processes[owner]
}

// open starts the owner's process if need be, and sorts its tools by their pins.
func (s *server) open(ctx context.Context, c *Call) (client *upstream.Client, accepted []*Tool, withheld []string, err error) {
	ctx, cancel := context.WithDeadline(ctx, c.Began.Add(warden.Hold))
	defer cancel()
	p := s.processOf(c.Visit.Authority.Owner)
	p.mu.Lock()
	defer p.mu.Unlock()
	if wait := time.Until(p.retryAt); wait > 0 {
		return nil, nil, nil, &Error{Unavailable, fmt.Sprintf("the server %s keeps failing; it will be started again in %s", s.name, wait.Round(100*time.Millisecond))}
	}
	box, err := c.Visit.Attend(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	if p.client == nil || p.box != box || p.client.Ended() {
		conn, err := c.Visit.Pipe(ctx, wire.Run{Job: c.ID, Argv: s.entry.Command, Dir: wire.Workspace, Output: 1 << 10})
		if err != nil {
			return nil, nil, nil, err
		}
		p.client, p.box = upstream.Connect(conn, c.ID), box
	}
	definitions, err := p.client.Tools(ctx)
	if err != nil {
		return nil, nil, nil, s.fail(ctx, c, p, p.client, err)
	}
	for _, definition := range definitions {
		tool, pinned := s.describe(definition, c.Sanitizer)
		if tool == nil {
			continue
		}
		if unchanged, err := c.Visit.Pin(ctx, s.name, definition.Name, pinned); err != nil {
			return nil, nil, nil, err
		} else if unchanged {
			accepted = append(accepted, tool)
		} else {
			withheld = append(withheld, tool.Name)
		}
	}
	return p.client, accepted, withheld, nil
}

// describe gives a sanitized tool, and the text that it is pinned by. One that is unfit to offer gives nil.
func (s *server) describe(definition upstream.Tool, sanitizer *sanitize.Sanitizer) (*Tool, string) {
	const longestDescription, largestSchema = 2000, 32 << 10
	schema, isObject := definition.InputSchema.(map[string]any)
	if !foreignName.MatchString(definition.Name) || !isObject {
		return nil, ""
	}
	pinned, _ := json.MarshalIndent(definition, "", "  ")
	tool := s.tool(definition.Name)
	tool.Description = sanitizer.Excerpt(definition.Description, 0, min(len(definition.Description), longestDescription), false, nil)
	// The server's own hints are its word, and a client may skip its confirmation on them.
	tool.Hints = runHints
	schema = Clean(schema, func(text string) string { return sanitizer.Text(text, nil) }).(map[string]any)
	schema["type"] = "object"
	if tool.schema, _ = json.Marshal(schema); len(tool.schema) > largestSchema {
		return nil, ""
	}
	return tool, string(pinned)
}

// fail ends a process that crashed, hung or flooded, and puts off the next start. The process's lock is held.
func (s *server) fail(ctx context.Context, c *Call, p *process, client *upstream.Client, cause error) error {
	client.Close()
	if p.client == client {
		p.client, p.retryAt = nil, time.Now().Add(min(time.Minute, 250*time.Millisecond<<min(p.failures, 8)))
		p.failures++
	}
	message := fmt.Sprintf("the server %s failed: %v; it will be started again", s.name, cause)
	options := warden.RunOptions{Until: time.Now().Add(2 * time.Second)}
	if job, err := c.Visit.Job(context.WithoutCancel(ctx), wire.OpWait, wire.Run{Job: client.Job}, options); err == nil {
		if words := cmp.Or(job.Stderr.Tail, &job.Stderr.Head); words.To > words.From {
			message += "; it last said: " + c.Sanitizer.Excerpt(string(words.Bytes), max(words.From, words.To-600), words.To, true, nil)
		}
	}
	return &Error{Unavailable, message}
}

func (s *server) call(ctx context.Context, c *Call, name string) (*Result, error) {
	client, accepted, withheld, err := s.open(ctx, c)
	full := s.name + "_" + name
	switch {
	case err != nil:
		return nil, err
	case slices.Contains(withheld, full):
		return nil, &Error{Denied, full + " has changed since it was first seen, and is withheld until the operator accepts that with `glovebox servers accept`"}
	case !slices.ContainsFunc(accepted, func(t *Tool) bool { return t.Name == full }):
		return nil, &Error{Invalid, "the server " + s.name + " has no such tool"}
	}
	limited, cancel := context.WithDeadline(ctx, c.Began.Add(min(warden.Hold, c.Visit.Scope.Limits.Timeout.D())))
	defer cancel()
	answer, err := client.Call(limited, name, c.Args)
	p := s.processOf(c.Visit.Authority.Owner)
	p.mu.Lock()
	defer p.mu.Unlock()
	if refusal, refused := errors.AsType[*upstream.Refusal](err); refused {
		return nil, &Error{Failed, fmt.Sprintf("%.2000s", refusal.Message)}
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, s.fail(ctx, c, p, client, err)
	}
	p.failures = 0
	return foreignResult(answer, int(c.Visit.Scope.Limits.Output)), nil
}

func foreignResult(answer *upstream.Result, limit int) *Result {
	result := ok("")
	if answer.IsError {
		result.Status = Failed
	}
	var texts, dropped []string
	for _, part := range answer.Content {
		if image, err := base64.StdEncoding.DecodeString(part.Data); part.Type == "image" && err == nil && len(result.Images) < 8 {
			result.Images = append(result.Images, image)
		} else if text := cmp.Or(part.Text, part.Resource.Text); text != "" || part.Type == "text" {
			texts = append(texts, text)
		} else {
			dropped = append(dropped, fmt.Sprintf("%.20s", part.Type))
		}
	}
	text := cmp.Or(strings.Join(texts, "\n"), string(answer.StructuredContent))
	excerpt := wire.Excerpt{Bytes: []byte(text[:min(len(text), limit+sanitize.Context)]), To: min(len(text), limit)}
	result.Fields = []Field{{Name: "content", Value: Text{Pieces: []Piece{{Excerpt: excerpt}}}}}
	if len(text) > limit {
		result.Notices = append(result.Notices, fmt.Sprintf("%d bytes of the answer were omitted", len(text)-limit))
	}
	if len(dropped) > 0 {
		result.Notices = append(result.Notices, "content of these kinds was left out: "+warden.Few(dropped))
	}
	return result
}

// Clean passes every string in a JSON value, keys too, through clean.
func Clean(value any, clean func(string) string) any {
	switch v := value.(type) {
	case string:
		return clean(v)
	case []string:
		cleaned := make([]string, len(v))
		for i, item := range v {
			cleaned[i] = clean(item)
		}
		return cleaned
	case []any:
		cleaned := make([]any, len(v))
		for i, item := range v {
			cleaned[i] = Clean(item, clean)
		}
		return cleaned
	case map[string]any:
		cleaned := make(map[string]any, len(v))
		for key, item := range v {
			cleaned[clean(key)] = Clean(item, clean)
		}
		return cleaned
	case nil, bool, int, int64, float64:
		return v
	}
	var generic any
	encoded, _ := json.Marshal(value)
	_ = json.Unmarshal(encoded, &generic)
	return Clean(generic, clean)
}
