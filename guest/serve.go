//go:build linux

package guest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glovebox-mcp/glovebox/guest/files"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

type guest struct {
	setup      *wire.Setup
	facts      wire.Facts
	ready      atomic.Bool
	session    atomic.Pointer[yamux.Session]
	children   *reaper
	launcher   launcher
	procs      procTable
	observer   observer
	accounts   accounts
	changes    changes
	counters   limitCounters
	decoys     decoys
	lastThread int
	rest       *time.Timer
	wake       chan struct{} // tells the watchdog that a job began

	mu           sync.Mutex
	jobs         []*job
	started      uint64
	interpreters map[string]*interpreter
}

func newGuest() *guest {
	g := &guest{children: newReaper(), interpreters: map[string]*interpreter{}, wake: make(chan struct{}, 1)}
	g.procs.launcher = &g.launcher.pid
	return g
}

// serve answers the host until the stream ends.
func (g *guest) serve(conn io.ReadWriteCloser) error {
	session, err := wire.Session(conn, false)
	if err != nil {
		return err
	}
	if previous := g.session.Swap(session); previous != nil {
		previous.Close()
	}
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return nil
		}
		go g.serveStream(stream)
	}
}

func (g *guest) serveStream(stream net.Conn) {
	defer stream.Close()
	for {
		_, raw, err := wire.ReadFrame(stream, wire.MaxMessage)
		var request wire.Request
		if err != nil || json.Unmarshal(raw, &request) != nil {
			return
		}
		switch {
		case !g.ready.Load() && request.Op != wire.OpSetup:
			return
		case request.Op == wire.OpPipe:
			g.pipe(stream, request.Run)
			return
		case files.Serves(request.Op):
			err = g.relay(stream, raw, request.Upload)
		default:
			reply, failure := g.answer(stream, &request)
			if failure != nil {
				reply = wire.Reply{Error: failure.Error()}
			}
			err = wire.Send(stream, reply)
		}
		if err != nil {
			return
		}
	}
}

func (g *guest) answer(stream io.Reader, request *wire.Request) (wire.Reply, error) {
	switch request.Op {
	case wire.OpSetup:
		err := g.prepare(request.Setup)
		return wire.Reply{Facts: &g.facts}, err
	case wire.OpStart:
		j, err := g.start(request.Run)
		if err != nil {
			return wire.Reply{}, err
		}
		return wire.Reply{Job: g.await(j, request.Run)}, nil
	case wire.OpWait, wire.OpStop:
		j := g.find(request.Run.Job)
		if j == nil {
			return wire.Reply{}, errors.New("no such job in this sandbox; sandbox_info lists those that are running")
		}
		if request.Op == wire.OpStop {
			g.stop(j, request.Run.Reason, "")
		}
		return wire.Reply{Job: g.await(j, request.Run)}, nil
	case wire.OpFreeze:
		g.procs.resting.Store(false)
		g.freeze()
	case wire.OpThaw:
		g.procs.thaw()
	case wire.OpKill:
		if request.Run.Job != "" {
			g.killJob(request.Run.Job, request.Run.Reason)
		} else {
			g.killEverything(request.Run.Reason, request.Run.Detail)
		}
	case wire.OpFilled:
		g.observer.startAfresh()
	case wire.OpChanges:
		return wire.Reply{Paths: g.changedPaths()}, nil
	case wire.OpUnlinked:
		return g.unlinked(), nil
	case wire.OpUsage:
		return wire.Reply{Usage: g.usage()}, nil
	case wire.OpLoad:
		return wire.Reply{}, g.load(request.File, &wire.DataReader{R: stream})
	default:
		return wire.Reply{}, fmt.Errorf("unknown request %q", request.Op)
	}
	return wire.Reply{}, nil
}

// announce opens a stream to the host.
func (g *guest) announce(event wire.Event) (net.Conn, error) {
	stream, err := g.session.Load().OpenStream()
	if err != nil {
		return nil, err
	}
	if err := wire.Send(stream, event); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}
