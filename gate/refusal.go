package gate

import (
	"context"
	"errors"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// refusal is why a call or an event within it may not go ahead. Every error becomes one here.
type refusal struct {
	status     tools.Status
	rule       string
	message    string
	retryAfter time.Duration
	approval   string // the id of the approval that it waits for
	cause      error
}

func (r *refusal) Error() string { return r.message }

// Unwrap lets a tool tell the gate's refusal from a failure of its own.
func (r *refusal) Unwrap() []error {
	return []error{&tools.Error{Status: r.status, Message: r.message}, r.cause}
}

func asRefusal(err error, stage string) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	r := &refusal{status: tools.Unavailable, rule: stage, message: err.Error(), cause: err}
	if own, ok := errors.AsType[*tools.Error](err); ok {
		r.status = own.Status
	} else if spent, ok := errors.AsType[*store.Exhausted](err); ok {
		r.status, r.rule, r.retryAfter = tools.Denied, "budget", spent.RetryAfter
	} else if _, ok := errors.AsType[*workspace.Refusal](err); ok || errors.Is(err, store.ErrTooManyPending) {
		r.status = tools.Denied
	}
	return r
}

func (r *refusal) fields() []tools.Field {
	var fields []tools.Field
	if r.retryAfter > 0 {
		fields = append(
			fields,
			tools.Field{Name: "retry_after_seconds", Value: int64((r.retryAfter + time.Second - 1) / time.Second)},
		)
	}
	if r.approval != "" {
		fields = append(fields, tools.Field{Name: "approval", Value: r.approval, Quiet: true})
	}
	return fields
}

// failed words the error of a call that was allowed.
func (c *call) failed(ctx context.Context, err error) *tools.Result {
	r := asRefusal(err, "")
	result := &tools.Result{Status: r.status, Message: r.message, Fields: r.fields()}
	limit := ""
	if failure, ok := errors.AsType[*sandbox.Failure](err); ok {
		result.Status, limit = tools.Failed, failure.Limit
	} else if gone, ok := errors.AsType[*sandbox.Gone](err); ok {
		limit = gone.Limit
	} else if errors.Is(err, egress.ErrRefused) {
		result.Message = err.Error() // it names the host, which may be a redirect's
	} else if ctx.Err() != nil {
		result.Status, result.Message, result.Cause = tools.Failed, "the call was cancelled", "cancelled"
	}
	if limit != "" {
		result.Status, result.Message = tools.Limit, result.Message+"; "+tools.LimitMessage(limit, c.scope.Limits)
		result.Fields = append(result.Fields, tools.Field{Name: "limit", Value: limit, Quiet: true})
	}
	return result
}

func (c *call) refused(r *refusal) *Reply {
	reply := c.render(&tools.Result{Status: r.status, Message: r.message, Fields: r.fields()})
	reply.RetryAfter = r.retryAfter
	if c.decision.Chain != "" {
		reply.Receipt, _ = c.State.Log.Receipt(c.decision, c.id, string(r.status), "")
	}
	return reply
}

func (c *call) unrecorded(err error, consequence string) *Reply {
	c.Log.Error().Str("call", c.id).Err(err).Msg("the audit log can't be written")
	return c.plainReply(
		tools.Unavailable,
		"the call could not be recorded, so "+consequence+"; the operator must see to the audit log: "+err.Error(),
	)
}

func (c *call) plainReply(status tools.Status, message string) *Reply {
	c.question = nil
	return c.render(&tools.Result{Status: status, Message: message})
}
