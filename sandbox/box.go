package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// Box is a live sandbox.
type Box struct {
	ID, Backend, Image, Handle string
	Languages                  []string
	CopiesMounts               bool
	// Folder is the spec's, and goes with the sandbox unless it was moved.
	Folder      string
	Files       Place
	Kernel      string
	Protections []Protection

	instance *Instance
	session  *yamux.Session
	idle     chan net.Conn
	listener atomic.Pointer[Listener]
	hearing  atomic.Int32
	tripping sync.Mutex
	ending   sync.Once
	gone     *Gone
	ended    chan struct{}
}

// Listener hears what a guest starts by itself. Until a box has one, such streams are closed.
type Listener struct {
	Proxy    func(wire.Event, net.Conn)
	Tripwire func(wire.Event)
	Changed  func()
}

// Gone is the error of every request to a sandbox that has ended.
type Gone struct{ Reason, Limit string }

func (g *Gone) Error() string { return g.Reason }

// Failure is an operation that the guest could not do, in its own words.
type Failure struct{ Message, Limit string }

func (f *Failure) Error() string { return f.Message }

// mostGuestStreams bounds the streams that a guest may hold open toward the host.
const mostGuestStreams = 400

// Start makes a sandbox that has the required protections.
func Start(ctx context.Context, backend Backend, spec Spec, required []string) (*Box, error) {
	id := strings.ToLower(rand.Text()[:12])
	instance, err := backend.Start(ctx, id, spec)
	if err != nil {
		spec.removeFolder()
		return nil, err
	}
	destroy := instance.Destroy
	instance.Destroy = func() {
		destroy()
		spec.removeFolder()
	}
	return Connect(ctx, backend.Describe(), id, instance, spec, required)
}

// Connect sets up the guest of a started instance, which it destroys on failure.
func Connect(
	ctx context.Context,
	description Description,
	id string,
	instance *Instance,
	spec Spec,
	required []string,
) (*Box, error) {
	session, err := wire.Session(instance.Stream, true)
	if err != nil {
		instance.Destroy()
		return nil, err
	}
	b := &Box{
		ID:           id,
		Backend:      description.Name,
		CopiesMounts: description.CopiesMounts,
		Folder:       spec.Folder,
		Image:        instance.Image,
		Handle:       instance.Handle,
		instance:     instance,
		session:      session,
		idle:         make(chan net.Conn, 4),
		ended:        make(chan struct{}),
	}
	if spec.OnDisk {
		b.Files = instance.Files
	}
	go b.accept()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	reply, err := b.Do(ctx, wire.Request{Op: wire.OpSetup, Setup: setupFor(spec, instance)}, nil, nil)
	if err == nil && reply.Facts == nil {
		err = wire.ErrProtocol
	}
	if err != nil {
		b.Close("it failed to start")
		return nil, &Unavailable{
			fmt.Sprintf("the %s sandbox failed to start: %v; `glovebox doctor` may name a fix", description.Name, err),
		}
	}
	b.Languages, b.Kernel = reply.Facts.Languages, reply.Facts.Kernel
	b.Protections = protections(description, *reply.Facts, spec.Guardian, b.Files)
	if err := require(required, description.Name, b.Protections); err != nil {
		b.Close("it lacks a required protection")
		return nil, err
	}
	return b, nil
}

// Listen sets who hears the guest.
func (b *Box) Listen(listener Listener) { b.listener.Store(&listener) }

func (b *Box) accept() {
	for {
		stream, err := b.session.AcceptStream()
		if err != nil {
			b.end(func() *Gone {
				reason, limit := b.instance.Cause()
				return &Gone{reason, limit}
			})
			return
		}
		if b.hearing.Add(1) > mostGuestStreams || b.session.NumStreams() > 2*mostGuestStreams {
			b.Close("its guest opened too many streams")
			return
		}
		go b.hear(stream)
	}
}

