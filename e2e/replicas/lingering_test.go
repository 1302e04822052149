package replicas

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/yamux"

	"github.com/glovebox-mcp/glovebox/sandbox"
	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// lingering is the native back end with the habits of pods: a guest outlives its stream, frozen, until another
// server attaches, and it has none of the host's folders. A native guest serves one stream only, so lingering keeps
// that one, and relays each server's to it.
type lingering struct {
	sandbox.Backend
	dir string // for the empty folders that stand in for volumes

	mu     sync.Mutex
	guests map[string]*guest
}

type guest struct {
	instance *sandbox.Instance
	session  *yamux.Session
	destroy  func()

	mu      sync.Mutex
	current *attachment
}

// attachment is one server's stream.
type attachment struct {
	session  *yamux.Session
	replaced atomic.Bool
}

func (l *lingering) Describe() sandbox.Description {
	description := l.Backend.Describe()
	description.CopiesMounts = true
	return description
}

func (l *lingering) Start(ctx context.Context, id string, spec sandbox.Spec) (*sandbox.Instance, error) {
	mounts := spec.Mounts
	spec.OnDisk, spec.Folder, spec.Mounts = false, "", nil
	for _, mount := range mounts {
		volume, err := os.MkdirTemp(l.dir, "")
		if err != nil {
			return nil, err
		}
		spec.Mounts = append(spec.Mounts,
			sandbox.Mount{Source: volume, Target: path.Join(wire.Inbox, path.Base(mount.Target)), Writable: true},
			sandbox.Mount{Source: volume, Target: mount.Target, Writable: mount.Writable})
	}
	instance, err := l.Backend.Start(ctx, id, spec)
	if err != nil {
		return nil, err
	}
	session, err := wire.Session(instance.Stream, true)
	if err != nil {
		instance.Destroy()
		return nil, err
	}
	g := &guest{instance: instance, session: session, destroy: sync.OnceFunc(func() {
		session.Close()
		instance.Destroy()
	})}
	go relay(session, func() *yamux.Session { return g.visitor().session })
	l.mu.Lock()
	l.guests[id] = g
	l.mu.Unlock()
	return l.Attach(ctx, id)
}

func (l *lingering) Attach(_ context.Context, handle string) (*sandbox.Instance, error) {
	l.mu.Lock()
	g := l.guests[handle]
	l.mu.Unlock()
	if g == nil || g.session.IsClosed() {
		return nil, errors.New("the guest is gone")
	}
	ours, theirs := net.Pipe()
	session, err := wire.Session(ours, false)
	if err != nil {
		return nil, err
	}
	v := &attachment{session: session}
	g.mu.Lock()
	if last := g.current; last != nil {
		last.replaced.Store(true)
		last.session.Close()
	}
	g.current = v
	g.mu.Unlock()
	go func() {
		relay(session, func() *yamux.Session { return g.session })
		g.freezeIfLeftBy(v)
	}()
	return &sandbox.Instance{
		Stream: theirs, Handle: handle, Env: g.instance.Env, Runtime: g.instance.Runtime,
		Cause: func() (string, string) { return "another replica took it over", "" },
		Remove: func() {
			if v.replaced.Load() {
				g.destroy()
			}
		},
		Destroy: func() {
			if !v.replaced.Load() {
				g.destroy()
			}
		},
	}, nil
}

func (g *guest) visitor() *attachment {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.current
}

func (g *guest) freezeIfLeftBy(v *attachment) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.current != v {
		return
	}
	if stream, err := g.session.Open(); err == nil {
		defer stream.Close()
		if wire.Send(stream, wire.Request{Op: wire.OpFreeze}) == nil {
			_, _, _ = wire.ReadFrame(stream, wire.MaxMessage)
		}
	}
}

// relay joins each stream that is opened on one session to a new one on another.
func relay(from *yamux.Session, to func() *yamux.Session) {
	pass := func(into, from net.Conn) {
		_, _ = io.Copy(into, from)
		into.Close()
	}
	for {
		near, err := from.Accept()
		if err != nil {
			return
		}
		far, err := to().Open()
		if err != nil {
			near.Close()
			continue
		}
		go pass(near, far)
		go pass(far, near)
	}
}

func (l *lingering) destroyAll() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.guests {
		g.destroy()
	}
}
