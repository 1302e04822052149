package console

import (
	"errors"
	"fmt"
	"hash/maphash"
	"net/http"
	"slices"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

var errNoCall = fmt.Errorf(
	"call %w: it was pruned, or is older than the console reaches; try `glovebox audit show`",
	store.ErrNotFound,
)

// A call is all that is known of one.
type call struct {
	Status    string          `json:"status"`
	Decision  *audit.Record   `json:"decision"`
	Outcome   *audit.Record   `json:"outcome,omitempty"`
	Events    []*audit.Record `json:"events,omitempty"`
	EventsCut bool            `json:"events_cut"`
	Policy    *audit.Record   `json:"policy,omitempty"`
	Output    *string         `json:"output,omitempty"`
}

func (c *Console) call(r *http.Request) (any, error) {
	found, err := c.index.call(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	if text, err := c.desk.Store.Output(r.Context(), found.Decision.Call); err == nil {
		found.Output = &text
	} else if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	return found, nil
}

// find needs mu held.
func (x *index) find(id string) (entry, bool) {
	i, known := x.positions[maphash.String(x.seed, id)]
	if !known || x.entries[i].decision == 0 {
		return entry{}, false
	}
	return x.entries[i], true
}

func (x *index) call(id string) (*call, error) {
	x.mu.RLock()
	e, found := x.find(id)
	spots, log := slices.Concat([]spot{e.decision, e.outcome}, x.events[e.id]), x.reader()
	x.mu.RUnlock()
	defer log.close()
	if !found {
		return nil, errNoCall
	}
	c := &call{Status: e.status.String(), EventsCut: e.eventsCut}
	for _, at := range spots {
		if at == 0 {
			continue
		}
		switch r, err := log.record(at); {
		case errors.Is(err, errGone) || err == nil && r.Call != id:
			c.EventsCut = true
		case err != nil:
			return nil, err
		case at == e.decision:
			c.Decision = r
		case at == e.outcome:
			c.Outcome = r
		default:
			c.Events = append(c.Events, r)
		}
	}
	if c.Decision == nil {
		return nil, errNoCall
	}
	slices.SortStableFunc(c.Events, func(a, b *audit.Record) int { return a.Time.Compare(b.Time) })
	c.Policy = x.policy(c.Decision.Policy)
	return c, nil
}

// policy returns nil if the text can't be had. The call is worth showing without it.
func (x *index) policy(hash string) *audit.Record {
	x.mu.RLock()
	at, log := x.policies[hash], x.reader()
	x.mu.RUnlock()
	defer log.close()
	if at == 0 {
		return nil
	}
	r, _ := log.record(at)
	return r
}
