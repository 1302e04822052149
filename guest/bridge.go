//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glovebox-mcp/glovebox/sandbox/wire"
)

// listenForProxy carries connections from the sandbox's loopback up the stream, where the host judges them.
func (g *guest) listenForProxy() error {
	listener, err := net.Listen("tcp4", wire.ProxyAddress)
	if err != nil {
		return fmt.Errorf("listening on the sandbox's loopback: %w", err)
	}
	slots := make(chan struct{}, 256)
	go func() {
		for {
			slots <- struct{}{}
			conn, err := listener.Accept()
			go func() {
				defer func() { <-slots }()
				if err != nil {
					time.Sleep(time.Second)
					return
				}
				defer conn.Close()
				if stream, err := g.announce(g.proxyEvent(conn)); err == nil {
					splice(stream, conn)
				}
			}()
		}
	}()
	return nil
}

// splice copies both ways until the host's side ends. Closing a stream only ends its sending half.
func splice(stream net.Conn, local io.ReadWriter) {
	go func() {
		_, _ = io.CopyBuffer(stream, struct{ io.Reader }{local}, make([]byte, 32<<10))
		stream.Close()
	}()
	_, _ = io.CopyBuffer(struct{ io.Writer }{local}, stream, make([]byte, 128<<10))
}

// pipe runs a program whose stdin and stdout are the stream. Its stderr is kept as the job's output.
func (g *guest) pipe(stream net.Conn, run *wire.Run) {
	refuse := func(err error) { _ = wire.Send(stream, wire.Reply{Error: err.Error()}) }
	j, err := g.admit(run)
	if err != nil {
		refuse(err)
		return
	}
	end := ending{}
	defer func() { g.finish(j, end) }()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		refuse(err)
		return
	}
	local := pollable(pair[0])
	defer local.Close()
	theirs, dupErr := unix.FcntlInt(uintptr(pair[1]), unix.F_DUPFD_CLOEXEC, 3)
	out, writers, err := newOutlet(&j.output)
	if err = errors.Join(err, dupErr); err != nil {
		closeAll(append(writers, pair[1], theirs))
		refuse(err)
		return
	}
	unix.Close(writers[0])
	pid, exited, err := g.spawn(wire.Run{Argv: run.Argv, Dir: run.Dir, Tag: j.tag}, pair[1], theirs, writers[1])
	if err != nil {
		refuse(err)
		return
	}
	j.detached.Store(true)
	if wire.Send(stream, wire.Reply{}) == nil {
		splice(stream, local)
	}
	g.killTree(j, pid, 0)
	end.exitCode = exitCode(<-exited)
	out.drain()
}
