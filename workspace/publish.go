package workspace

import (
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/store"
)

const publishEvery = 2 * time.Second

type publication struct {
	rows      []store.Live
	at, asked time.Time
}

// publish shows the live sandboxes to the console, and obeys its stop button.
func (w *Warden) publish(cells []*Cell, last *publication) {
	if time.Since(last.asked) < 2*round {
		return
	}
	last.asked = time.Now()
	const lease = 90 * time.Second
	var rows []store.Live
	byID := map[string]*Cell{}
	w.mu.Lock()
	for _, c := range cells {
		if c.main == nil {
			continue
		}
		name := c.name
		if c.withheld {
			name = digest(name)
		}
		byID[c.main.box.ID] = c
		rows = append(rows, store.Live{Owner: c.owner, Name: name, ID: c.main.box.ID, Subject: c.latest.Subject, Server: w.Server, Backend: w.described,
			Labels: c.labels, Started: c.main.started, LastUsed: c.lastUsed, Expires: time.Now().Add(lease), Calls: c.calls,
			CPUMillis: time.Duration(c.main.cpu.Load()).Milliseconds(), MemoryBytes: c.main.memory.Load()})
	}
	w.mu.Unlock()
	changed := len(rows) != len(last.rows) || slices.ContainsFunc(rows, func(row store.Live) bool { return row.LastUsed.After(last.at) })
	var stops []string
	if since := time.Since(last.at); changed && since > publishEvery || since > lease/3 {
		var err error
		if stops, err = w.Store.Publish(w.ctx, w.Server, rows); err == nil {
			last.rows, last.at = rows, last.asked
		}
	} else if len(rows) > 0 {
		stops, _ = w.Store.StopRequests(w.ctx, w.Server)
	}
	for _, id := range stops {
		if c := byID[id]; c != nil {
			c.ended("an operator stopped it")
		}
	}
}
