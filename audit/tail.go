package audit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
)

// A Tail follows a log as it grows. It is not safe for concurrent use.
type Tail struct {
	volume Volume
	files  map[string]progress
}

type progress struct {
	offset   int64
	finished bool // the file will not grow, and need not be opened again
}

// NewTail returns a Tail whose first Next yields the whole log.
func NewTail(v Volume) *Tail { return &Tail{volume: v} }

// Next calls each for the whole records added since the last call, seals
// included, chain by chain. line has no newline, starts at offset in file, and
// is valid only during the call. Damaged lines are left to Verify.
func (t *Tail) Next(each func(file string, offset int64, line []byte)) error {
	chains, _, err := listChains(t.volume)
	if err != nil {
		return err
	}
	files := make(map[string]progress, len(t.files)) // so that pruned files are forgotten
	for _, c := range chains {
		for i, p := range c.segments {
			at := t.files[p.name]
			if !at.finished {
				if failed := t.read(p.name, &at, each); failed == nil {
					at.finished = at.finished || i < len(c.segments)-1
				} else if err == nil && !errors.Is(failed, fs.ErrNotExist) {
					err = fmt.Errorf("read %s: %w", p.name, failed)
				}
			}
			files[p.name] = at
		}
	}
	t.files = files
	return err
}

func (t *Tail) read(name string, at *progress, each func(string, int64, []byte)) error {
	f, err := t.volume.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if size, err := f.Seek(0, io.SeekEnd); err != nil || size <= at.offset {
		return err
	}
	if _, err := f.Seek(at.offset, io.SeekStart); err != nil {
		return err
	}
	lines := newLineReader(f)
	for lines.offset = at.offset; ; at.offset = lines.offset {
		line, err := lines.next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if fr, ok := parseFrame(line); ok {
			at.finished = fr.closes()
			each(name, at.offset, line)
		}
	}
}
