package console

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/glovebox-mcp/glovebox/audit"
)

const (
	maxLineBytes = 16 << 20 // the log's own limit
	maxOpenFiles = 16
)

// errGone is for a record that was pruned or changed after the index saw it.
var errGone = errors.New("the record is no longer in the log")

// A reader fetches records by their spots, for one request.
type reader struct {
	volume audit.Volume
	files  []string // the index only appends to it, so no lock is needed
	open   map[spot]io.ReadSeekCloser
	buffer *bufio.Reader
}

// reader needs mu held, but its result does not.
func (x *index) reader() *reader {
	return &reader{volume: x.volume, files: x.files, open: map[spot]io.ReadSeekCloser{}, buffer: bufio.NewReader(nil)}
}

func (r *reader) close() {
	for _, f := range r.open {
		f.Close()
	}
	clear(r.open)
}

func (r *reader) line(at spot) ([]byte, error) {
	number := at >> offsetBits
	f := r.open[number]
	if f == nil {
		if len(r.open) >= maxOpenFiles {
			r.close()
		}
		var err error
		if f, err = r.volume.Open(r.files[number-1]); errors.Is(err, fs.ErrNotExist) {
			return nil, errGone
		} else if err != nil {
			return nil, fmt.Errorf("read the audit log: %w", err)
		}
		r.open[number] = f
	}
	if _, err := f.Seek(int64(at&(1<<offsetBits-1)), io.SeekStart); err != nil {
		return nil, fmt.Errorf("read the audit log: %w", err)
	}
	r.buffer.Reset(io.LimitReader(f, maxLineBytes))
	line, err := r.buffer.ReadBytes('\n')
	if errors.Is(err, io.EOF) {
		return nil, errGone
	}
	return line, err
}

func (r *reader) record(at spot) (*audit.Record, error) {
	line, err := r.line(at)
	if err != nil {
		return nil, err
	}
	return decode(line)
}

func decode(line []byte) (*audit.Record, error) {
	record := new(audit.Record)
	if json.Unmarshal(line, record) != nil {
		return nil, errGone
	}
	return record, nil
}
