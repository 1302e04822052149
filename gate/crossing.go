package gate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
)

var strictness = map[policies.Effect]int{policies.Allow: 0, policies.Ask: 1, policies.Deny: 3}

// Decide puts each file to the policy, and records the set before any of it leaves.
func (c *call) Decide(ctx context.Context, event tools.Event) error {
	input, policy := c.eventInput(event.On), c.Gate.policy.Current()
	record := c.record(event.On)
	verdict, weight := policies.Decision{Effect: policies.Allow, Rule: "default"}, -1
	var key, list strings.Builder
	for _, file := range event.Files {
		input.File = &policies.File{
			Path:      file.Path,
			Mount:     file.Mount,
			Kind:      file.Kind,
			Size:      file.Size,
			Type:      file.Type,
			Protected: file.Protected,
			Flags:     file.Flags,
		}
		decision := policy.Decide(&input)
		if decision.Effect == policies.Allow && file.Protected {
			decision = policies.Decision{Effect: policies.Ask, Rule: "protected", Message: "the host may execute this file"}
		}
		strict := strictness[decision.Effect]
		if decision.Operator {
			strict++
		}
		if strict > weight {
			verdict, weight = decision, strict
			verdict.Message = strings.TrimPrefix(strings.TrimSuffix(decision.Message, ".")+": "+file.Path, ": ")
		}
		fmt.Fprintf(&key, "%q %q %s %s %s\n", file.Path, file.Destination, file.Kind, file.SHA256, file.Mode)
		fmt.Fprintf(
			&list,
			"%s %q (%s)",
			file.Kind,
			file.Path,
			strings.Join(append([]string{units.Size(file.Size).String()}, file.Flags...), ", "),
		)
		if file.Protected {
			list.WriteString(" MAY BE EXECUTED BY THE HOST")
		}
		list.WriteString("\n")
		file.Path, file.Destination = c.storable(file.Path), c.storable(file.Destination)
		record.Files = append(record.Files, file.File)
	}
	err := c.obey(ctx, verdict, matter{on: event.On, key: key.String(),
		summary: func() string {
			if len(event.Files) == 1 {
				return fmt.Sprintf("%s calls %s for 1 file", c.authority.Subject, c.tool.Name)
			}
			return fmt.Sprintf("%s calls %s for %d files", c.authority.Subject, c.tool.Name, len(event.Files))
		},
		detail: func() string { return list.String() + "\n" + visible(event.Diff) },
	})
	record.Effect, record.Rule, record.Policy, record.Approvals = string(
		policies.Allow,
	), verdict.Rule, policy.Hash(), c.approvedBy(
		event.On,
	)
	if err != nil {
		c.describeRefusal(record, asRefusal(err, verdict.Rule))
	}
	c.Telemetry.Decided(event.On, record.Effect)
	_, recordErr := c.write(record, c.State.Log.Commit)
	return errors.Join(recordErr, err)
}
