package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync/atomic"
	"time"
)

const maxQueuedRefusals = 1024

var errNotReading = errors.New("the client has stopped reading")

// output writes messages to a stdio client. A write to stdout can't be interrupted, so one goroutine makes them
// all, and senders wait on a pipe that can be closed.
type output struct {
	turn    chan struct{} // held while one message is encoded and sent
	encoder *json.Encoder
	reader  *io.PipeReader
	writer  *io.PipeWriter

	refusals chan any
	steps    atomic.Uint64   // odd while a write to the client is under way
	ended    context.Context // once nothing more will be written
	end      context.CancelFunc
}

// newOutput calls stop when the output has ended. Once ctx is cancelled, it gives up on a write that blocks.
func newOutput(ctx context.Context, out io.Writer, stop func()) *output {
	o := &output{turn: make(chan struct{}, 1), refusals: make(chan any, maxQueuedRefusals)}
	o.reader, o.writer = io.Pipe()
	o.encoder = json.NewEncoder(o.writer)
	o.encoder.SetEscapeHTML(false)
	o.ended, o.end = context.WithCancel(context.Background())
	context.AfterFunc(o.ended, func() {
		stop()
		o.reader.Close()
	})
	context.AfterFunc(ctx, o.endWhenBlocked)
	go o.copyTo(out)
	go o.sendRefusals()
	return o
}

func (o *output) send(message any) error {
	o.turn <- struct{}{}
	defer func() { <-o.turn }()
	return o.encoder.Encode(message)
}

// queue sends a refusal in the background. It fails only if the queue stays full.
func (o *output) queue(refusal any) error {
	select {
	case o.refusals <- refusal:
	case <-o.ended.Done():
	case <-time.After(stdioStall):
		return errNotReading
	}
	return nil
}

// close returns when all that was sent or queued is written, or given up on.
func (o *output) close() {
	select {
	case o.refusals <- nil:
	case <-o.ended.Done():
	}
	<-o.ended.Done()
}

func (o *output) sendRefusals() {
	defer o.writer.Close()
	for {
		select {
		case refusal := <-o.refusals:
			if refusal == nil {
				return
			}
			_ = o.send(refusal)
		case <-o.ended.Done():
			return
		}
	}
}

func (o *output) copyTo(out io.Writer) {
	defer o.end()
	buffer := make([]byte, 64<<10)
	for {
		n, err := o.reader.Read(buffer)
		if err != nil {
			return
		}
		o.steps.Add(1)
		_, err = out.Write(buffer[:n])
		o.steps.Add(1)
		if err != nil {
			return
		}
	}
}

func (o *output) endWhenBlocked() {
	for {
		before := o.steps.Load()
		select {
		case <-time.After(exitGrace):
		case <-o.ended.Done():
			return
		}
		if before%2 == 1 && o.steps.Load() == before {
			o.end()
		}
	}
}
