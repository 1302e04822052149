package egress

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"
)

// SOCKS5 as in RFC 1928: no authentication, and CONNECT only.
const (
	socksVersion  = 5
	socksNoAuth   = 0
	socksNoMethod = 0xff
	socksConnect  = 1

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksGranted     = 0
	socksNotAllowed  = 2
	socksUnreachable = 4
	socksBadCommand  = 7
)

var errSOCKS = errors.New("malformed SOCKS5 request")

func (v *connection) serveSOCKS(in *stream) {
	command, host, port, err := readSOCKS(in)
	if err != nil {
		v.judge.Refuse(Target{}, errSOCKS.Error())
		return
	}
	reply := func(code byte) { _, _ = in.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0}) }
	t, err := newTarget(host, port)
	if command != socksConnect {
		v.judge.Refuse(t, "only outgoing TCP is carried, not UDP or listening")
		reply(socksBadCommand)
		return
	}
	var opened *tunnel
	if err != nil {
		err = v.refuse(t, err)
	} else {
		opened, err = v.openTunnel(v.ctx, t)
	}
	switch {
	case errors.Is(err, ErrRefused):
		reply(socksNotAllowed)
	case err != nil:
		reply(socksUnreachable)
	default:
		reply(socksGranted)
		opened.serve(in)
	}
}

// readSOCKS answers the greeting and reads the request that follows it.
func readSOCKS(conn io.ReadWriter) (command byte, host string, port int, err error) {
	// After an error read returns zeros, and err keeps the first.
	read := func(n int) []byte {
		field := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(conn, field)
		}
		return field
	}
	methods := read(int(read(2)[1]))
	if err != nil || !slices.Contains(methods, socksNoAuth) {
		_, _ = conn.Write([]byte{socksVersion, socksNoMethod})
		return 0, "", 0, errSOCKS
	}
	_, err = conn.Write([]byte{socksVersion, socksNoAuth})
	head := read(4)
	switch head[3] {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	case socksName:
		host = string(read(int(read(1)[0])))
	default:
		return 0, "", 0, errSOCKS
	}
	port = int(binary.BigEndian.Uint16(read(2)))
	if err != nil || head[0] != socksVersion {
		return 0, "", 0, errSOCKS
	}
	return head[1], host, port, nil
}
