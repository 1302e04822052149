package view

import (
	"errors"
	"fmt"
	"io/fs"
)

// ConflictError means that nothing was applied, because the host changed too.
type ConflictError struct{ Paths []string }

func (e *ConflictError) Error() string {
	return fmt.Sprintf("nothing was applied: the host changed %d of the paths too, or has something else in their way: %q. "+
		"Merge each NAME%s into NAME and remove it, or apply other paths", len(e.Paths), e.Paths[:min(len(e.Paths), maxNotices)], hostSuffix)
}

// compare marks the items that the host's tree no longer has room for, and gives
// the rest the mode that they would have there.
func (s *Snapshot) compare() error {
	for _, it := range s.items {
		fits, err := s.fits(it)
		if err != nil && !errors.Is(err, fs.ErrPermission) && !errors.Is(err, errReplaced) {
			return fmt.Errorf("can't compare %q with the host: %w", it.Path, err)
		}
		it.conflict = it.conflict || !fits
	}
	return nil
}

func (s *Snapshot) fits(it *item) (bool, error) {
	host := s.copy.host
	in, name := locate(host.root, it.Path)
	defer in.close()
	info, err := in.lstat(name)
	if err != nil || info != nil && host.hidesFound(it.Path, info) {
		return false, err
	}
	if same, err := in.holds(name, info, it.Base, stamp{}); !same {
		return false, err
	}
	switch {
	case info == nil:
		_, obstacle, err := s.missingParents(it.Path)
		return err == nil && (obstacle == "" || s.deletes(obstacle)), err
	case info.IsDir():
		return s.empties(it.Path)
	case info.Mode().IsRegular() && it.New.Kind == regular:
		it.Mode = keepMode(info.Mode().Perm(), it.New.Exec)
	}
	return true, nil
}

// keepMode changes nothing but the executable bits, and those only if the agent did.
func keepMode(perm fs.FileMode, exec bool) fs.FileMode {
	switch {
	case exec == (perm&0o100 != 0):
		return perm
	case exec:
		return perm | 0o100 | perm&0o044>>2
	}
	return perm &^ 0o111
}

func (s *Snapshot) deletes(rel string) bool {
	it := s.find(rel)
	return it != nil && it.New.Kind == none
}

// missingParents lists the folders that the host lacks above rel, and the file or
// symlink that stands in place of the first.
func (s *Snapshot) missingParents(rel string) (missing []string, obstacle string, err error) {
	for parent := range parents(rel) {
		if missing == nil {
			info, err := lstat(s.copy.host.root, parent)
			if err != nil {
				return nil, "", err
			} else if info != nil && info.IsDir() {
				continue
			} else if info != nil {
				obstacle = parent
			}
		}
		missing = append(missing, parent)
	}
	return missing, obstacle, nil
}

// empties reports whether the snapshot deletes every file in one of the host's folders.
func (s *Snapshot) empties(dir string) (bool, error) {
	in := &folder{top: s.copy.host.root, rel: dir}
	entries, err := in.list(s.copy.host.limits.entries)
	in.close()
	if err != nil {
		return false, err
	}
	for name, info := range entries {
		rel := join(dir, name)
		if !info.IsDir() {
			if !s.deletes(rel) {
				return false, nil
			}
		} else if empty, err := s.empties(rel); !empty || s.copy.host.skips(rel) {
			return false, err
		}
	}
	return true, nil
}
