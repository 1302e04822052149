//go:build linux

package files

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

const (
	sniffSize    = 16 << 10
	largestImage = 12 << 20
	// farthestSkip bounds the search for a line, so that a huge file still gets a quick answer.
	farthestSkip = 512 << 20
)

func isImage(start []byte) bool {
	for _, magic := range []string{"\x89PNG\r\n", "\xff\xd8\xff", "GIF87a", "GIF89a"} {
		if bytes.HasPrefix(start, []byte(magic)) {
			return true
		}
	}
	return len(start) > 12 && string(start[:4]) == "RIFF" && string(start[8:12]) == "WEBP"
}

func read(request *wire.File) (*wire.Content, error) {
	file, info, err := openRegular(request.Path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := &wire.Content{Size: info.Size()}
	source := bufio.NewReaderSize(file, sniffSize)
	start, _ := source.Peek(sniffSize)
	if isImage(start) && info.Size() <= largestImage {
		content.Image, err = io.ReadAll(io.LimitReader(source, largestImage))
		return content, err
	}
	e, isText := detect(start)
	if !isText {
		content.Binary = true
		return content, nil
	}
	content.Encoding = e.name
	_, _ = source.Discard(len(e.mark))
	lines := bufio.NewReaderSize(e.decoder(source), sniffSize)
	before, err := skipLines(lines, request.Offset-1)
	if err != nil {
		return nil, err
	}
	if _, err := lines.Peek(1); err != nil && request.Offset > 1 {
		return nil, pastTheEnd(request.Offset - 1)
	}
	var text bytes.Buffer
	text.Grow(len(before) + int(min(info.Size(), request.Max+wire.Margin)) + bytes.MinRead)
	text.Write(before)
	if _, err := text.ReadFrom(io.LimitReader(lines, request.Max+wire.Margin)); err != nil {
		return nil, err
	}
	rest, end := text.Bytes()[len(before):], 0
	for line := range bytes.Lines(rest) {
		if content.Lines == request.Lines || end+len(line) > int(request.Max) {
			break
		}
		end += len(line)
		content.Lines++
	}
	if content.Lines == 0 && len(rest) > 0 {
		end, content.Lines, content.LineWasCut = int(request.Max), 1, true
	}
	content.More = end < len(rest)
	if content.LineWasCut {
		content.More = hasSecondLine(io.MultiReader(bytes.NewReader(rest), lines))
	}
	content.Text = wire.Excerpt{
		Bytes: text.Bytes()[:len(before)+min(len(rest), end+wire.Margin)],
		From:  len(before),
		To:    len(before) + end,
	}
	return content, nil
}

// skipLines returns the end of what it skipped, as context.
func skipLines(lines *bufio.Reader, count int) ([]byte, error) {
	var before []byte
	for skipped, total := 0, 0; skipped < count; {
		line, err := lines.ReadSlice('\n')
		if len(before) > 2*wire.Margin {
			before = before[:copy(before, before[len(before)-wire.Margin:])]
		}
		before, total = append(before, line...), total+len(line)
		switch {
		case total > farthestSkip:
			return nil, errors.New("that line is more than 512 MiB into the file; use run_command with sed or tail")
		case err == nil:
			skipped++
		case errors.Is(err, io.EOF):
			return nil, pastTheEnd(skipped + min(len(line), 1))
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		}
	}
	return before[max(0, len(before)-wire.Margin):], nil
}

func pastTheEnd(lines int) error {
	return fmt.Errorf("the offset is past the end: the file has %d lines", lines)
}

func hasSecondLine(r io.Reader) bool {
	lines := bufio.NewReaderSize(r, sniffSize)
	if _, err := skipLines(lines, 1); err != nil {
		return false
	}
	_, err := lines.Peek(1)
	return err == nil
}
