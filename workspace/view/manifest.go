package view

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"github.com/glovebox-mcp/glovebox/internal/atomicfile"
)

// The manifest's file is this line and then a gob stream: the source's path, and
// records, of which the last for a path counts. Gob keeps names that aren't UTF-8.
const manifestFormat = "glovebox review copy 1\n"

// An entry is what the host and the copy last agreed on at one path.
type entry struct {
	Base       version
	Host, Work stamp // of each side, when it was last seen to be Base
	Dir        bool  // the host has a folder here
	Conflict   bool  // the host's version was put beside the agent's
	Theirs     version
}

type record struct {
	Path  string
	Entry entry
}

type node struct {
	entry
	children map[string]*node
}

// child returns the node called name, adding it if need be.
func (n *node) child(name string) *node {
	c := n.children[name]
	if c == nil {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		c = &node{}
		n.children[name] = c
	}
	return c
}

// A manifest is the tree of entries, and its append-only journal. Workers may
// call set at once, each for the nodes of its own folder.
type manifest struct {
	path, source string
	root         *node

	mu               sync.Mutex
	entries, records int
	bytes            int64
	conflicts        map[string]bool
	file             *os.File // nil until the first rewrite, and after a failure
	buffer           *bufio.Writer
	encoder          *gob.Encoder
}

func newManifest(path, source string) *manifest {
	return &manifest{path: path, source: source, root: &node{entry: entry{Dir: true}}, conflicts: map[string]bool{}}
}

// at returns the node for rel, adding it and its parents if need be.
func (m *manifest) at(rel string) *node {
	n := m.root
	if rel != "." {
		for name := range strings.SplitSeq(rel, "/") {
			n = n.child(name)
		}
	}
	return n
}

func (m *manifest) set(rel string, n *node, e entry) {
	if n.entry == e {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if n.entry == (entry{}) {
		m.entries++
	} else if e == (entry{}) {
		m.entries--
	}
	m.bytes += e.Base.Size - n.Base.Size
	n.entry = e
	if e.Conflict {
		m.conflicts[rel] = true
	} else {
		delete(m.conflicts, rel)
	}
	if m.file != nil {
		m.records++
		_ = m.encoder.Encode(record{rel, e}) // the buffer keeps a write's error for flush
	}
}

// drop forgets a path and all below it.
func (m *manifest) drop(rel string, n *node) {
	for name, c := range n.children {
		m.drop(join(rel, name), c)
	}
	n.children = nil
	m.set(rel, n, entry{})
}

// admit checks that one more entry of that size fits.
func (m *manifest) admit(l limits, size int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries >= l.entries || size > l.copyBytes-m.bytes {
		return overLimit(
			"a review copy holds at most %d entries and %d MiB; mount a smaller folder, or list large ones under hide or private",
			l.entries,
			l.copyBytes>>20,
		)
	}
	return nil
}

// load replays the journal, up to a record that a crash cut short.
func (m *manifest) load() error {
	file, err := os.Open(m.path)
	if err != nil {
		return err
	}
	defer file.Close()
	r := bufio.NewReader(file)
	if err := expectFormat(r, manifestFormat); err != nil {
		return err
	}
	decoder := gob.NewDecoder(r)
	var source string
	if err := decoder.Decode(&source); err != nil {
		return err
	}
	if m.source == "" {
		m.source = source
	} else if source != m.source {
		return fmt.Errorf("it is a copy of %s, not of %s", source, m.source)
	}
	for {
		var rec record
		if err := decoder.Decode(&rec); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("its manifest is damaged: %w", err)
		}
		if !isLocal(rec.Path) || rec.Path == "." {
			return errors.New("its manifest is damaged")
		}
		m.set(rec.Path, m.at(rec.Path), rec.Entry)
	}
}

func expectFormat(r io.Reader, format string) error {
	line := make([]byte, len(format))
	if _, err := io.ReadFull(r, line); err != nil || string(line) != format {
		return errors.Join(errors.New("it is damaged, or was written by another version of Glovebox"), err)
	}
	return nil
}

// flush writes out what was set, and compacts a journal that is mostly history.
func (m *manifest) flush() error {
	if m.file != nil && m.records < 2*m.entries+10_000 && m.buffer.Flush() == nil {
		return nil
	}
	m.close()
	err := replaceFile(m.path, func(file *os.File) error {
		m.buffer = bufio.NewWriterSize(file, 64<<10)
		m.encoder, m.records = gob.NewEncoder(m.buffer), m.entries
		_, _ = m.buffer.WriteString(manifestFormat)
		return errors.Join(m.encoder.Encode(m.source), m.encode(".", m.root), m.buffer.Flush())
	})
	if err != nil {
		return err
	}
	if m.file, err = os.OpenFile(m.path, os.O_WRONLY|os.O_APPEND, 0); err == nil {
		m.buffer.Reset(m.file)
	}
	return err
}

func (m *manifest) encode(dir string, n *node) error {
	for name, c := range n.children {
		rel := join(dir, name)
		if c.entry != (entry{}) {
			if err := m.encoder.Encode(record{rel, c.entry}); err != nil {
				return err
			}
		}
		if err := m.encode(rel, c); err != nil {
			return err
		}
	}
	return nil
}

func (m *manifest) close() {
	if m.file != nil {
		_ = m.file.Close()
		m.file = nil
	}
}

// discard removes the journal until the next flush. Without it, a copy that a
// crash left half done is made anew and not mistaken for the agent's work.
func (m *manifest) discard() error {
	m.close()
	return os.RemoveAll(m.path)
}

// replaceFile writes a file of ours whole or not at all.
func replaceFile(path string, fill func(*os.File) error) error {
	return atomicfile.FillVia(path+".new", path, 0o600, fill)
}
