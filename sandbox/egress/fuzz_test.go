package egress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/hostname"
)

// script is a client that sends fixed bytes and ignores the answers.
type script struct {
	net.Conn
	in io.Reader
}

func (s script) Read(p []byte) (int, error)     { return s.in.Read(p) }
func (script) Write(p []byte) (int, error)      { return len(p), nil }
func (script) Close() error                     { return nil }
func (script) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (script) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (script) SetDeadline(time.Time) error      { return nil }
func (script) SetReadDeadline(time.Time) error  { return nil }
func (script) SetWriteDeadline(time.Time) error { return nil }

// Whatever a sandbox sends, only admitted hosts are resolved, and nothing stays open.
func FuzzServe(f *testing.F) {
	for _, seed := range []string{
		"GET http://a.test/x HTTP/1.1\r\nHost: b.test\r\n\r\n",
		"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n" + string(clientHello("a.test")),
		"CONNECT api.test:80 HTTP/1.1\r\nHost: a.test\r\n\r\nPOST / HTTP/1.1\r\nHost: api.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n",
		"\x05\x01\x00\x05\x01\x00\x03\x06a.test\x00\x50GET / HTTP/1.0\r\n\r\n",
		"\x05\x01\x00\x05\x01\x00\x04" + strings.Repeat("\x00", 17) + "\x50",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := &rig{t: t, allow: []string{"a.test", "api.test"}, budget: 1 << 50}
		p := must(
			New(
				Options{
					Secrets: []Secret{token},
					Resolve: r.resolve,
					Dial: func(_ context.Context, to netip.AddrPort) (net.Conn, error) {
						if to.Addr() != outside {
							return nil, errors.New("not what was resolved")
						}
						return script{in: strings.NewReader("HTTP/1.1 204 No Content\r\n\r\n")}, nil
					},
				},
			),
		)
		_, ca := p.Environment([]string{"TOKEN"})
		s := p.Session(r, []string{"TOKEN"}, ca)
		s.Serve(script{in: bytes.NewReader(data)})
		r.settle()
		for host := range strings.FieldsSeq(r.log(&r.resolved)) {
			is(t, slices.Contains(r.allow, host), true)
		}
		is(t, s.Open(), 0)
	})
}

func FuzzHello(f *testing.F) {
	f.Add(clientHello("a.test"))
	f.Add(fragments(clientHello("a.test"))[:600])
	f.Fuzz(func(t *testing.T, data []byte) {
		in := &stream{Conn: script{in: bytes.NewReader(data)}}
		_, _ = startsTLS(in)
		_, _ = serverName(in)
		startsHTTP(in)
		is(t, bytes.Equal(must(io.ReadAll(in)), data), true) // looking consumed nothing
	})
}

func FuzzTarget(f *testing.F) {
	for _, seed := range []string{"https://A.test.:8443//a/%2e/b", "http://[::ffff:1.2.3.4]/", "http://bücher.test/a%2f..", "http:a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, link string) {
		u, err := url.Parse(link)
		if err != nil {
			return
		}
		target, err := targetOf(u)
		if err != nil {
			is(t, printable(target.Host, 255), target.Host)
			return
		}
		is(t, must(hostname.Parse(target.Host)), target.Host)
		is(t, must(parseAuthority(target.authority(), 0)), target)
		if target, err = target.withRequest("get", u); err == nil {
			is(t, strings.TrimSuffix(path.Clean(target.Path), "/"), strings.TrimSuffix(target.Path, "/"))
		}
	})
}

// However a response is split, exactly the bytes of each secret are masked.
func FuzzMask(f *testing.F) {
	f.Add("xababab\nabc", "abab", "bc", uint8(2))
	f.Fuzz(func(t *testing.T, text, first, second string, size uint8) {
		if first == "" || second == "" {
			return
		}
		want := []byte(text)
		for at := range len(text) {
			for _, form := range []string{first, second} {
				if strings.HasPrefix(text[at:], form) {
					copy(want[at:], strings.Repeat("*", len(form)))
				}
			}
		}
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(text), int(size)+1) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		var got strings.Builder
		must(0, (&masking{forms: []string{first, second}}).copy(&got, io.MultiReader(pieces...)))
		is(t, got.String(), string(want))
	})
}
