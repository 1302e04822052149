// Package presence tells live servers of a home from dead ones, so that only the dead ones' remains are cleared.
// A server holds a lock on run/ID.lock for as long as it lives.
package presence

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/glovebox-mcp/glovebox/internal/tree"
)

// Presence is one running server.
type Presence struct {
	ID   string
	home string
	lock *flock.Flock
}

// Claim marks this process as a live server of home.
func Claim(home string) (*Presence, error) {
	p := &Presence{ID: strings.ToLower(rand.Text()[:12]), home: home}
	if err := os.MkdirAll(filepath.Join(home, "run"), 0o700); err != nil {
		return nil, err
	}
	// The lock is held before the file has its name, so that no one takes a starting server for a dead one.
	name := Dir(home, p.ID) + ".lock"
	p.lock = flock.New(name + ".new")
	if err := p.lock.Lock(); err != nil {
		return nil, err
	}
	if os.Rename(name+".new", name) != nil {
		// Windows renames no open file.
		err := errors.Join(p.lock.Close(), os.Remove(name+".new"))
		p.lock = flock.New(name)
		return p, errors.Join(err, p.lock.Lock())
	}
	return p, nil
}

// Dir is where a server keeps what must go when it does.
func Dir(home, id string) string { return filepath.Join(home, "run", id) }

// Release ends the presence.
func (p *Presence) Release() {
	p.lock.Close()
	Forget(p.home, p.ID)
}

// Dead lists the servers that ended without releasing.
func Dead(home string) []string {
	var dead []string
	names, _ := filepath.Glob(filepath.Join(home, "run", "*.lock"))
	for _, name := range names {
		if id := strings.TrimSuffix(filepath.Base(name), ".lock"); !Alive(home, id) {
			dead = append(dead, id)
		}
	}
	return dead
}

// Alive reports whether a server is running. Where that can't be told, it is taken to be.
func Alive(home, id string) bool {
	// The lock is shared, so that two who ask at once don't take each other for the server.
	lock := flock.New(Dir(home, id)+".lock", flock.SetFlag(os.O_RDWR))
	defer lock.Close()
	free, err := lock.TryRLock()
	return !free && !errors.Is(err, os.ErrNotExist)
}

// Spares is where a server makes the folders of sandboxes that have no workspace yet.
func Spares(home, id string) string { return filepath.Join(home, "spare", id) }

// Forget drops a server whose remains are gone.
func Forget(home, id string) {
	if tree.Remove(Spares(home, id)) != nil {
		return
	}
	if err := os.Remove(Dir(home, id)); err == nil || errors.Is(err, os.ErrNotExist) {
		_ = os.Remove(Dir(home, id) + ".lock")
	}
}
