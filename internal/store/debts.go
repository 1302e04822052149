package store

import (
	"slices"
	"sync"

	"github.com/glovebox-mcp/glovebox/capabilities"
)

// debts are charges that the database has not taken yet, by link.
type debts struct {
	mu     sync.Mutex
	byLink map[string]Usage
}

func (u Usage) plus(more Usage) Usage {
	return Usage{CPU: min(u.CPU+more.CPU, 1<<56), EgressBytes: min(u.EgressBytes+more.EgressBytes, 1<<56)}
}

func (d *debts) any(links []capabilities.Link) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(links, func(link capabilities.Link) bool { return d.byLink[link.ID] != Usage{} })
}

// take gives what each link owes with a new charge, and forgets it.
func (d *debts) take(links []capabilities.Link, charge Usage) map[string]Usage {
	d.mu.Lock()
	defer d.mu.Unlock()
	due := map[string]Usage{}
	for _, link := range links {
		due[link.ID] = d.byLink[link.ID].plus(charge)
		delete(d.byLink, link.ID)
	}
	return due
}

func (d *debts) putBack(due map[string]Usage) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byLink == nil {
		d.byLink = map[string]Usage{}
	}
	for link, usage := range due {
		d.byLink[link] = d.byLink[link].plus(usage)
	}
}
