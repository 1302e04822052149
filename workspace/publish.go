package workspace

import (
	"slices"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/store"
	"github.com/glovebox-mcp/glovebox/workspace/storage"
)

const publishEvery, publishedFor = 2 * time.Second, 90 * time.Second

// publish shows the live sandboxes to the console, and obeys its stop button. It sleeps while there are none.
func (m *Manager) publish() {
	var shown []store.Live
	var shownAt time.Time
	for pause := round; ; pause = 2 * round {
		if live, _ := m.Counts(); live == 0 && len(shown) == 0 {
			select {
			case <-m.started:
				pause = round
			case <-m.ctx.Done():
			}
		}
		if !m.sleep(pause) {
			return
		}
		asked := time.Now()
		rows, byID := m.liveRows()
		changed := len(rows) != len(shown) ||
			slices.ContainsFunc(rows, func(row store.Live) bool { return row.LastUsed.After(shownAt) })
		var stops []string
		var err error
		if since := time.Since(shownAt); changed && since > publishEvery || since > publishedFor/3 {
			if stops, err = m.Store.Publish(m.ctx, m.Server, rows); err == nil {
				shown = rows
			}
			shownAt = asked
			m.failed("listing the live sandboxes in the store", err)
		} else if len(rows) > 0 {
			stops, _ = m.Store.StopRequests(m.ctx, m.Server) // the next listing reports a store that is down
		}
		for _, id := range stops {
			if w := byID[id]; w != nil {
				const reason = "an operator stopped it"
				w.record("ended: " + reason)
				w.stop(reason)
			}
		}
	}
}

func (m *Manager) liveRows() (rows []store.Live, byID map[string]*Workspace) {
	byID = map[string]*Workspace{}
	for _, w := range m.workspaces() {
		w.mu.Lock()
		if s := w.main; s != nil {
			name := w.key.name
			if w.last.Withheld {
				name = storage.Digest(name)
			}
			byID[s.box.ID] = w
			rows = append(rows, store.Live{
				Owner:       w.key.owner,
				Name:        name,
				ID:          s.box.ID,
				Subject:     w.last.Authority.Subject,
				Server:      m.Server,
				Backend:     s.box.Backend,
				Labels:      w.labels,
				Started:     s.started,
				LastUsed:    w.lastUsed,
				Expires:     time.Now().Add(publishedFor),
				Calls:       w.count,
				CPUMillis:   time.Duration(s.cpu.Load()).Milliseconds(),
				MemoryBytes: s.memory.Load(),
			})
		}
		w.mu.Unlock()
	}
	return rows, byID
}
