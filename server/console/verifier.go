package console

import (
	"context"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
)

const (
	verifyEvery = 10 * time.Minute // while a page is open
	maxFindings = 100
)

// A verification is the result of the last check of the log, and whether another has begun.
type verification struct {
	Running  bool      `json:"running"`
	Checked  time.Time `json:"checked,omitzero"`
	Error    string    `json:"error,omitempty"`
	Chains   int       `json:"chains"`
	Records  int64     `json:"records"`
	Pruned   int64     `json:"pruned"`
	Problems findings  `json:"problems"`
	Warnings findings  `json:"warnings"`
}

type findings struct {
	Count int      `json:"count"`
	First []string `json:"first,omitempty"`
}

func summarize(all []audit.Finding) findings {
	s := findings{Count: len(all)}
	for _, f := range all[:min(len(all), maxFindings)] {
		s.First = append(s.First, f.String())
	}
	return s
}

// A verifier runs one check at a time, in the background.
type verifier struct {
	verify func(context.Context) (*audit.Report, error)

	mu   sync.Mutex
	last verification
}

// state begins a check if the last is at least maxAge old.
func (v *verifier) state(ctx context.Context, maxAge time.Duration) verification {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.last.Running && time.Since(v.last.Checked) >= maxAge {
		v.last.Running = true
		go v.run(ctx)
	}
	return v.last
}

func (v *verifier) run(ctx context.Context) {
	r, err := v.verify(ctx)
	result := verification{Checked: time.Now()}
	if err != nil {
		result.Error = err.Error()
	} else {
		result.Chains, result.Records, result.Pruned = r.Chains, r.Records, r.Pruned
		result.Problems, result.Warnings = summarize(r.Problems), summarize(r.Warnings)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.last = result
}
