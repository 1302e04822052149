package workspace

import (
	"slices"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/workspace/storage"
	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// Workspace is one that this server has open.
type Workspace struct {
	manager *Manager
	tenant  *tenant
	key     key
	alias   key // guarded by the manager's lock
	// chosen is closed once folder and resumed are set, and closed once the manager has let go of it.
	chosen, closed chan struct{}
	folder         *storage.Folder
	resumed        bool
	disk           meter
	// signalling orders a freeze and a thaw, which must not wait for the turn.
	signalling sync.Mutex

	// turn is held while the main sandbox or the files change. It guards files.
	turn  sync.Mutex
	files files

	mu          sync.Mutex
	state       state
	calls, jobs int   // under way
	count       int64 // of the calls that have begun
	lastUsed    time.Time
	last        *Call
	tokens      tokens
	labels      []string
	notices     []string
	main        *liveSandbox
	sandboxes   []*liveSandbox // the main one, and those of fresh calls
}

func (w *Workspace) id() string { return w.folder.Record().ID }

// hold reports false if the workspace is closing.
func (w *Workspace) hold() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state != closed {
		w.calls++
	}
	return w.state != closed
}

// tell has the next result carry a notice.
func (w *Workspace) tell(notices ...string) {
	const most = 20
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, notice := range notices {
		if len(w.notices) < most && !slices.Contains(w.notices, notice) {
			w.notices = append(w.notices, notice)
		}
	}
}

func (w *Workspace) currentLabels() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.labels
}

// addLabels is the only change that labels see: a workspace keeps those of all that it has held.
func (w *Workspace) addLabels(labels []string) {
	if len(labels) > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.labels = union(w.labels, labels)
	}
}

func (w *Workspace) live() (main *liveSandbox, all []*liveSandbox) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.main, slices.Clone(w.sandboxes)
}

// record has the last call's witness note what was done to the workspace's sandboxes.
func (w *Workspace) record(what string) {
	w.mu.Lock()
	last := w.last
	w.mu.Unlock()
	if last != nil {
		last.Witness.Lifecycle(what)
	}
}

// stop ends the sandboxes once their changes are on the host. The next call starts a new one, and is told why.
func (w *Workspace) stop(reason string) {
	// What holds the turn may be waiting for one of them.
	for began := time.Now(); !w.turn.TryLock(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Second {
			_, all := w.live()
			for _, s := range all {
				s.end(reason)
			}
		}
	}
	defer w.turn.Unlock()
	_, all := w.live()
	for _, s := range all {
		s.stop(reason)
	}
}

func (w *Workspace) close(reason string) {
	<-w.chosen
	if !w.closeIf(reason, func() bool { return true }) {
		<-w.closed
	}
}

// closeIf lets go of the workspace if a condition, which is tested under its lock, holds.
func (w *Workspace) closeIf(reason string, condition func() bool) bool {
	m := w.manager
	w.mu.Lock()
	closing, used := w.state != closed && condition(), w.count > 0
	if closing {
		w.state = closed
	}
	w.mu.Unlock()
	if !closing {
		return false
	}
	defer m.forget(w)
	if !used {
		w.folder.Drop()
		return true
	}
	w.folder.Leaving()
	w.stop(reason)
	w.turn.Lock()
	defer w.turn.Unlock()
	w.files.waitForLast()
	var known []view.Pending
	for folder, copied := range w.files.copies {
		m.backend.dropPooled(copied.Work())
		pending, err := copied.Close()
		if err != nil {
			m.Log.Warn().Err(err).Str("folder", folder).Msg("closing a review copy")
		}
		known = append(known, pending)
	}
	w.files.copies = nil
	if err := w.release(known); err != nil {
		m.Log.Error().Err(err).Str("workspace", w.id()).Msg("closing a workspace")
	}
	return true
}
