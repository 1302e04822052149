package policies

import (
	"bytes"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	watchInterval = 250 * time.Millisecond
	// A file read this soon after a write can be written again without its timestamp changing.
	timestampGrain = 2 * time.Second
)

// Live is a policy that follows its file. It starts no goroutine, and is safe for concurrent use.
type Live struct {
	name    string
	catalog Catalog
	changed func(*Policy, error) error
	preset  bool
	now     func() time.Time

	current   atomic.Pointer[Policy]
	notifying atomic.Bool // so that changed may call Current

	mu      sync.Mutex
	checked time.Time
	settled fs.FileInfo // the file that text came from, once its timestamp can be trusted
	text    []byte      // what was last loaded or reported as broken
	problem string      // or why it could not be read
}

// Watch loads a preset or a file. When the file changes later, changed gets the new policy, or the error
// that keeps the last good one in force. If changed itself returns an error, the old policy stays and
// the load is tried again. It may be nil.
func Watch(nameOrPath string, c Catalog, changed func(*Policy, error) error) (*Live, error) {
	text, err := read(nameOrPath)
	if err != nil {
		return nil, err
	}
	p, err := Parse(nameOrPath, text, c)
	if err != nil {
		return nil, err
	}
	l := &Live{
		name:    nameOrPath,
		catalog: c,
		changed: changed,
		preset:  slices.Contains(Presets(), nameOrPath),
		now:     time.Now,
		text:    text,
	}
	l.checked = l.now()
	l.current.Store(p)
	return l, nil
}

// Current returns the policy in force, looking at the file first unless it did so within 250 ms.
func (l *Live) Current() *Policy {
	if !l.preset && !l.notifying.Load() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if now := l.now(); now.Sub(l.checked) >= watchInterval {
			l.refresh(now)
			l.checked = l.now()
		}
	}
	return l.current.Load()
}

func (l *Live) refresh(now time.Time) {
	info, statErr := os.Stat(l.name)
	if old := l.settled; statErr == nil && old != nil && os.SameFile(info, old) &&
		info.ModTime().Equal(old.ModTime()) && info.Size() == old.Size() && info.Mode() == old.Mode() {
		return
	}
	l.settled = nil
	text, err := read(l.name)
	if err != nil {
		if err.Error() != l.problem && l.notify(nil, err) {
			l.text, l.problem = nil, err.Error()
		}
		return
	}
	if l.problem != "" || !bytes.Equal(text, l.text) {
		p, err := Parse(l.name, text, l.catalog)
		if !l.notify(p, err) {
			return
		}
		l.text, l.problem = text, ""
	}
	if statErr == nil && now.Sub(info.ModTime()) > timestampGrain {
		l.settled = info
	}
}

// notify reports a load and, if that is accepted, puts a good one in force.
func (l *Live) notify(p *Policy, err error) bool {
	l.notifying.Store(true)
	defer l.notifying.Store(false)
	if l.changed != nil && l.changed(p, err) != nil {
		return false
	}
	if err == nil {
		l.current.Store(p)
	}
	return true
}
