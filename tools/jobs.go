package tools

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// What the tools that run programs share.
var (
	stdinParam = Param{
		Name:     "stdin",
		Type:     policies.String,
		isBinary: true,
		Doc:      "Text for standard input, which is otherwise at its end.",
	}
	timeoutParam = Param{
		Name: "timeout_seconds",
		Type: policies.Number,
		max:  1 << 30,
		Doc:  "Stop it after this long. A call still going after 45 s returns as a job.",
	}
	freshParam = Param{Name: "fresh", Type: policies.Bool, Doc: "Use a new sandbox, and destroy it afterwards."}
	jobParam   = Param{
		Name:     "job",
		Type:     policies.String,
		Required: true,
		pattern:  handleName,
		Doc:      "The id from an earlier result.",
	}
	runHints = Hints{Destructive: true, OpenWorld: true}
)

// checkTimeout settles the timeout, so that rules see the one in force.
func checkTimeout(args Args, scope *workspace.Scope) error {
	most := scope.Limits.MaxTimeout.D().Seconds()
	switch seconds := args.number("timeout_seconds"); {
	case seconds > most:
		return &Error{Denied, fmt.Sprintf("timeout_seconds can be at most %.0f for you; ask for less, or split the work", most)}
	case seconds == 0 && args.flag("background"):
		args["timeout_seconds"] = most
	case seconds == 0:
		args["timeout_seconds"] = scope.Limits.Timeout.D().Seconds()
	}
	return nil
}

func seconds(count float64) time.Duration { return time.Duration(count * float64(time.Second)) }

func (c *Call) waitOptions(wait time.Duration) workspace.RunOptions {
	return workspace.RunOptions{Until: c.Began.Add(wait), Progress: func(job *wire.Job) {
		c.Progress(fmt.Sprintf("running for %s, %s of output", job.Duration.Round(time.Second), units.Size(job.Total)))
	}}
}

// start runs a job as the call's arguments say. source is a file to write first.
func (c *Call) start(ctx context.Context, run wire.Run, source *wire.File) (*Result, error) {
	run.Job, run.Stdin, run.Timeout = c.ID, []byte(c.Args.Text("stdin")), seconds(c.Args.number("timeout_seconds"))
	options := c.waitOptions(workspace.Hold)
	options.Fresh, options.Source = c.Args.flag("fresh"), source
	if c.Args.flag("background") {
		options.Until = time.Time{}
	}
	job, err := c.Workspace.Run(ctx, run, options)
	if err != nil {
		return nil, err
	}
	result := JobResult(c.ID, job, c.Workspace.Scope.Limits)
	if result.Status == Timeout {
		result.Message = fmt.Sprintf("stopped after %s; give a larger timeout_seconds if it needs more", run.Timeout)
	}
	if len(job.Leftovers) > 0 && options.Fresh {
		result.Notices = append(result.Notices, "these ended with the fresh sandbox: "+strings.Join(job.Leftovers, ", "))
	} else if len(job.Leftovers) > 0 {
		result.Notices = append(
			result.Notices,
			fmt.Sprintf("still running in the background, for up to %s: %s; read_job shows their output, and stop_job ends them",
				c.Workspace.Scope.Limits.MaxTimeout, strings.Join(job.Leftovers, ", ")),
		)
	}
	omitted := job.Stdout.Omitted + job.Stderr.Omitted
	if omitted > 0 {
		how := "read_job pages the first " + units.Size(wire.MaxJobLog).String() + " by offset"
		if options.Fresh && !job.Running {
			how = "run it without fresh to page the rest"
		}
		result.Notices = append(result.Notices, fmt.Sprintf("%d bytes of output were omitted; %s", omitted, how))
	}
	if job.Running || !options.Fresh && (omitted > 0 || len(job.Leftovers) > 0) {
		result.Fields = append(result.Fields, Field{Name: "job", Value: c.ID})
	}
	if job.Running {
		result.Fields = append(result.Fields, Field{Name: "next_offset", Value: job.Next})
	}
	return result, nil
}

// JobResult words a job's state.
func JobResult(id string, job *wire.Job, limits config.Limits) *Result {
	r := &Result{Job: id, HasEffects: true, Images: job.Images, Cause: job.Stopped}
	r.Status, r.Message = jobStatus(job, limits)
	if job.Stopped == wire.StopTimeout {
		const timedOut = 124
		job.ExitCode = timedOut
	}
	r.Fields = []Field{
		{Name: "stdout", Value: outputText(job.Stdout, "")},
		{Name: "stderr", Value: outputText(job.Stderr, "[stderr]")},
		quiet("duration_ms", job.Duration.Milliseconds()),
	}
	if job.Running {
		return r
	}
	r.Reported = &audit.Reported{
		ExitCode: &job.ExitCode,
		Effects:  Effects(job.Effects),
		Resources: &audit.Resources{
			DurationMS:  job.Duration.Milliseconds(),
			MemoryBytes: job.Usage.Memory,
			OutputBytes: job.Total,
		},
	}
	r.Fields = append(r.Fields, Field{Name: "exit_code", Value: job.ExitCode, Quiet: job.ExitCode == 0})
	if r.Status == Limit {
		r.Reported.Limit = job.Detail
		r.Fields = append(r.Fields, quiet("limit", job.Detail))
	}
	if job.LostVariables {
		r.Notices = append(r.Notices, "the interpreter ended, so its variables were lost; files were kept")
	}
	return r
}

