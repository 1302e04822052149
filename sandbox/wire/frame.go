// Package wire is the protocol between the server and a sandbox's guest.
//
// One byte stream carries a yamux session. On a stream that the host opens it sends a Request, then the
// request's upload if it has one, and the guest answers with any number of data frames and one Reply. The
// stream can then be used again. On a stream that the guest opens it sends one Event; after a proxy event the
// stream carries that connection's raw bytes.
//
// A frame is a kind byte, a big-endian 32-bit length and that many bytes: 'M' for a JSON message, 'D' for
// data, and an empty 'E' to end an upload. The host treats every frame as hostile.
package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Frame kinds.
const (
	Message = 'M'
	Data    = 'D'
	End     = 'E'
)

// MaxMessage bounds a JSON frame, and MaxData a data frame.
const (
	MaxMessage = 24 << 20
	MaxData    = 128 << 10
)

// ErrProtocol marks bytes that no well-behaved peer sends.
var ErrProtocol = errors.New("protocol violation")

// WriteFrame sends one frame in a single write.
func WriteFrame(w io.Writer, kind byte, payload []byte) error {
	frame := make([]byte, 5, 5+len(payload))
	frame[0] = kind
	binary.BigEndian.PutUint32(frame[1:], uint32(len(payload)))
	_, err := w.Write(append(frame, payload...))
	return err
}

// ReadFrame reads one frame, refusing a message longer than limit.
func ReadFrame(r io.Reader, limit int) (kind byte, payload []byte, err error) {
	var header [5]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, nil, err
	}
	kind, size := header[0], int64(binary.BigEndian.Uint32(header[1:]))
	switch {
	case kind == Message && size <= int64(limit), kind == Data && size <= MaxData, kind == End && size == 0:
	default:
		return 0, nil, fmt.Errorf("%w: a frame of kind %q and %d bytes", ErrProtocol, kind, size)
	}
	if size > MaxData {
		// Memory is taken only as bytes arrive, so a length alone costs nothing.
		var large bytes.Buffer
		_, err = io.CopyN(&large, r, size)
		return kind, large.Bytes(), err
	}
	payload = make([]byte, size)
	_, err = io.ReadFull(r, payload)
	return kind, payload, err
}

// Send writes v as a message.
func Send(w io.Writer, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return WriteFrame(w, Message, payload)
}

// Receive reads a message of at most limit bytes into v. Data frames ahead of it go to data, and are a
// violation if data is nil.
func Receive(r io.Reader, limit int, v any, data io.Writer) error {
	for {
		kind, payload, err := ReadFrame(r, limit)
		switch {
		case err != nil:
			return err
		case kind == Message:
			// A few bytes of JSON can stand for a much larger value.
			const mostValues = 400000
			if _, isReply := v.(*Reply); isReply && bytes.Count(payload, []byte(",")) > mostValues {
				return fmt.Errorf("%w: a message of too many values", ErrProtocol)
			}
			if err := json.Unmarshal(payload, v); err != nil {
				return fmt.Errorf("%w: a malformed message", ErrProtocol)
			}
			return nil
		case kind != Data || data == nil || len(payload) == 0:
			return fmt.Errorf("%w: an unexpected frame of kind %q", ErrProtocol, kind)
		}
		if _, err := data.Write(payload); err != nil {
			return err
		}
	}
}

// DataWriter sends what is written to it as data frames.
type DataWriter struct{ W io.Writer }

func (d DataWriter) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); sent += MaxData {
		if err := WriteFrame(d.W, Data, p[sent:min(sent+MaxData, len(p))]); err != nil {
			return sent, err
		}
	}
	return len(p), nil
}

// DataReader reads an upload. Only the End frame gives io.EOF, so a cut upload never looks whole.
type DataReader struct {
	R       io.Reader
	pending []byte
	ended   bool
}

func (d *DataReader) Read(p []byte) (int, error) {
	for len(d.pending) == 0 {
		if d.ended {
			return 0, io.EOF
		}
		kind, payload, err := ReadFrame(d.R, 0)
		if err != nil {
			return 0, errors.New("the upload was cut short")
		}
		d.pending, d.ended = payload, kind == End
	}
	n := copy(p, d.pending)
	d.pending = d.pending[n:]
	return n, nil
}
