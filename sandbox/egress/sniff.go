package egress

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

const (
	handshakeRecord = 0x16
	maxHelloBytes   = 64 << 10
)

// unrecognizedName is a fatal TLS alert.
var unrecognizedName = []byte{0x15, 3, 3, 0, 2, 2, 112}

// startsTLS waits for the client's first bytes, and consumes none.
func startsTLS(in *stream) (bool, error) {
	head, err := in.peek(1)
	if err != nil || head[0] != handshakeRecord {
		return false, err
	}
	head, err = in.peek(2)
	return err == nil && head[1] == 3, nil
}

// startsHTTP reports whether a method and a space come next.
func startsHTTP(in *stream) bool {
	for n := 1; ; n++ {
		head, err := in.peek(n + 1)
		if err != nil || !isMethod(string(head[:n])) {
			return false
		}
		if head[n] == ' ' {
			return true
		}
	}
}

// checkHello refuses a TLS hello that doesn't name t. It consumes nothing.
func checkHello(in *stream, t Target) error {
	_ = in.SetReadDeadline(time.Now().Add(handshakeTimeout))
	name, err := serverName(in)
	if err == nil {
		err = t.checkServerName(name)
	}
	if err != nil {
		_, _ = in.Write(unrecognizedName)
		return err
	}
	return in.SetReadDeadline(time.Time{})
}

func (t Target) checkServerName(name string) error {
	if name == "" {
		if _, err := netip.ParseAddr(t.Host); err == nil {
			return nil // TLS has no server name for an address
		}
		return fmt.Errorf("the TLS hello has no server name: send %s", t.Host)
	}
	if host, err := hostname.Parse(name); err != nil || host != t.Host {
		return fmt.Errorf("the TLS server name is %s: connect to the host that is named", printable(name, 255))
	}
	return nil
}

// serverName lets crypto/tls parse the hello, over any number of records, and
// stops the handshake there.
func serverName(in *stream) (string, error) {
	var hello *tls.ClientHelloInfo
	_ = tls.Server(&preview{Conn: in, in: in}, &tls.Config{
		GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = h
			return nil, io.EOF
		},
	}).Handshake()
	if hello == nil {
		return "", errors.New("the TLS hello is malformed, slow or over 64 KiB")
	}
	return hello.ServerName, nil
}

// preview reads a stream without consuming it, and writes nothing to it.
type preview struct {
	net.Conn
	in     *stream
	offset int
}

func (v *preview) Read(p []byte) (int, error) {
	if v.offset >= maxHelloBytes {
		return 0, io.EOF
	}
	head, err := v.in.peek(v.offset + 1)
	n := copy(p, head[v.offset:])
	v.offset += n
	return n, err
}

func (v *preview) Write(p []byte) (int, error) { return len(p), nil }
