package audit

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"
)

const (
	version     = 1
	timeLayout  = "2006-01-02T15:04:05.000000Z" // fixed width, so times compare as strings
	maxLine     = 16 << 20
	maxUnsealed = 1000

	lineStart = `{"v":1,"chain":"`
	prevKey   = `,"prev":"`
	hashKey   = `,"hash":"`
	hashTail  = len(hashKey) + len(digest{}) + len(`"}`)
	prevTail  = len(prevKey) + len(digest{}) + len(`"`)
)

// A digest is a SHA-256 in hex.
type digest [2 * sha256.Size]byte

var noDigest = digest(bytes.Repeat([]byte("0"), len(digest{})))

func digestOf(b []byte) (d digest) {
	sum := sha256.Sum256(b)
	hex.Encode(d[:], sum[:])
	return d
}

func (d digest) String() string { return string(d[:]) }

func stamp(t time.Time) string { return t.UTC().Format(timeLayout) }

// encodeBody returns the members of r that lie between a line's fixed head and tail.
func encodeBody(r Record) ([]byte, error) {
	r.Version, r.Chain, r.Seq, r.Time, r.Prev, r.Hash = 0, "", 0, time.Time{}, "", ""
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false) // people grep these files
	if err := enc.Encode(&r); err != nil {
		return nil, fmt.Errorf("encode audit record: %w", err)
	}
	const frame = 512 // more than head and tail ever take
	if buf.Len() > maxLine-frame {
		return nil, fmt.Errorf("audit record of %d bytes is over the limit of 16 MiB", buf.Len())
	}
	return buf.Bytes()[1 : buf.Len()-len("}\n")], nil
}

// appendLine frames body as a record, newline included, and returns its hash.
func appendLine(dst []byte, chain string, seq uint64, at string, body []byte, prev digest) ([]byte, digest) {
	start := len(dst)
	dst = append(append(dst, lineStart...), chain...)
	dst = strconv.AppendUint(append(dst, `","seq":`...), seq, 10)
	dst = append(append(dst, `,"time":"`...), at...)
	dst = append(append(dst, `",`...), body...)
	dst = append(append(append(dst, prevKey...), prev[:]...), '"')
	hash := digestOf(dst[start:])
	dst = append(append(dst, hashKey...), hash[:]...)
	return append(dst, "\"}\n"...), hash
}

// A frame is the fixed part of a line. Its slices point into the line.
type frame struct {
	chain, time, kind []byte
	rest              []byte // the members after type, each with its leading comma
	seq               uint64
	prev, hash        digest
}

// parseFrame splits a line that has no newline. It does not check the hash.
func parseFrame(line []byte) (f frame, ok bool) {
	end := len(line) - hashTail - prevTail
	if end < 0 {
		return f, false
	}
	prev, hash := line[end:end+prevTail], line[end+prevTail:]
	if !hasPrefix(prev, prevKey) || prev[prevTail-1] != '"' || !hasPrefix(hash, hashKey) || string(hash[hashTail-2:]) != `"}` {
		return f, false
	}
	f.prev, f.hash = digest(prev[len(prevKey):]), digest(hash[len(hashKey):])

	rest, ok := line[:end], true
	field := func(key string, until byte) (value []byte) {
		ok = ok && hasPrefix(rest, key)
		if ok {
			value, rest, ok = bytes.Cut(rest[len(key):], []byte{until})
		}
		return value
	}
	f.chain = field(lineStart, '"')
	seq := field(`,"seq":`, ',')
	f.time = field(`"time":"`, '"')
	f.kind = field(`,"type":"`, '"')
	f.rest = rest
	var err error
	f.seq, err = strconv.ParseUint(string(seq), 10, 63)
	return f, ok && err == nil && len(f.time) == len(timeLayout)
}

// first returns the string member that follows type, if it has that name.
func (f *frame) first(name string) []byte {
	rest, ok := bytes.CutPrefix(f.rest, []byte(`,"`+name+`":"`))
	if !ok {
		return nil
	}
	value, _, _ := bytes.Cut(rest, []byte{'"'})
	return value
}

func hasPrefix(b []byte, s string) bool { return len(b) >= len(s) && string(b[:len(s)]) == s }

// A lineReader yields lines in bounded memory.
type lineReader struct {
	r      *bufio.Reader
	long   []byte
	offset int64 // of the next line
}

func newLineReader(r io.Reader) *lineReader { return &lineReader{r: bufio.NewReaderSize(r, 64<<10)} }

// next returns a line without its newline, valid until the next call. A line
// over the limit comes back empty. With io.EOF comes whatever followed the
// last newline.
func (l *lineReader) next() ([]byte, error) {
	line, err := l.r.ReadSlice('\n')
	size := len(line)
	if errors.Is(err, bufio.ErrBufferFull) {
		l.long = append(l.long[:0], line...)
		for errors.Is(err, bufio.ErrBufferFull) {
			line, err = l.r.ReadSlice('\n')
			size += len(line)
			if size <= maxLine {
				l.long = append(l.long, line...)
			}
		}
		line = l.long
	}
	if err != nil {
		return line, err
	}
	l.offset += int64(size)
	if size > maxLine {
		return nil, nil
	}
	return line[:len(line)-1], nil
}

// lastFrame finds the last well-formed record of a file that is of the given
// type, or of any type if kind is empty. It reads little more than it must.
func lastFrame(v Volume, name, kind string) (last frame, found bool, err error) {
	f, err := v.Open(name)
	if err != nil {
		return last, false, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return last, false, err
	}
	var kept []byte
	for window := int64(4 << 10); ; window *= 16 {
		if _, err := f.Seek(max(0, size-window), io.SeekStart); err != nil {
			return last, false, err
		}
		for lines := newLineReader(f); ; {
			line, err := lines.next()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return last, false, err
			}
			if fr, ok := parseFrame(line); ok && (kind == "" || string(fr.kind) == kind) {
				kept = append(kept[:0], line...)
			}
		}
		if kept != nil || window >= size {
			last, found = parseFrame(kept)
			return last, found, nil
		}
	}
}
