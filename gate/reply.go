package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/gate/imaging"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/tools"
	"github.com/glovebox-mcp/glovebox/workspace"
)

// Image is fit to send to a model.
type Image struct {
	MIME string
	Data []byte
}

// hash covers the text, followed by each image.
func (r *Reply) hash() string {
	content := []byte(r.Text)
	for _, image := range r.Images {
		content = append(content, image.Data...)
	}
	return hash(content)
}

// sanitize cleans a result, and lets the policy refuse it for what was found.
func (c *call) sanitize(ctx context.Context, result *tools.Result) *Reply {
	_, end := c.Telemetry.Span(ctx, "sanitize")
	defer end()
	c.addEffects(result)
	reply := c.render(result)
	if c.listing != nil {
		reply.tools = result.Tools
		return reply
	}
	input := c.input
	input.On, input.Result = "result", &policies.Result{Status: string(result.Status), Flags: c.flags}
	if decision := c.policy.Decide(&input); decision.Effect != policies.Allow {
		flags := c.flags
		result.Cause = "withheld by the rule " + decision.Rule
		reply = c.plainReply(
			tools.Denied,
			strings.TrimSpace("the call ran, but its result is "+result.Cause+". "+decision.Message),
		)
		c.flags = flags
	}
	return reply
}

// addEffects joins what the guest reported with what the proxy saw.
func (c *call) addEffects(result *tools.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.tool.ReportsRefusals {
		result.Notices = append(result.Notices, c.hints...)
	}
	if !result.HasEffects {
		return
	}
	var e audit.Effects
	if result.Reported == nil {
		e.Incomplete = "files and programs are listed when the job has ended"
	} else if result.Reported.Effects != nil {
		e = *result.Reported.Effects
	}
	if len(e.Refused) > 0 {
		result.Notices = append(
			result.Notices,
			"the sandbox has no network of its own, so direct connections fail; programs must use the proxy in HTTPS_PROXY",
		)
	}
	// The record has the whole lists. The model gets as much as is worth its reading.
	const shown = 40
	effects := map[string]any{}
	var summary []string
	for _, list := range []struct {
		name  string
		items []string
	}{{"created", e.Created}, {"changed", e.Changed}, {"deleted", e.Deleted}, {"programs", e.Programs}, {"hosts", c.hosts}, {"refused", slices.Concat(c.blocked, e.Refused)}} {
		if len(list.items) > shown {
			e.Incomplete = cmp.Or(e.Incomplete, fmt.Sprintf("only the first %d of each kind are listed", shown))
		}
		if len(list.items) > 0 {
			effects[list.name] = list.items[:min(len(list.items), shown)]
			summary = append(summary, list.name+" "+workspace.Few(list.items))
		}
	}
	if e.Incomplete != "" {
		effects["incomplete"], summary = e.Incomplete, append(summary, "incomplete: "+e.Incomplete)
	}
	result.Fields = append(
		result.Fields,
		tools.Field{Name: "effects", Value: effects, Text: strings.Join(summary, "; "), Quiet: len(summary) == 0},
	)
}

// render is the only maker of replies, so no text reaches a model unsanitized.
func (c *call) render(result *tools.Result) *Reply {
	var report sanitize.Report
	clean := func(text string) string { return c.sanitizer.Text(text, &report) }
	reply := &Reply{Status: result.Status, Question: c.question, Structured: map[string]any{"status": string(result.Status)}}
	var lines []string
	message := clean(result.Message)
	if message != "" {
		reply.Structured["message"] = message
	}
	if result.Status != tools.OK {
		message = strings.TrimSuffix(string(result.Status)+": "+message, ": ")
	}
	if message != "" {
		lines = append(lines, message)
	}
	for _, field := range result.Fields {
		value, line := c.renderField(field, &report)
		reply.Structured[field.Name] = value
		if line != "" && !field.Quiet {
			lines = append(lines, line)
		}
	}
	notices := []string{}
	for _, notice := range result.Notices {
		notices = append(notices, clean(notice))
	}
	for _, data := range result.Images {
		if fitted, mime, err := imaging.Fit(data); err != nil {
			notices = append(notices, "an image was left out: "+err.Error())
		} else {
			reply.Images = append(reply.Images, Image{mime, fitted})
		}
	}
	notices, c.flags = append(notices, report.Notices()...), report.Flags
	reply.Structured["notices"] = notices
	for _, notice := range notices {
		lines = append(lines, "[notice] "+notice)
	}
	var text strings.Builder
	for i, line := range lines {
		text.WriteString(line)
		if i < len(lines)-1 && !strings.HasSuffix(line, "\n") {
			text.WriteByte('\n')
		}
	}
	reply.Text = cmp.Or(text.String(), "ok, with no output")
	return reply
}

func (c *call) renderField(field tools.Field, report *sanitize.Report) (value any, line string) {
	text, isText := field.Value.(tools.Text)
	if !isText {
		value = tools.Clean(field.Value, func(text string) string { return c.sanitizer.Text(text, report) })
		if field.Quiet {
			return value, ""
		}
		shown, isString := value.(string)
		if field.Text != "" {
			shown = c.sanitizer.Text(field.Text, nil)
		} else if !isString {
			encoded, _ := json.Marshal(value)
			shown = string(encoded)
		}
		return value, "[" + field.Name + "] " + shown
	}
	// A guest that ignores the output limit gains nothing by it.
	room := 2*int(c.scope.Limits.Output) + 4<<10
	var joined strings.Builder
	for _, piece := range text.Pieces {
		e := piece.Excerpt
		label := piece.Label[:min(len(piece.Label), room)]
		e.To = min(e.To, e.From+room-len(label))
		joined.WriteString(c.sanitizer.Text(label, report))
		joined.WriteString(c.sanitizer.Excerpt(string(e.Bytes), e.From, e.To, text.Terminal, report))
		room -= len(label) + e.To - e.From
	}
	if line = joined.String(); text.Heading != "" && line != "" {
		return line, text.Heading + "\n" + line
	}
	return line, line
}
