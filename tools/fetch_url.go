package tools

import (
	"context"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/html/charset"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
	"github.com/glovebox-mcp/glovebox/internal/units"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sandbox/egress"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
	"github.com/glovebox-mcp/glovebox/sanitize"
	"github.com/glovebox-mcp/glovebox/workspace"
)

func fetchURL() *Tool {
	return &Tool{
		Name:            "fetch_url",
		Description:     "Make an HTTP request to a host that you are allowed, and read the answer as text.",
		Hints:           runHints,
		ReportsRefusals: true,
		Offered:         func(scope *workspace.Scope) bool { return len(scope.Hosts)+len(scope.AskableHosts) > 0 },
		Params: []Param{
			{Name: "url", Type: policies.String, Required: true, Doc: "An http or https URL."},
			{
				Name:    "method",
				Type:    policies.String,
				Default: "GET",
				Enum:    []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"},
				Doc:     "The method.",
			},
			{Name: "headers", Type: policies.StringMap, Doc: "Request headers. Write one of your secrets as $NAME."},
			{Name: "body", Type: policies.String, isBinary: true, Doc: "The request's body."},
		},
		Check: func(args Args, _ *workspace.Scope) error {
			address, err := url.Parse(strings.TrimSpace(args.Text("url")))
			if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.User != nil {
				return &Error{Invalid, "url must start with http:// or https://, and hold no user name"}
			}
			host, err := hostname.Parse(address.Hostname())
			if err != nil {
				return &Error{Invalid, "url: " + err.Error()}
			}
			if !strings.Contains(host, ":") {
				address.Host = strings.TrimSuffix(host+":"+address.Port(), ":")
			}
			args["url"] = address.String()
			return nil
		},
		Run: fetch,
	}
}

func fetch(ctx context.Context, c *Call) (*Result, error) {
	ctx, cancel := context.WithDeadline(ctx, c.Began.Add(workspace.Hold))
	defer cancel()
	headers, _ := c.Args["headers"].(map[string]string)
	limit := int(c.Workspace.Scope.Limits.Output)
	response, err := c.Workspace.Fetch(
		ctx,
		c.Args.Text("method"),
		c.Args.Text("url"),
		headers,
		[]byte(c.Args.Text("body")),
		int64(limit+sanitize.Context),
	)
	if _, own := errors.AsType[*Error](err); own {
		return nil, err
	}
	switch {
	case errors.Is(err, egress.ErrRefused):
		return nil, &Error{Denied, err.Error()}
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return nil, &Error{Timeout, "no answer came in " + workspace.Hold.Round(time.Second).String()}
	case err != nil:
		return nil, &Error{Failed, err.Error()}
	}
	kind, body := response.Header.Get("Content-Type"), response.Body
	result := ok(
		fmt.Sprintf("HTTP %d from %s", response.Status, response.URL),
		quiet("http_status", response.Status),
		quiet("url", response.URL),
		Field{Name: "content_type", Value: kind},
	)
	_, parameters, _ := mime.ParseMediaType(kind)
	if encoding, name := charset.Lookup(parameters["charset"]); encoding != nil && name != "utf-8" {
		body, _ = encoding.NewDecoder().Bytes(body)
	}
	if strings.ContainsRune(string(body), 0) {
		result.Notices, body = []string{"the answer is binary, and was left out; download it with run_command"}, nil
	} else if response.Cut || len(body) > limit {
		result.Notices = []string{"only the first " + units.Size(limit).String() + " are shown"}
	}
	result.Fields = append(
		result.Fields,
		Field{Name: "content", Value: Text{Pieces: []Piece{{Excerpt: wire.Excerpt{Bytes: body, To: min(len(body), limit)}}}}},
	)
	return result, nil
}
