//go:build linux

package files

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// encoding is how a text file's bytes stand for characters.
type encoding struct {
	name  string
	mark  string
	order byteOrder // set for UTF-16
}

type byteOrder interface {
	binary.ByteOrder
	binary.AppendByteOrder
}

var (
	plainUTF8 = encoding{name: "utf-8"}
	western   = encoding{name: "windows-1252"}
	marked    = []encoding{
		{name: "utf-8 with BOM", mark: "\xef\xbb\xbf"},
		{name: "utf-16le", mark: "\xff\xfe", order: binary.LittleEndian},
		{name: "utf-16be", mark: "\xfe\xff", order: binary.BigEndian},
	}
	// westernExtras are the characters that windows-1252 has at 0x80 to 0x9f.
	westernExtras = []rune("€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008dŽ\u008f\u0090‘’“”•–—˜™š›œ\u009džŸ")
)

// detect guesses from the start of a file. A file with NUL bytes and no mark is not text.
func detect(start []byte) (e encoding, isText bool) {
	for _, e := range marked {
		if bytes.HasPrefix(start, []byte(e.mark)) {
			return e, true
		}
	}
	if bytes.IndexByte(start, 0) >= 0 {
		return e, false
	}
	if utf8.Valid(start) {
		return plainUTF8, true
	}
	valid, invalid := 0, 0
	for rest := start; len(rest) > 0 && (utf8.FullRune(rest) || len(start) < sniffSize); {
		r, size := utf8.DecodeRune(rest)
		if size > 1 {
			valid++
		} else if r == utf8.RuneError {
			invalid++
		}
		rest = rest[size:]
	}
	if invalid > valid {
		return western, true
	}
	return plainUTF8, true
}

func (e encoding) isUTF8() bool { return e.order == nil && e != western }

// decoder reads r, which starts after the mark, as UTF-8.
func (e encoding) decoder(r *bufio.Reader) io.Reader {
	if e.isUTF8() {
		return r
	}
	return &transcoder{encoding: e, source: r}
}

type transcoder struct {
	encoding
	source *bufio.Reader
}

func (t *transcoder) Read(p []byte) (int, error) {
	size := 0
	for size+utf8.UTFMax <= len(p) {
		r, err := t.next()
		if err != nil {
			return size, err
		}
		size += utf8.EncodeRune(p[size:], r)
	}
	return size, nil
}

func (t *transcoder) next() (rune, error) {
	if t.order == nil {
		b, err := t.source.ReadByte()
		if b >= 0x80 && b < 0xa0 {
			return westernExtras[b-0x80], err
		}
		return rune(b), err
	}
	units, _ := t.source.Peek(4)
	if len(units) < 2 {
		return 0, io.EOF
	}
	r, size := rune(t.order.Uint16(units)), 2
	if utf16.IsSurrogate(r) && len(units) == 4 {
		if pair := utf16.DecodeRune(r, rune(t.order.Uint16(units[2:]))); pair != utf8.RuneError {
			r, size = pair, 4
		}
	}
	_, err := t.source.Discard(size)
	return r, err
}

func (e encoding) decode(content []byte) string {
	var text bytes.Buffer
	_, _ = text.ReadFrom(e.decoder(bufio.NewReader(bytes.NewReader(content[len(e.mark):]))))
	return text.String()
}

func (e encoding) encode(text string) ([]byte, error) {
	content := []byte(e.mark)
	if e.isUTF8() {
		return append(content, text...), nil
	}
	for _, r := range text {
		switch extra := slices.Index(westernExtras, r); {
		case e.order != nil:
			for _, unit := range utf16.AppendRune(nil, r) {
				content = e.order.AppendUint16(content, unit)
			}
		case extra >= 0:
			content = append(content, byte(0x80+extra))
		case r < 0x80 || r >= 0xa0 && r <= 0xff:
			content = append(content, byte(r))
		default:
			return nil, fmt.Errorf("the file is %s, which has no %q; convert the file first", e.name, r)
		}
	}
	return content, nil
}