// Effects is the guest's account of a job, for the record.
func Effects(e wire.Effects) *audit.Effects {
	return &audit.Effects{
		Created:    e.Created,
		Changed:    e.Changed,
		Deleted:    e.Deleted,
		Opened:     e.Opened,
		Programs:   e.Programs,
		Refused:    e.Connections,
		Incomplete: e.Incomplete,
	}
}

func jobStatus(job *wire.Job, limits config.Limits) (Status, string) {
	switch {
	case job.Running:
		return Running, "use read_job to wait for it, or stop_job to end it"
	case job.Stopped == wire.StopTimeout:
		return Timeout, "stopped by its timeout"
	case job.Stopped == wire.StopLimit:
		return Limit, LimitMessage(job.Detail, limits)
	case job.Stopped == wire.StopGuardian:
		return Killed, "the guardian killed the run for " + job.Detail + "; this is on record"
	case job.Stopped == wire.StopRevoked:
		return Denied, "stopped, because its token was revoked, its key withdrawn or its subject suspended"
	case job.Stopped == wire.StopLapsed:
		return Denied, "stopped, because its access to a mount expired; ask again with request_access"
	case job.Stopped == wire.StopBudget:
		return Denied, "stopped, because its token's budget is spent; a new token is needed"
	case job.Stopped != "":
		return Failed, "the run was " + job.Stopped
	case job.ExitCode != 0:
		return Failed, ""
	}
	return OK, ""
}

// LimitMessage names a limit and its value.
func LimitMessage(name string, l config.Limits) string {
	switch name {
	case workspace.LimitHostDisk:
		return "the host's disk is full; delete files that you no longer need, or tell the user"
	case workspace.LimitQuota:
		return "your workspaces and checkpoints reached your storage quota; delete files, use reset_sandbox on one that you are done with, or have storage.quota raised"
	}
	value := map[string]any{"memory": l.Memory, "processes": l.Processes, "open_files": l.OpenFiles, "disk": l.Disk}[name]
	return fmt.Sprintf("it reached the %s limit of %v; use less, or have sandbox.limits.%s raised", name, value, name)
}

func outputText(output wire.Output, heading string) Text {
	text := Text{Terminal: true, Heading: heading, Pieces: []Piece{{Excerpt: output.Head}}}
	if output.Tail != nil {
		text.Pieces = append(text.Pieces, Piece{fmt.Sprintf("\n[%d bytes omitted]\n", output.Omitted), *output.Tail})
	}
	return text
}

func readJob() *Tool {
	return &Tool{
		Name:        "read_job",
		Hints:       Hints{ReadOnly: true, Idempotent: true},
		Description: "Wait for a job, or page through the output of a run. Pass the last result's next_offset to get only what is new.",
		Params: []Param{
			jobParam,
			{
				Name:    "offset",
				Type:    policies.Int,
				Default: int64(-1),
				min:     -1,
				max:     1 << 40,
				Doc:     "The byte to start from. Without it, you get the start and the end.",
			},
			{Name: "wait_seconds", Type: policies.Number, max: 1 << 30, Doc: "Wait this long, up to 44, for the job to end."},
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			run := wire.Run{Job: c.Args.Text("job")}
			if offset := c.Args.integer("offset"); offset >= 0 {
				run.Offset = &offset
			}
			job, err := c.Workspace.Job(
				ctx,
				wire.OpWait,
				run,
				c.waitOptions(min(seconds(c.Args.number("wait_seconds")), workspace.Hold)),
			)
			if err != nil {
				return nil, err
			}
			result := JobResult(run.Job, job, c.Workspace.Scope.Limits)
			result.Fields = append(
				result.Fields,
				quiet("job", run.Job),
				Field{Name: "next_offset", Value: job.Next},
				Field{Name: "output_bytes", Value: job.Total},
			)
			if job.Total > wire.MaxJobLog {
				result.Notices = append(
					result.Notices,
					"only the first "+units.Size(wire.MaxJobLog).String()+" can be paged; with no offset you get the end",
				)
			}
			return result, nil
		},
	}
}

func stopJob() *Tool {
	return &Tool{
		Name:        "stop_job",
		Urgent:      true,
		Description: "End a job and every process that it started.",
		Hints:       Hints{Destructive: true, Idempotent: true},
		Params:      []Param{jobParam},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			id := c.Args.Text("job")
			job, err := c.Workspace.Job(
				ctx,
				wire.OpStop,
				wire.Run{Job: id, Reason: wire.StopAsked},
				c.waitOptions(10*time.Second),
			)
			if err != nil {
				return nil, err
			}
			result := JobResult(id, job, c.Workspace.Scope.Limits)
			if !job.Running {
				result.Status, result.Message = OK, "the job is stopped"
			}
			return result, nil
		},
	}
}
