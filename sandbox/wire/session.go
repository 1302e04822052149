package wire

import (
	"bufio"
	"encoding/binary"
	"io"
	"time"

	"github.com/hashicorp/yamux"
)

// Session multiplexes conn. Each stream buffers at most one window, and few may wait to be accepted.
func Session(conn io.ReadWriteCloser, host bool) (*yamux.Session, error) {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.AcceptBacklog = 64
	config.MaxStreamWindowSize = 1 << 20
	// The other side may be asleep for long. It is the host that decides when a guest is too slow.
	config.ConnectionWriteTimeout = 30 * 24 * time.Hour
	config.StreamOpenTimeout = 0
	config.StreamCloseTimeout = time.Minute
	config.LogOutput = io.Discard
	joined := &joiner{ReadWriteCloser: conn, reader: bufio.NewReaderSize(conn, 32<<10)}
	if host {
		return yamux.Client(joined, config)
	}
	return yamux.Server(joined, config)
}

// joiner sends a yamux header and its body in one write, which halves the wake-ups of a round trip.
type joiner struct {
	io.ReadWriteCloser
	reader *bufio.Reader
	unread int64 // of the frame being read
	held   []byte
}

const headerSize, typeData, typePing = 12, 0, 2

// Read refuses pings. Neither side sends any, and yamux would start a goroutine for each.
func (j *joiner) Read(p []byte) (int, error) {
	if j.unread == 0 {
		header, err := j.reader.Peek(headerSize)
		if err != nil {
			return 0, err
		}
		j.unread = headerSize
		switch header[1] {
		case typePing:
			return 0, ErrProtocol
		case typeData:
			j.unread += int64(binary.BigEndian.Uint32(header[8:]))
		}
	}
	n, err := j.reader.Read(p[:min(int64(len(p)), j.unread)])
	j.unread -= int64(n)
	return n, err
}

func (j *joiner) Write(p []byte) (int, error) {
	const smallBody = 16 << 10
	if len(j.held) > 0 {
		header := j.held
		j.held = j.held[:0]
		if len(p) <= smallBody {
			header = append(header, p...)
			j.held = header[:0]
			_, err := j.ReadWriteCloser.Write(header)
			return len(p), err
		}
		if _, err := j.ReadWriteCloser.Write(header); err != nil {
			return 0, err
		}
	} else if len(p) == headerSize && p[1] == typeData && binary.BigEndian.Uint32(p[8:]) > 0 {
		j.held = append(j.held, p...)
		return len(p), nil
	}
	return j.ReadWriteCloser.Write(p)
}

// Pipe joins a reader, a writer and the way to close both into one stream.
type Pipe struct {
	io.Reader
	io.Writer
	OnClose func() error
}

// Close calls OnClose.
func (p Pipe) Close() error { return p.OnClose() }
