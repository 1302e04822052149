package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/operator"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

const (
	maxBodyBytes = 256 << 10
	actTimeout   = 30 * time.Second
)

// An endpoint's result is sent as JSON, and its error as text.
type endpoint func(*http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	result, err := e(r)
	var body []byte
	if err == nil {
		body, err = json.Marshal(result)
	}
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		w.Write(body)
	case errors.Is(err, operator.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, store.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// act decodes the one string that an act takes. Closing the tab doesn't cut the act short.
func act(do func(ctx context.Context, target string) error) endpoint {
	return func(r *http.Request) (any, error) {
		var body struct {
			Target string `json:"target"`
		}
		if json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBodyBytes)).Decode(&body) != nil {
			return nil, fmt.Errorf(`%w request: send {"target": "..."}, of at most %d bytes`, operator.ErrInvalid, maxBodyBytes)
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), actTimeout)
		defer cancel()
		return struct{}{}, do(ctx, body.Target)
	}
}

// routes takes the context that work outlasting a request runs under.
func (c *Console) routes(serving context.Context) http.Handler {
	decide := func(allow bool) endpoint {
		return act(func(ctx context.Context, id string) error {
			_, err := c.desk.Decide(ctx, id, allow)
			return err
		})
	}
	mux := http.NewServeMux()
	for pattern, e := range map[string]endpoint{
		"GET /api/pulse":      func(r *http.Request) (any, error) { return c.pulse(serving, r) },
		"GET /api/calls":      c.calls,
		"GET /api/calls/{id}": c.call,
		"GET /api/charts":     c.charts,
		"GET /api/approvals":  func(r *http.Request) (any, error) { return c.desk.Store.Approvals(r.Context(), false) },
		"POST /api/allow":     decide(true),
		"POST /api/deny":      decide(false),
		"POST /api/stop":      act(c.desk.Stop),
		"POST /api/lift":      act(c.desk.Lift),
		"POST /api/revoke": act(func(ctx context.Context, token string) error {
			_, err := c.desk.Revoke(ctx, token)
			return err
		}),
		"POST /api/revoke-subject": act(c.desk.RevokeSubject),
		"POST /api/verify":         func(*http.Request) (any, error) { return c.verifier.state(serving, 0), nil },
	} {
		mux.Handle(pattern, c.keyed(e))
	}
	mux.HandleFunc("GET /{$}", servePage)
	mux.HandleFunc("GET /{file}", servePage)
	return sameOrigin(mux)
}

// A pulse is what the page polls for. It fetches the rest only when this says that it changed.
type pulse struct {
	Log          logState     `json:"log"`
	Pending      []string     `json:"pending"`
	Sandboxes    []store.Live `json:"sandboxes"`
	Suspended    []string     `json:"suspended"`
	Verification verification `json:"verification"`
}

func (c *Console) pulse(serving context.Context, r *http.Request) (any, error) {
	select {
	case <-c.index.follow():
	case <-time.After(200 * time.Millisecond): // approvals must not wait for a long log
	}
	p := pulse{Log: c.index.state(), Pending: []string{}, Verification: c.verifier.state(serving, verifyEvery)}
	if v := p.Verification; p.Log.Records > 0 && v.Records == 0 && v.Error == "" && v.Problems.Count == 0 {
		p.Verification = c.verifier.state(serving, time.Second) // the log has begun since it was found empty
	}
	pending, err := c.desk.Store.Approvals(r.Context(), false)
	if err != nil {
		return nil, err
	}
	for _, a := range pending {
		p.Pending = append(p.Pending, a.ID)
	}
	if p.Sandboxes, err = c.desk.Store.LiveSandboxes(r.Context()); err != nil {
		return nil, err
	}
	p.Suspended, err = c.desk.Store.Suspended(r.Context())
	return p, err
}
