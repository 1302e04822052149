package docker

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/internal/idmap"
)

// staging is a host folder with what one container binds beside the user's folders: its own files for /etc,
// the blanks that mask hidden paths, and mapped mounts.
type staging string

func bind(source, target string, writable bool) mount.Mount {
	return mount.Mount{Type: mount.TypeBind, Source: source, Target: target, ReadOnly: !writable}
}

func (s staging) file(name, content string) (string, error) {
	target := filepath.Join(string(s), name)
	return target, errors.Join(
		os.MkdirAll(string(s), 0o700),
		os.WriteFile(target, []byte(content), 0o644),
		os.Chmod(target, 0o644),
	)
}

func (s staging) systemFiles(uid, gid int) ([]mount.Mount, error) {
	var binds []mount.Mount
	for target, content := range sandbox.SystemFiles(uid, gid) {
		source, err := s.file(path.Base(target), content)
		if err != nil {
			return nil, err
		}
		binds = append(binds, bind(source, target, false))
	}
	return binds, nil
}

// unseen reports whether the daemon failed to find one of the system files, which are certainly there.
func (s staging) unseen(err error) bool {
	for target := range sandbox.SystemFiles(0, 0) {
		if strings.HasSuffix(err.Error(), "does not exist: "+filepath.Join(string(s), path.Base(target))) {
			return true
		}
	}
	return false
}

// mounts gives the binds for the user's folders. Where the runtime reaches no socket of the host's anyway, and
// can't mount over one, socketsInert leaves them uncovered.
func (s staging) mounts(mounts []sandbox.Mount, socketsInert bool) ([]mount.Mount, error) {
	if len(mounts) == 0 {
		return nil, nil
	}
	blankFile, err := s.file("blank", "")
	blankDir := filepath.Join(string(s), "blank.d")
	if err = errors.Join(err, os.MkdirAll(blankDir, 0o555)); err != nil {
		return nil, err
	}
	var binds []mount.Mount
	places := map[string]int{}
	add := func(m mount.Mount) {
		// Docker refuses a target twice, and the later mount is the one that is meant.
		if i, taken := places[m.Target]; taken {
			binds[i] = m
			return
		}
		// Old daemons leave the mounts beneath a read-only bind writable.
		m.BindOptions = &mount.BindOptions{NonRecursive: true}
		places[m.Target], binds = len(binds), append(binds, m)
	}
	for i, m := range mounts {
		source := m.Source
		if idmap.Needed() {
			source = filepath.Join(string(s), fmt.Sprint("mount-", i))
			if err := errors.Join(os.MkdirAll(source, 0o700), idmap.Stage(m.Source, source, m.Writable)); err != nil {
				return nil, &sandbox.Unavailable{Reason: err.Error()}
			}
		}
		add(bind(source, m.Target, m.Writable))
		for _, name := range m.Pinned {
			add(bind(filepath.Join(source, name), path.Join(m.Target, name), m.Writable))
		}
		for _, name := range m.ReadOnly {
			add(bind(filepath.Join(source, name), path.Join(m.Target, name), false))
		}
		for _, name := range m.HiddenDirs {
			add(bind(blankDir, path.Join(m.Target, name), false))
		}
		for _, name := range m.HiddenFiles {
			if info, err := os.Lstat(
				filepath.Join(m.Source, name),
			); !socketsInert || err != nil ||
				info.Mode().Type() != os.ModeSocket {
				add(bind(blankFile, path.Join(m.Target, name), false))
			}
		}
	}
	return binds, nil
}

// detach drops the mapped mounts, which a started container no longer needs.
func (s staging) detach() {
	points, _ := filepath.Glob(filepath.Join(string(s), "mount-*"))
	for _, point := range points {
		idmap.Unstage(point)
	}
}

// remove never descends, so that a mount which failed to detach can't cost the user's files.
func (s staging) remove() {
	s.detach()
	entries, _ := os.ReadDir(string(s))
	for _, entry := range entries {
		_ = os.Remove(filepath.Join(string(s), entry.Name()))
	}
	_ = os.Remove(string(s))
}

// SweepStaging removes what a server staged in its folder, and reports whether it had one.
func SweepStaging(dir string) bool {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		staging(filepath.Join(dir, entry.Name())).remove()
	}
	return err == nil
}
