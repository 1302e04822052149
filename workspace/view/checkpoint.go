package view

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
)

// A checkpoint is this line, the index's length as 4 big-endian bytes, the index
// as a gob, and then each item's content.
const (
	checkpointFormat = "glovebox review changes 1\n"
	maxIndexBytes    = 64 << 20
)

type index struct {
	Items []*item
	Gone  []string
}

// Save writes the unapplied changes and commits of the copy in dir, each with the version that it was made from.
// Where git's data would pass the limits, the changes are saved alone, and withGit is false.
func Save(dir string, w io.Writer) (withGit bool, err error) {
	c, err := openStored(dir)
	if err != nil {
		return false, err
	}
	defer c.work.Close()
	s, err := c.collect(nil, true)
	if withGit = !errors.Is(err, errLimit); !withGit {
		_ = s.Close()
		s, err = c.collect(nil, false)
	}
	defer s.Close()
	if err != nil {
		return false, err
	}
	return withGit, s.send(w)
}

func (s *Snapshot) send(w io.Writer) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(index{s.items, s.gone}); err != nil {
		return err
	}
	if encoded.Len() > maxIndexBytes {
		return overLimit("the changed paths take more than %d MiB to list; apply or remove some", maxIndexBytes>>20)
	}
	head := binary.BigEndian.AppendUint32([]byte(checkpointFormat), uint32(encoded.Len()))
	if _, err := w.Write(append(head, encoded.Bytes()...)); err != nil {
		return err
	}
	for _, it := range s.items {
		if it.New.Kind == none {
			continue
		}
		content, err := os.Open(it.blob)
		if err != nil {
			return err
		}
		_, err = io.Copy(w, content)
		if err = errors.Join(err, content.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Receive sets aside what Save wrote, and reads no further. Nothing changes until Restore.
func (c *Copy) Receive(r io.Reader) (*Snapshot, error) {
	s, err := c.newSnapshot()
	if err == nil {
		err = s.receive(r)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("can't read the checkpoint's review changes: %w", err), s.Close())
	}
	return s, nil
}

// Skip reads past what Save wrote, and counts the changes in it.
func Skip(r io.Reader) (changes int, err error) {
	idx, err := readIndex(r)
	for _, it := range idx.Items {
		if !inGit(fold(it.Path)) {
			changes++
		}
		if err == nil {
			_, err = io.CopyN(io.Discard, r, it.New.Size)
		}
	}
	return changes, err
}

// Bytes is the size of the snapshot's files.
func (s *Snapshot) Bytes() int64 { return s.bytes }

// Restore makes the received changes in the copy, in place of those that it has or else on top of them. A file that
// the host has changed since becomes a conflict.
func (s *Snapshot) Restore(replace bool) error {
	c := s.copy
	return c.do(func() error {
		prepare := s.noteBases
		if replace {
			prepare = func() error {
				if err := c.reset(); err != nil {
					return err
				}
				return c.manifest.discard()
			}
		}
		// After a crash, a change without its base could pass for one made from the host's current file.
		if err := prepare(); err != nil {
			return err
		}
		c.host.stale = true
		if err := s.replay(); err != nil {
			return err
		}
		return c.follow()
	})
}

func (s *Snapshot) noteBases() error {
	m := s.copy.manifest
	for _, it := range s.items {
		if !s.copy.host.excludes(it.Path) {
			n := m.at(it.Path)
			m.set(it.Path, n, entry{Base: it.Base, Dir: n.Dir})
		}
	}
	return m.flush()
}

var errDamaged = errors.New("it is damaged")

func readIndex(r io.Reader) (idx index, err error) {
	if err := expectFormat(r, checkpointFormat); err != nil {
		return idx, err
	}
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return idx, err
	}
	if size > maxIndexBytes {
		return idx, errDamaged
	}
	var encoded bytes.Buffer
	if _, err := io.CopyN(&encoded, r, int64(size)); err != nil {
		return idx, err
	}
	err = gob.NewDecoder(&encoded).Decode(&idx)
	return idx, err
}

func (s *Snapshot) receive(r io.Reader) error {
	idx, err := readIndex(r)
	if err != nil {
		return err
	}
	for _, it := range idx.Items {
		want := it.New
		if !isLocal(it.Path) || it.Path == "." || tooDeep(it.Path) != nil || want.Size < 0 || it.Base.Size < 0 {
			return errDamaged
		}
		var content io.Reader
		if want != (version{}) {
			content = io.LimitReader(r, want.Size)
		}
		if err := s.add(it, want.Size, content); err != nil {
			return err
		}
		if it.New != want {
			return errDamaged
		}
	}
	for _, dir := range idx.Gone {
		if !isLocal(dir) || dir == "." {
			return errDamaged
		}
	}
	s.gone = idx.Gone
	return nil
}

// replay makes the changes in the copy, deletions first.
func (s *Snapshot) replay() error {
	for _, deletions := range []bool{true, false} {
		for _, it := range s.items {
			if (it.New.Kind == none) != deletions {
				continue
			}
			if s.copy.host.excludes(it.Path) {
				s.copy.notify("The checkpoint's change to %q was left out: the path is now hidden or private.", it.Path)
			} else if err := s.copy.put(it); isFatal(err) {
				return fmt.Errorf("restoring %q: %w", it.Path, err)
			} else if err != nil {
				s.copy.notify("The checkpoint's change to %q could not be restored: %v.", it.Path, err)
			}
		}
		if deletions {
			removeEmptyDirs(s.copy.work, s.gone)
		}
	}
	return nil
}

func (c *Copy) put(it *item) error {
	in, name := locate(c.work, it.Path)
	defer in.close()
	info, err := in.lstat(name)
	if err == nil && info != nil && (it.New.Kind != none || !info.IsDir()) {
		err = in.root.Remove(name)
	}
	if err != nil {
		return err
	}
	n := c.manifest.at(it.Path)
	if it.New.Kind != none {
		if err := putContent(in, name, it); err != nil {
			c.manifest.set(it.Path, n, entry{Dir: n.Dir}) // so that the host's file comes back
			return err
		}
	}
	c.manifest.set(it.Path, n, entry{Base: it.Base, Dir: n.Dir})
	return nil
}

func putContent(in *folder, name string, it *item) error {
	content, err := os.Open(it.blob)
	if err != nil {
		return err
	}
	defer content.Close()
	if err = in.create(); err == nil {
		_, err = in.write(name, it.Mode, content, nil)
	}
	return err
}
