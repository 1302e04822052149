package egress

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"testing"
)

// paths runs a benchmark on each way through the proxy, and without it.
func paths(b *testing.B, size int) {
	block := make([]byte, min(size, 256<<10))
	must(rand.NewChaCha8([32]byte{}).Read(block))
	for _, c := range [][2]string{{"direct", "https://a.test"}, {"plain", "http://a.test"}, {"tunnel", "https://a.test"}, {"secret", "https://api.test"}} {
		b.Run(c[0], func(b *testing.B) {
			r := newRig(b, Options{Secrets: []Secret{token}, Mask: maskSecrets}, "*")
			r.web(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", strconv.Itoa(size))
				for range size / len(block) {
					w.Write(block)
				}
			})
			client := r.client("http")
			if transport := client.Transport.(*http.Transport); c[0] == "direct" {
				transport.Proxy = nil
				transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
					return r.dial(ctx, netip.AddrPortFrom(outside, 443))
				}
			}
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				response := must(client.Get(c[1]))
				must(0, pump(io.Discard, response.Body))
				response.Body.Close()
				is(b, response.StatusCode, http.StatusOK)
			}
		})
	}
}

func BenchmarkRequest(b *testing.B)  { paths(b, 100) }
func BenchmarkDownload(b *testing.B) { paths(b, 500<<20) }
