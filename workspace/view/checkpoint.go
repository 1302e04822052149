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

// Save writes the unapplied changes, each with the version that it was made from.
func (c *Copy) Save(w io.Writer) error {
	var s *Snapshot
	err := c.do(func() (err error) {
		if err = c.follow(); err == nil {
			s, err = c.collect(nil)
		}
		return err
	})
	defer s.Close()
	if err != nil {
		return err
	}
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

// Load replaces the unapplied changes with those that Save wrote, and reads no
// further. A file that the host has changed since becomes a conflict. A damaged
// checkpoint changes nothing.
func (c *Copy) Load(r io.Reader) error {
	return c.do(func() error {
		s, err := c.newSnapshot()
		if err != nil {
			return err
		}
		defer s.Close()
		if err := s.receive(r); err != nil {
			return fmt.Errorf("can't read the checkpoint's review changes: %w", err)
		}
		if err := c.reset(); err != nil {
			return err
		}
		c.host.stale = true
		// After a crash, a change without its base could pass for one made from the host's current file.
		if err := c.manifest.discard(); err != nil {
			return err
		}
		if err := s.replay(); err != nil {
			return err
		}
		return c.follow()
	})
}

func (s *Snapshot) receive(r io.Reader) error {
	if err := expectFormat(r, checkpointFormat); err != nil {
		return err
	}
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return err
	}
	errDamaged := errors.New("it is damaged")
	if size > maxIndexBytes {
		return errDamaged
	}
	var encoded bytes.Buffer
	if _, err := io.CopyN(&encoded, r, int64(size)); err != nil {
		return err
	}
	var idx index
	if err := gob.NewDecoder(&encoded).Decode(&idx); err != nil {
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

// replay makes the changes in a copy that was just reset, deletions first.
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
