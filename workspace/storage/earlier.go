package storage

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/glovebox-mcp/glovebox/workspace/view"
)

// Before there were workspaces, a tenant's folder held these. OWNER is the hash of a token's exact grant, and PATH is
// a mount's as the config spelled it.
//
//	review/Digest(OWNER/NAME, PATH)-SLOT   a review copy; each server that had it open at once took a slot
//	private/OWNER/Digest(PATH, FOLDER)     a private folder, shared by all of the owner's sandbox names

// Earlier is a review copy or a private folder in that layout.
type Earlier struct {
	Tenant, Digest string
	Owner          string // of a private folder; "" for a copy
	Slot           int
	Changed        time.Time
	// As is a private folder's name in a workspace.
	As  string
	dir string
}

// Earlier lists all that is in the earlier layout, and removes its folders as they become empty.
func (h Home) Earlier() (all []Earlier, err error) {
	list := func(dir string) []string {
		found, listErr := names(dir)
		err = errors.Join(err, listErr)
		if len(found) == 0 {
			_ = os.Remove(dir)
		}
		return found
	}
	add := func(e Earlier) {
		if info, err := os.Stat(e.dir); err == nil {
			e.Changed, e.As = info.ModTime(), e.Digest
			all = append(all, e)
		}
	}
	tenants, err := h.Tenants()
	for _, tenant := range tenants {
		reviews, privates := filepath.Join(h.TenantDir(tenant), reviewDir), filepath.Join(h.TenantDir(tenant), privateDir)
		for _, name := range list(reviews) {
			digest, suffix, _ := strings.Cut(name, "-")
			slot, _ := strconv.Atoi(suffix)
			add(Earlier{Tenant: tenant, Digest: digest, Slot: slot, dir: filepath.Join(reviews, name)})
		}
		for _, owner := range list(privates) {
			for _, digest := range list(filepath.Join(privates, owner)) {
				add(Earlier{Tenant: tenant, Digest: digest, Owner: owner, dir: filepath.Join(privates, owner, digest)})
			}
		}
	}
	return all, err
}

// Source is the real path that a copy was made from, or "".
func (e Earlier) Source() string {
	if e.Owner != "" {
		return ""
	}
	return view.SourceOf(e.dir)
}

// hold takes the lock that a server has while a copy is open. A private folder has none.
func (e Earlier) hold() (release func(), err error) {
	if e.Owner != "" {
		return func() {}, nil
	}
	lock := flock.New(filepath.Join(e.dir, lockFile))
	if locked, err := lock.TryLock(); errors.Is(err, fs.ErrNotExist) || err == nil && !locked {
		return nil, ErrInUse
	} else if err != nil {
		return nil, err
	}
	return func() { _ = lock.Close() }, nil
}

// InUse reports whether an earlier server has the copy open.
func (e Earlier) InUse() bool {
	release, err := e.hold()
	if err == nil {
		release()
	}
	return errors.Is(err, ErrInUse)
}

func (e Earlier) placeIn(s Stored) string {
	if e.Owner != "" {
		return s.path(privateDir, e.As)
	} else if source := e.Source(); source != "" {
		return s.Review(source)
	}
	return s.path(reviewDir, e.Digest)
}

// moveTo leaves a copy that an earlier server has just opened where it is.
func (e Earlier) moveTo(place string) error {
	release, err := e.hold()
	if errors.Is(err, ErrInUse) {
		return nil
	} else if err != nil {
		return err
	}
	defer release()
	if runtime.GOOS == "windows" { // which renames no folder with an open file
		release()
	}
	if err := os.MkdirAll(filepath.Dir(place), 0o700); err != nil {
		return err
	}
	return os.Rename(e.dir, place)
}

// Adopt moves the parts into a workspace with that record. Its id follows from key, so a run that was cut short is
// finished by the next. Nothing is replaced: a part whose place is taken goes to a further workspace.
func (h Home) Adopt(ctx context.Context, key string, r Record, parts []Earlier) error {
	for n := 0; len(parts) > 0; n++ {
		r.ID = Digest(key, strconv.Itoa(n))[:12]
		f, err := h.Claim(ctx, r, "")
		if errors.Is(err, ErrGone) {
			f, err = h.New(r, ""), nil
		}
		if errors.Is(err, ErrInUse) {
			continue
		} else if err != nil {
			return err
		}
		if parts, err = f.adopt(r, parts); err != nil {
			f.Drop()
			return err
		}
		if err := f.Release(nil, nil); err != nil {
			return err
		}
	}
	return nil
}

func (f *Folder) adopt(wanted Record, parts []Earlier) (left []Earlier, err error) {
	if f.Record().Damage != "" {
		f.Drop()
		return parts, nil
	}
	for _, part := range parts {
		place := part.placeIn(f.Stored)
		if _, err := os.Lstat(place); err == nil {
			left = append(left, part)
			continue
		}
		err := f.Save(func(r *Record) {
			r.Labels = slices.Compact(slices.Sorted(slices.Values(slices.Concat(r.Labels, wanted.Labels))))
			folders := maps.Clone(wanted.Folders)
			for folder, writable := range r.Folders {
				folders[folder] = folders[folder] || writable
			}
			r.Folders, r.Settled = folders, false
			if r.Expires.Before(wanted.Expires) {
				r.Expires = wanted.Expires
			}
		})
		if err == nil {
			err = part.moveTo(place)
		}
		if err != nil {
			return nil, err
		}
	}
	return left, nil
}
