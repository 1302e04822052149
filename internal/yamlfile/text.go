package yamlfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// MaxBytes is the size of the largest file that Decode accepts.
const MaxBytes = 1 << 20

// Text returns a file's content as Decode reads it: UTF-8, with no byte order mark, and "\n" ending each line.
func Text(file string, data []byte) (string, error) {
	if len(data) > MaxBytes {
		return "", fmt.Errorf("%s: the file is larger than 1 MiB", file)
	}
	text, err := toUTF8(data)
	if err != nil {
		return "", fmt.Errorf("%s: %w", file, err)
	}
	text = strings.TrimPrefix(text, "\ufeff")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) {
			return "", fmt.Errorf("%s:%d: the text is not UTF-8; save the file as UTF-8", file, number)
		}
		if strings.ContainsFunc(line, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' }) {
			return "", fmt.Errorf("%s:%d: the line holds a control character; remove it", file, number)
		}
		if noBreakSpace.MatchString(line) {
			return "", fmt.Errorf(
				"%s:%d: the line has a no-break space, as text copied from a web page may; type a plain space in its place",
				file,
				number,
			)
		}
		if strings.HasPrefix(line, "```") {
			return "", fmt.Errorf("%s:%d: this is a Markdown fence, not YAML; remove the line", file, number)
		}
		if line[0] == '\t' && strings.TrimSpace(line) != "" {
			return "", fmt.Errorf("%s:%d: %s", file, number, tabAdvice)
		}
	}
	return text, nil
}

// noBreakSpace matches one where YAML needs a space: in the indentation, or after a dash or a line's key.
var noBreakSpace = regexp.MustCompile(`^[ -]*([\w.-]+:)?\x{a0}`)

const tabAdvice = "the line is indented with a tab; YAML needs spaces"

func toUTF8(data []byte) (string, error) {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
		return string(data), nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		order = binary.BigEndian
	default:
		return string(data), nil
	}
	if len(data)%2 != 0 {
		return "", errors.New("the file looks like UTF-16 but ends in half a character; save it as UTF-8")
	}
	codes := make([]uint16, len(data)/2)
	for i := range codes {
		codes[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(codes)), nil
}
