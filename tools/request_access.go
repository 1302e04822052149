package tools

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/config"
	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func requestAccess() *Tool {
	return &Tool{
		Name: "request_access", AsksForAccess: true, Hints: Hints{Idempotent: true},
		Description: "Ask the user for more hosts or for a mount, for a while. Ask for all the hosts that you need at once: " +
			"a package manager often uses one for its index and another for its files.",
		Offered: func(scope *workspace.Scope) bool { return len(scope.AskableHosts)+len(scope.AskableMounts) > 0 },
		Params: []Param{
			{Name: "hosts", Type: policies.StringList, Doc: "Hosts, each as HOST or HOST:PORT."},
			{Name: "mount", Type: policies.String, Doc: "A mount that sandbox_info lists as askable, as NAME or NAME:MODE."},
			{Name: "reason", Type: policies.String, Required: true, Doc: "Why, for the person who decides."},
			{Name: "minutes", Type: policies.Int, Default: int64(60), min: 1, max: 1440, Doc: "For how long."},
		},
		Check: checkAccess,
		Summary: func(args Args) string {
			return fmt.Sprintf(
				"asks for %s, for %d minutes",
				cmp.Or(strings.Join(args.list("hosts"), ", "), "the mount "+args.Text("mount")),
				args.integer("minutes"),
			)
		},
		Run: func(ctx context.Context, c *Call) (*Result, error) {
			until := time.Now().Add(time.Duration(c.Args.integer("minutes")) * time.Minute)
			kind, values := "host", c.Args.list("hosts")
			if mount := c.Args.Text("mount"); mount != "" {
				kind, values = "mount", []string{mount}
			}
			for _, value := range values {
				if err := c.Workspace.Grant(ctx, store.Access{Kind: kind, Value: value, Expires: until}); err != nil {
					return nil, err
				}
			}
			expires := until.UTC().Format(time.RFC3339)
			return ok(fmt.Sprintf("you have %s until %s", strings.Join(values, ", "), expires), quiet("expires", expires)), nil
		},
	}
}

func checkAccess(args Args, scope *workspace.Scope) error {
	const mostHosts = 20
	hosts, err := hostname.Canonical(args.list("hosts"))
	switch {
	case err != nil:
		return &Error{Invalid, "hosts: " + err.Error()}
	case (len(hosts) == 0) == (args.Text("mount") == "") || len(hosts) > mostHosts:
		return &Error{Invalid, "give either up to 20 hosts or a mount"}
	}
	args["hosts"] = append([]string{}, hosts...)
	for _, host := range hosts {
		if !hostname.Covers(scope.AskableHosts, host) {
			return &Error{
				Denied,
				fmt.Sprintf("%s can't be asked for; what can: [%s]", host, strings.Join(scope.AskableHosts, ", ")),
			}
		}
	}
	if name, mode := config.SplitMode(args.Text("mount")); name != "" {
		most, askable := scope.AskableMounts[name]
		if mode = cmp.Or(mode, most); !askable || mode.Least(most) != mode {
			return &Error{Denied, "that mount can't be asked for in that mode; sandbox_info lists what can"}
		}
		args["mount"] = name + ":" + string(mode)
	}
	return nil
}
