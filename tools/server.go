package tools

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/tools/upstream"
	"github.com/glovebox-mcp/glovebox/workspace"
)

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
		listings = append(
			listings,
			&Tool{Name: Listing(name), Server: name, Run: func(ctx context.Context, c *Call) (*Result, error) {
				_, tools, err := server.open(ctx, c, true)
				result := ok(fmt.Sprintf("%d tools", len(tools.accepted)))
				result.Tools = tools.accepted
				if len(tools.withheld) > 0 {
					result.Cause = "withheld as new or changed: " + workspace.Few(tools.withheld)
				}
				return result, err
			}},
		)
	}
	return listings
}

func (s *server) tool(name string) *Tool {
	return &Tool{
		Name:   s.name + "_" + name,
		Server: s.name,
		Run:    func(ctx context.Context, c *Call) (*Result, error) { return s.call(ctx, c, name) },
	}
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

// open starts the owner's process if need be. It asks for the tools anew if told to, or if they are said to have changed.
func (s *server) open(ctx context.Context, c *Call, anew bool) (*upstream.Client, offer, error) {
	p := s.processOf(c.Workspace.Owner())
	p.mu.Lock()
	defer p.mu.Unlock()
	if wait := time.Until(p.retryAt); wait > 0 {
		return nil, offer{}, &Error{
			Unavailable,
			fmt.Sprintf(
				"the server %s has failed; it can be started again in %s",
				s.name,
				wait.Truncate(100*time.Millisecond)+100*time.Millisecond,
			),
		}
	}
	box, err := c.Workspace.Attend(ctx)
	if err != nil {
		return nil, offer{}, err
	}
	if p.client == nil || p.box != box || p.client.Ended() {
		conn, err := c.Workspace.Pipe(ctx, wire.Run{Job: c.ID, Argv: s.entry.Command, Dir: wire.Workspace, Output: 1 << 10})
		if err != nil {
			return nil, offer{}, err
		}
		p.client, p.box = upstream.Connect(conn, c.ID), box
	}
	// A caller that gives up must not cost the owner's other calls their process.
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), workspace.Hold)
	defer cancel()
	definitions, err := p.client.Tools(limited, anew)
	if err != nil {
		return nil, offer{}, s.fail(ctx, c, p, p.client, err)
	}
	tools, err := s.sort(ctx, c, definitions)
	return p.client, tools, err
}

func (s *server) sort(ctx context.Context, c *Call, definitions []upstream.Tool) (sorted offer, err error) {
	tools, pinned := map[string]*Tool{}, map[string]string{}
	for _, definition := range definitions {
		if tool, text := s.describe(definition, c.Sanitizer); tool != nil {
			tools[definition.Name], pinned[definition.Name] = tool, text
		}
	}
	trusted, err := c.Workspace.Trusted(ctx, s.name, pinned)
	for _, name := range slices.Sorted(maps.Keys(tools)) {
		if err == nil && trusted[name] {
			sorted.accepted = append(sorted.accepted, tools[name])
		} else {
			sorted.withheld = append(sorted.withheld, tools[name].Name)
		}
	}
	return sorted, err
}

// fail ends a process that crashed, hung or flooded, and puts off the next start. The process's lock is held.
func (s *server) fail(ctx context.Context, c *Call, p *process, client *upstream.Client, cause error) error {
	client.Close()
	if p.client == client {
		p.client, p.retryAt = nil, time.Now().Add(min(time.Minute, 250*time.Millisecond<<min(p.failures, 8)))
		p.failures++
	}
	message := fmt.Sprintf("the server %s failed: %v; it will be started again", s.name, cause)
	// Closing its input is not enough: the guest may be stuck writing to a process that reads nothing.
	options := workspace.RunOptions{Until: time.Now().Add(5 * time.Second)}
	if job, err := c.Workspace.Job(
		context.WithoutCancel(ctx),
		wire.OpStop,
		wire.Run{Job: client.Job, Reason: wire.StopAsked},
		options,
	); err == nil {
		if job.Stopped == wire.StopLimit || job.Stopped == wire.StopGuardian {
			message += fmt.Sprintf("; it was stopped by the %s: %.100s", job.Stopped, job.Detail)
		}
		if words := cmp.Or(job.Stderr.Tail, &job.Stderr.Head); words.To > words.From {
			message += "; it last said: " + c.Sanitizer.Excerpt(
				string(words.Bytes),
				max(words.From, words.To-600),
				words.To,
				true,
				nil,
			)
		}
	}
	return &Error{Unavailable, message}
}

func (s *server) call(ctx context.Context, c *Call, name string) (*Result, error) {
	client, tools, err := s.open(ctx, c, false)
	if err != nil {
		return nil, err
	}
	tool, err := tools.find(s.name + "_" + name)
	if err == nil {
		err = checkSpelling(tool, c.Args)
	}
	if err != nil {
		return nil, err
	}
	// The clock starts here, so that a slow start is not taken for a hang.
	limited, cancel := context.WithTimeout(ctx, min(workspace.Hold, c.Workspace.Scope.Limits.Timeout.D()))
	defer cancel()
	answer, err := client.Call(limited, name, c.Args)
	p := s.processOf(c.Workspace.Owner())
	p.mu.Lock()
	defer p.mu.Unlock()
	if refusal, refused := errors.AsType[*upstream.Refusal](err); refused {
		return nil, &Error{Failed, c.Sanitizer.Excerpt(refusal.Message, 0, min(len(refusal.Message), 2000), false, nil)}
	} else if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if err != nil {
		return nil, s.fail(ctx, c, p, client, err)
	}
	p.failures = 0
	return foreignResult(answer, int(c.Workspace.Scope.Limits.Output)), nil
}

func foreignResult(answer *upstream.Result, limit int) *Result {
	result := ok("")
	if answer.IsError {
		result.Status = Failed
	}
	var texts, dropped []string
	for _, part := range answer.Content {
		if image, err := base64.StdEncoding.DecodeString(
			part.Data,
		); part.Type == "image" && err == nil &&
			len(result.Images) < 8 {
			result.Images = append(result.Images, image)
		} else if text := cmp.Or(
			part.Text,
			part.Resource.Text,
		); text != "" ||
			part.Type == "text" {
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
		result.Notices = append(result.Notices, "content of these kinds was left out: "+workspace.Few(dropped))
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
