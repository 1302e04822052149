package workspace

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/units"
)

// storage tracks what each tenant keeps in folders on the host. They are measured after calls, at most twice
// a minute, so a tenant can overshoot its quota until the next measurement.
type storage struct {
	mu      sync.Mutex
	tenants map[string]*measurement
}

type measurement struct {
	bytes int64
	at    time.Time
}

func (w *Warden) tenantDir(tenant string) string {
	return filepath.Join(w.Config.Home, "tenants", tenant)
}

func (s *storage) of(tenant string) *measurement {
	if s.tenants == nil {
		s.tenants = map[string]*measurement{}
	}
	if s.tenants[tenant] == nil {
		s.tenants[tenant] = &measurement{}
	}
	return s.tenants[tenant]
}

func (w *Warden) measureSoon(tenant string) {
	w.storage.mu.Lock()
	defer w.storage.mu.Unlock()
	if m := w.storage.of(tenant); time.Since(m.at) > 30*time.Second {
		m.at = time.Now()
		w.workers.Go(func() { w.measure(tenant) })
	}
}

func (w *Warden) measure(tenant string) {
	total := treeSize(w.ctx, w.tenantDir(tenant), 0o500)
	if total > int64(w.Config.Storage.Quota) {
		// A reset now empties the private folders, which read-only ones such as a module cache would prevent.
		treeSize(w.ctx, filepath.Join(w.tenantDir(tenant), "private"), 0o700)
	}
	w.storage.mu.Lock()
	defer w.storage.mu.Unlock()
	w.storage.of(tenant).bytes = total
}

// treeSize gives the owner back these rights to each folder, which code could take away to hide what it stores.
func treeSize(ctx context.Context, dir string, rights fs.FileMode) (total int64) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return 0
	}
	defer root.Close()
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return ctx.Err()
		}
		if info, err := entry.Info(); err == nil {
			const leastOnDisk = 512
			total += max(info.Size(), leastOnDisk)
			if info.IsDir() && info.Mode()&rights != rights {
				relative, _ := filepath.Rel(dir, name)
				_ = root.Chmod(relative, info.Mode().Perm()|rights)
			}
		}
		return ctx.Err()
	})
	return total
}

func (w *Warden) measured(tenant string) int64 {
	w.storage.mu.Lock()
	defer w.storage.mu.Unlock()
	return w.storage.of(tenant).bytes
}

func (w *Warden) underQuota(tenant string) error {
	if used, quota := w.measured(tenant), w.Config.Storage.Quota; used > int64(quota) {
		return &Refusal{fmt.Sprintf("your review copies and private folders take %s, over your storage quota of %s; "+
			"apply_changes still works, and reset_sandbox frees them", units.Size(used), quota)}
	}
	return nil
}

// ExportDir is where the caller's exports go. Remote callers each have a folder of their own.
func (v *Visit) ExportDir() string {
	w := v.cell.warden
	if w.Remote {
		return filepath.Join(w.Config.Output, v.cell.tenant)
	}
	return w.Config.Output
}

// Room is how much more the caller may store on the host.
func (v *Visit) Room(ctx context.Context) (int64, error) {
	stored, err := v.cell.warden.Store.StoredBytes(ctx, v.Authority.Subject)
	return v.roomBesideStore(ctx) - stored, err
}

func (v *Visit) roomBesideStore(ctx context.Context) int64 {
	w := v.cell.warden
	room := int64(w.Config.Storage.Quota) - w.measured(v.cell.tenant)
	if w.Remote {
		room -= treeSize(ctx, v.ExportDir(), 0)
	}
	return room
}

func (w *Warden) dropPooled(source string) {
	w.mu.Lock()
	pool := w.ready
	w.mu.Unlock()
	if pool != nil {
		pool.Drop(source)
	}
}

// measureNow measures in the background, however lately that was done.
func (w *Warden) measureNow(tenant string) { w.workers.Go(func() { w.measure(tenant) }) }

// expect counts bytes that the server itself is about to write for a tenant, if they fit its quota.
func (w *Warden) expect(tenant string, bytes int64) error {
	if w.measured(tenant)+bytes > int64(w.Config.Storage.Quota) {
		// Files that were written over have been counted twice.
		w.measure(tenant)
	}
	w.storage.mu.Lock()
	defer w.storage.mu.Unlock()
	m := w.storage.of(tenant)
	if m.bytes+bytes > int64(w.Config.Storage.Quota) {
		return fmt.Errorf("they would pass your storage quota of %s: %w", w.Config.Storage.Quota, ErrTooLarge)
	}
	m.bytes += bytes
	return nil
}