func (b *Box) hear(stream net.Conn) {
	defer b.hearing.Add(-1)
	defer stream.Close()
	var event wire.Event
	_ = stream.SetReadDeadline(time.Now().Add(10 * time.Second))
	listener := b.listener.Load()
	if wire.Receive(stream, 4<<10, &event, nil) != nil || listener == nil {
		return
	}
	_ = stream.SetReadDeadline(time.Time{})
	switch {
	case event.Proxy:
		listener.Proxy(event, stream)
	case event.Changed:
		listener.Changed()
	default:
		b.tripping.Lock()
		defer b.tripping.Unlock()
		listener.Tripwire(event)
	}
}

// Close destroys the sandbox. Requests under way fail with this reason.
func (b *Box) Close(reason string) { b.end(func() *Gone { return &Gone{Reason: reason} }) }

// Abandon drops the stream but leaves the guest, for another server to take over.
func (b *Box) Abandon() {
	b.ending.Do(func() {
		b.gone = &Gone{Reason: "another replica took it over"}
		close(b.ended)
		b.session.Close()
	})
}

func (b *Box) end(why func() *Gone) {
	b.ending.Do(func() {
		b.gone = why()
		close(b.ended)
		b.session.Close()
		b.instance.Destroy()
	})
}

// Remove ends for good a sandbox that Close may have left to another server.
func (b *Box) Remove() {
	if b.instance.Remove != nil {
		b.instance.Remove()
	}
}

// Ended is closed once the sandbox is gone.
func (b *Box) Ended() <-chan struct{} { return b.ended }

// Gone says why the sandbox ended, and is nil while it lives.
func (b *Box) Gone() *Gone {
	if !b.session.IsClosed() {
		select {
		case <-b.ended:
		default:
			return nil
		}
	}
	<-b.ended
	return b.gone
}

// Do sends one request. It fails with *Failure, *Gone, the context's error or that of upload or download.
func (b *Box) Do(ctx context.Context, request wire.Request, upload io.Reader, download io.Writer) (wire.Reply, error) {
	stream, reply, err := b.request(ctx, request, upload, download)
	if stream != nil {
		select {
		case b.idle <- stream:
		default:
			stream.Close()
		}
	}
	return reply, err
}

// Pipe starts a program and returns its stdin and stdout.
func (b *Box) Pipe(ctx context.Context, run wire.Run) (net.Conn, error) {
	stream, _, err := b.request(ctx, wire.Request{Op: wire.OpPipe, Run: &run}, nil, nil)
	if err != nil && stream != nil {
		stream.Close()
		return nil, err
	}
	return stream, err
}

// request returns the stream if it is fit for more.
func (b *Box) request(
	ctx context.Context,
	request wire.Request,
	upload io.Reader,
	download io.Writer,
) (net.Conn, wire.Reply, error) {
	var reply wire.Reply
	var stream net.Conn
	var err error
	select {
	case stream = <-b.idle:
	default:
		if stream, err = b.session.Open(); err != nil {
			return nil, reply, b.broken(err)
		}
	}
	release := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Unix(1, 0)) })
	request.Upload = upload != nil
	if err = wire.Send(stream, request); err == nil && upload != nil {
		if _, err = io.CopyBuffer(
			wire.DataWriter{W: stream},
			struct{ io.Reader }{upload},
			make([]byte, wire.MaxData),
		); err == nil {
			err = wire.WriteFrame(stream, wire.End, nil)
		}
	}
	if err == nil {
		err = wire.Receive(stream, wire.MaxMessage, &reply, download)
	}
	if err == nil {
		err = reply.Check()
	}
	if !release() || err != nil {
		// The guest may still be sending, and would otherwise stall with its buffers full.
		stream.Close()
		_ = stream.SetDeadline(time.Now().Add(time.Minute))
		go func() { _, _ = io.CopyN(io.Discard, stream, 1<<30) }()
		if ctx.Err() != nil {
			return nil, wire.Reply{}, context.Cause(ctx)
		}
		return nil, wire.Reply{}, b.broken(err)
	}
	if reply.Error != "" {
		return stream, reply, &Failure{reply.Error, reply.Limit}
	}
	return stream, reply, nil
}

func (b *Box) broken(err error) error {
	if errors.Is(err, wire.ErrProtocol) {
		b.Close("its guest broke the protocol (" + err.Error() + ")")
	}
	if gone := b.Gone(); gone != nil {
		return gone
	}
	return err
}
