// Package gate is the one path that every call takes, from every transport and from the command line.
//
// The stages are listed in Call, and each has a file. Any error refuses the call, and refusals are recorded too. The decision is on disk before anything runs, and
// the outcome is written before the reply.
package gate

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// Request is a call as a transport received it.
type Request struct {
	Tool      string
	Arguments json.RawMessage
	Token     string `json:"-"`
	Transport string
	// Client is the name that the MCP client gave itself.
	Client string
	// CanAsk is set when the client can put a question to its user, and Answer when it has.
	CanAsk bool
	Answer *Answer
	// Unreachable names a replica that did not answer, whose sandbox this one may take over.
	Unreachable string `json:"-"`
	// Once is set when the caller makes this one call, and waits for its job however long it takes.
	Once     bool                                      `json:"-"`
	Progress func(message string)                      `json:"-"`
	Upload   io.Reader                                 `json:"-"`
	Download func(content io.Reader, size int64) error `json:"-"`

	listing *tools.Tool
}

// Reply is a sanitized result. Text and Structured each stand alone.
type Reply struct {
	Status     tools.Status
	Text       string
	Structured map[string]any
	Images     []Image
	Receipt    string
	RetryAfter time.Duration
	// Question, when set, is to be put to the client's user, and the call made again with the Answer.
	Question *Question
	// Elsewhere, when set, is all of the reply: the replica that holds the workspace, and must get the call.
	Elsewhere *workspace.Replica `json:"-"`

	tools []*tools.Tool
}

// Call decides, runs and records one call.
func (g *Gate) Call(ctx context.Context, request Request) (reply *Reply) {
	c := &call{Gate: g, Request: request, id: strings.ToLower(rand.Text()[:16]), began: time.Now(), policy: g.policy.Current()}
	ctx, end := g.Telemetry.Span(ctx, "call")
	defer end()
	defer c.finish(&reply)

	refusal := c.stages(ctx,
		stage{"token", c.authenticate},
		stage{"grant", c.checkGrant},
		stage{"decode", c.decode},
		stage{"route", c.route},
	)
	if c.elsewhere != nil {
		return &Reply{Elsewhere: c.elsewhere} // that replica decides and records
	}
	if refusal == nil {
		refusal = c.stages(ctx,
			stage{"workspace", c.openWorkspace},
			stage{"conditions", c.checkConditions},
			stage{"policy", c.checkPolicy},
			stage{"admission", c.admit},
			stage{"budget", c.spend},
		)
	}
	if err := c.recordDecision(ctx, refusal); err != nil {
		return c.unrecorded(err, "nothing was run")
	}
	if refusal != nil {
		return c.refused(refusal)
	}
	result := c.run(ctx)
	reply = c.sanitize(ctx, result)
	if err := c.recordOutcome(result, reply); err != nil {
		return c.unrecorded(err, "it ran, but its result is withheld")
	}
	return reply
}

// call is one call's passage. The stages fill it in order.
type call struct {
	*Gate
	Request
	id     string
	began  time.Time
	policy *policies.Policy

	authority *capabilities.Authority
	scope     *workspace.Scope
	tool      *tools.Tool
	args      tools.Args
	argsHash  string
	input     policies.Input
	withheld  bool // nothing of the sandbox's data may be stored
	rule      string
	release   func()
	decision  audit.Position
	work      *workspace.Call
	flags     []string
	question  *Question
	elsewhere *workspace.Replica

	// Code can go on making connections after the reply.
	mu             sync.Mutex
	approvals      []redeemed
	hosts, blocked []string
	hints          []string
}

type stage struct {
	name  string
	check func(context.Context) error
}

func (c *call) stages(ctx context.Context, stages ...stage) *refusal {
	for _, s := range stages {
		ctx, end := c.Telemetry.Span(ctx, s.name)
		err := s.check(ctx)
		end()
		if err != nil {
			return asRefusal(err, s.name)
		}
	}
	return nil
}

func (c *call) run(ctx context.Context) *tools.Result {
	ctx, end := c.Telemetry.Span(ctx, "run")
	defer end()
	c.work.Begin(
		workspace.Terms{Witness: c, Once: c.Once, Withheld: c.withheld, Withholds: c.withholds, Judged: c.input.Sandbox.Labels},
	)
	work := &tools.Call{ID: c.id, Began: c.began, Args: c.args, Workspace: c.work, Decider: c, Sanitizer: c.sanitizer,
		Progress: c.Progress, Upload: c.Upload, Download: c.Download}
	if c.Once {
		work.Began = c.began.Add(c.scope.Limits.MaxTimeout.D())
	}
	if work.Progress == nil {
		work.Progress = func(string) {}
	}
	result, err := c.guarded(ctx, work)
	if err != nil {
		result = c.failed(ctx, err)
	}
	notices, err := c.work.Finish(ctx)
	if err != nil {
		result.Status, result.Message = tools.Unavailable, "the call ran, but what it changed could not be saved: "+err.Error()
	}
	result.Notices = append(notices, result.Notices...)
	return result
}

// guarded turns a tool's panic into an error, so that the call still has its outcome.
func (c *call) guarded(ctx context.Context, work *tools.Call) (result *tools.Result, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = c.fault(cause)
		}
	}()
	return c.tool.Run(ctx, work)
}

func (c *call) fault(cause any) error {
	c.Log.Error().Str("call", c.id).Bytes("stack", debug.Stack()).Msgf("panic of type %T", cause)
	return fmt.Errorf("a fault in Glovebox; its log has more under the call id %s", c.id)
}

func (c *call) finish(reply **Reply) {
	if cause := recover(); cause != nil {
		*reply = c.plainReply(tools.Unavailable, c.fault(cause).Error())
	}
	if c.work != nil {
		c.work.Close()
	}
	if c.release != nil {
		c.release()
	}
	if c.elsewhere != nil {
		return
	}
	status := string((*reply).Status)
	c.Telemetry.Executed(status, time.Since(c.began))
	if event := c.Log.Debug(); event.Enabled() {
		event.Str("call", c.id).Str("tool", c.toolName()).Str("status", status).Dur("ms", time.Since(c.began)).Send()
	}
}
