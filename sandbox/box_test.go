package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// hostileBox sets up honestly, and answers the next request as misbehave does.
func hostileBox(t *testing.T, misbehave func(raw net.Conn, session *yamux.Session, stream net.Conn)) (*Box, <-chan struct{}) {
	ours, theirs := net.Pipe()
	go func() {
		session, _ := wire.Session(theirs, false)
		stream, err := session.Accept()
		var request wire.Request
		if err == nil && wire.Receive(stream, wire.MaxMessage, &request, nil) == nil &&
			wire.Send(
				stream,
				wire.Reply{Facts: &wire.Facts{}},
			) == nil && wire.Receive(stream, wire.MaxMessage, &request, nil) == nil {
			misbehave(theirs, session, stream)
		}
	}()
	destroyed := make(chan struct{})
	instance := &Instance{
		Stream:  ours,
		Destroy: func() { close(destroyed) },
		Cause:   func() (string, string) { return "its stream broke", "" },
	}
	box, err := Connect(t.Context(), Description{Name: "test"}, "id", instance, Spec{}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return box, destroyed
}

func TestAHostileGuestIsDestroyed(t *testing.T) {
	sends := func(frame string) func(net.Conn, *yamux.Session, net.Conn) {
		return func(_ net.Conn, _ *yamux.Session, stream net.Conn) { _, _ = io.WriteString(stream, frame) }
	}
	replies := func(reply wire.Reply) func(net.Conn, *yamux.Session, net.Conn) {
		return func(_ net.Conn, _ *yamux.Session, stream net.Conn) { _ = wire.Send(stream, reply) }
	}
	for name, misbehave := range map[string]func(net.Conn, *yamux.Session, net.Conn){
		"garbage beneath the streams": func(raw net.Conn, _ *yamux.Session, _ net.Conn) {
			_, _ = io.WriteString(raw, strings.Repeat("garbage", 9))
		},
		"a frame beyond the window": func(raw net.Conn, _ *yamux.Session, _ net.Conn) {
			_, _ = io.WriteString(raw, "\x00\x00\x00\x00\x00\x00\x00\x01\x7f\xff\xff\xffxx")
		},
		"a ping": func(raw net.Conn, _ *yamux.Session, _ net.Conn) {
			_, _ = io.WriteString(raw, "\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x07")
		},
		"a million empty entries": func(_ net.Conn, _ *yamux.Session, stream net.Conn) {
			_ = wire.WriteFrame(stream, wire.Message, []byte(`{"Listing":{"Entries":[`+strings.Repeat("{},", 1e6)+`{}]}}`))
		},
		"a message of 4 GiB":      sends("M\xff\xff\xff\xff"),
		"an unknown frame":        sends("?\x00\x00\x00\x00"),
		"data nobody asked for":   sends("D\x00\x00\x00\x01x"),
		"broken JSON":             sends("M\x00\x00\x00\x01{"),
		"an excerpt past its end": replies(wire.Reply{Job: &wire.Job{Stdout: wire.Output{Head: wire.Excerpt{To: 9}}}}),
		"endless effects":         replies(wire.Reply{Job: &wire.Job{Effects: wire.Effects{Created: make([]string, 5000)}}}),
		"negative CPU time":       replies(wire.Reply{Usage: &wire.Usage{CPU: -1}}),
		"a flood of streams": func(_ net.Conn, session *yamux.Session, _ net.Conn) {
			// Those that overflow the backlog are reset, and don't count.
			for opened := 0; opened < 100*mostGuestStreams && !session.IsClosed(); opened++ {
				_, _ = session.Open()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			box, destroyed := hostileBox(t, misbehave)
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err := box.Do(ctx, wire.Request{Op: wire.OpUsage}, nil, nil)
			if _, gone := errors.AsType[*Gone](err); !gone {
				t.Fatalf("the request gave %v", err)
			}
			<-destroyed
		})
	}
}

func TestAnHonestReplyPassesTheSameChecks(t *testing.T) {
	box, _ := hostileBox(t, func(_ net.Conn, _ *yamux.Session, stream net.Conn) {
		_ = wire.Send(stream, wire.Reply{Usage: &wire.Usage{CPU: 7}})
	})
	defer box.Close("")
	if reply, err := box.Do(t.Context(), wire.Request{Op: wire.OpUsage}, nil, nil); err != nil || reply.Usage.CPU != 7 {
		t.Fatalf("%+v, %v", reply, err)
	}
}
