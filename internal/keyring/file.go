package keyring

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
)

const (
	formatVersion = 1
	lockTimeout   = 30 * time.Second
)

type file struct {
	Version int         `json:"version"`
	Seed    []byte      `json:"seed"`
	Retired []publicKey `json:"retired,omitempty"`
}

type publicKey struct {
	Key   ed25519.PublicKey `json:"key"`
	Until time.Time         `json:"until,omitzero"` // zero: no end
}

func (k publicKey) validAt(t time.Time) bool { return k.Until.IsZero() || t.Before(k.Until) }

func newFile(retired []publicKey) *file {
	f := &file{Version: formatVersion, Seed: make([]byte, ed25519.SeedSize), Retired: retired}
	rand.Read(f.Seed)
	return f
}

func parseFile(data []byte) (*file, error) {
	var f file
	err := json.Unmarshal(data, &f)
	if f.Version > formatVersion {
		return nil, fmt.Errorf("has format %d, which is newer than this Glovebox; upgrade it", f.Version)
	}
	badKey := func(k publicKey) bool { return len(k.Key) != ed25519.PublicKeySize }
	if err != nil || f.Version != formatVersion || len(f.Seed) != ed25519.SeedSize || slices.ContainsFunc(f.Retired, badKey) {
		return nil, errors.New("is damaged; restore it from a backup, or move it away to start again with a new key")
	}
	return &f, nil
}

// update loads the ring under the lock and writes what change returns, unless that is nil.
func (r *Ring) update(change func() *file) error {
	if err := os.MkdirAll(filepath.Dir(r.path), 0o700); err != nil {
		return fmt.Errorf("making the key folder: %w", err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	lock := flock.New(r.path + ".lock")
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", r.path, err)
	}
	defer lock.Close()
	if err := r.load(); err != nil {
		return err
	}
	f := change()
	if f == nil {
		return nil
	}
	if err := f.replace(r.path); err != nil {
		return fmt.Errorf("writing keys: %w", err)
	}
	if err := r.load(); err != nil || r.private != nil {
		return err
	}
	return fmt.Errorf("%s was removed as it was written; try again", r.path)
}

// replace syncs the file and its folder: what a lost key has signed can never be checked.
func (f *file) replace(path string) error {
	data, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(data, '\n'), 0o600)
}
