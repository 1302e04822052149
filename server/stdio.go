package server

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"sync"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
)

// lastAnswers is how long calls may finish after the client's input has ended.
const lastAnswers = 1500 * time.Millisecond

// ServeStdio serves one client until its input ends or ctx is cancelled. token is asked for each message, so
// that it can be renewed.
func (s *Server) ServeStdio(ctx context.Context, in io.Reader, out io.Writer, token func() string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var writing sync.Mutex
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	c := newConnection(ctx, func(message any) error {
		writing.Lock()
		defer writing.Unlock()
		return encoder.Encode(message)
	})
	var receiving sync.Mutex
	ended := make(chan error, 1)
	go func() {
		ended <- s.readLines(bufio.NewReaderSize(in, 64<<10), c, func(line []byte) {
			receiving.Lock()
			defer receiving.Unlock()
			if ctx.Err() == nil {
				s.receive(c, token(), "stdio", line, func() {})
			}
		})
	}()
	var err error
	select {
	case err = <-ended:
		defer time.AfterFunc(lastAnswers, cancel).Stop()
	case <-ctx.Done():
	}
	receiving.Lock()
	defer receiving.Unlock()
	c.handlers.Wait()
	return err
}

// idAtAnEnd finds the id of a request too long to parse, where clients put it: first or last.
var idAtAnEnd = regexp.MustCompile(`^\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(\d+|"[\w.-]*")|"id"\s*:\s*(\d+|"[\w.-]*")\s*\}\s*$`)

func (s *Server) readLines(reader *bufio.Reader, c *connection, each func([]byte)) error {
	const end = 256
	limit := int(s.gate.Config.HTTP.MaxBody)
	for {
		var line []byte
		size, err := 0, bufio.ErrBufferFull
		for errors.Is(err, bufio.ErrBufferFull) {
			var part []byte
			part, err = reader.ReadSlice('\n')
			if line, size = append(line, part...), size+len(part); size > limit {
				line = append(line[:end], line[len(line)-end:]...)
			}
		}
		if size > limit {
			var id json.RawMessage
			if match := idAtAnEnd.FindSubmatch(line); match != nil {
				id = append(bytes.Clone(match[1]), match[2]...)
			}
			_ = c.send(failure(id, mcp.INVALID_REQUEST, "the message is larger than "+s.gate.Config.HTTP.MaxBody.String()+"; write the file in parts with append"))
		} else if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) > 0 {
			each(line)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
