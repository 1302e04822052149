package audit

import (
	"bytes"
	"container/heap"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"
)

// Read yields the records that f selects, from all chains, merged by time. It
// holds one record of each chain that was alive at that moment, and verifies
// nothing. A damaged line yields an error, after which reading can go on.
func Read(v Volume, f Filter) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		waiting, _, err := listChains(v)
		if err != nil {
			yield(nil, err)
			return
		}
		q := newQuery(f)
		var open cursors
		defer func() {
			for _, c := range open {
				c.close()
			}
		}()
		for len(waiting) > 0 || len(open) > 0 {
			at := 0
			if len(waiting) > 0 && (len(open) == 0 || waiting[0].began() <= open[0].time) {
				at = len(open)
				open = append(open, &cursor{volume: v, rest: waiting[0].segments})
				waiting = waiting[1:]
			} else if r, err := q.decode(open[0]); (r != nil || err != nil) && !yield(r, err) {
				return
			}
			if open[at].advance() {
				heap.Fix(&open, at)
			} else {
				heap.Remove(&open, at)
			}
		}
	}
}

// A query spares most lines from being decoded.
type query struct {
	Filter
	since, until string
	words        [][]byte // a matching line holds each of these
}

func newQuery(f Filter) *query {
	q := &query{Filter: f, since: stamp(f.Since), until: stamp(f.Until)}
	escaped := func(c rune) bool { return c < ' ' || c > '~' || c == '"' || c == '\\' }
	for _, word := range []string{f.Call, f.Subject, f.Tool, f.Status} {
		if word != "" && !strings.ContainsFunc(word, escaped) {
			q.words = append(q.words, []byte(word))
		}
	}
	return q
}

// decode returns the record under c, or nil if it is not selected.
func (q *query) decode(c *cursor) (*Record, error) {
	if c.err != nil {
		return nil, c.err
	}
	if !q.wantsType(string(c.kind)) || c.time < q.since || !q.Until.IsZero() && c.time > q.until {
		return nil, nil
	}
	for _, word := range q.words {
		if !bytes.Contains(c.line, word) {
			return nil, nil
		}
	}
	r := new(Record)
	if json.Unmarshal(c.line, r) != nil {
		return nil, c.damaged()
	}
	if !q.Match(r) {
		return nil, nil
	}
	return r, nil
}

// A cursor stands on one line of a chain, or on an error.
type cursor struct {
	volume Volume
	rest   []part
	file   io.Closer
	lines  *lineReader
	name   string
	number int

	line, kind []byte
	time       string
	err        error
}

func (c *cursor) damaged() error {
	return fmt.Errorf("%s:%d: the line is not a record of format version 1; verify the log", c.name, c.number)
}

func (c *cursor) close() {
	if c.file != nil {
		c.file.Close()
		c.file = nil
	}
}

// advance returns false at the end of the chain.
func (c *cursor) advance() bool {
	for c.err = nil; c.file != nil || len(c.rest) > 0; {
		if c.file == nil {
			c.name, c.number, c.rest = c.rest[0].name, 0, c.rest[1:]
			f, err := c.volume.Open(c.name)
			if errors.Is(err, fs.ErrNotExist) {
				continue // pruned since it was listed
			} else if err != nil {
				c.err = fmt.Errorf("read the audit log: %w", err)
				return true
			}
			c.file, c.lines = f, newLineReader(f)
		}
		line, err := c.lines.next()
		if err != nil {
			c.close()
			if errors.Is(err, io.EOF) {
				continue
			}
			c.err = fmt.Errorf("read %s: %w", c.name, err)
			return true
		}
		c.number++
		if f, ok := parseFrame(line); ok {
			c.line, c.kind, c.time = line, f.kind, string(f.time)
		} else {
			c.err = c.damaged()
		}
		return true
	}
	return false
}

// cursors is a heap, earliest first.
type cursors []*cursor

func (h cursors) Len() int      { return len(h) }
func (h cursors) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *cursors) Push(c any)   { *h = append(*h, c.(*cursor)) }
func (h cursors) Less(i, j int) bool {
	return h[i].time < h[j].time || h[i].time == h[j].time && h[i].name < h[j].name
}

func (h *cursors) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
