package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"
)

// Mock is a mock on loopback, with and without TLS, that stands for several hosts.
type Mock struct {
	HTTP, HTTPS int // its ports
	CA          string
	// Connections counts those that it accepted.
	Connections atomic.Int64
	names       []string
}

// NewMock starts a mock with a certificate for these names, whose authority is in a file of the host's.
func (h *Host) NewMock(handler http.Handler, names ...string) *Mock {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(h.T, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "mock"},
		DNSNames:              names,
		IsCA:                  true,
		BasicConstraintsValid: true,
		NotBefore: time.Now().
			Add(-time.Hour),
		NotAfter: time.Now().Add(time.Hour),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	Check(h.T, err)
	w := &Mock{names: names, CA: h.Write("mock-ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))}
	start := func(port *int, how func(*httptest.Server)) {
		server := httptest.NewUnstartedServer(handler)
		server.TLS = &tls.Config{
			Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
			MinVersion:   tls.VersionTLS12,
		}
		server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
		server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				w.Connections.Add(1)
			}
		}
		how(server)
		*port = server.Listener.Addr().(*net.TCPAddr).Port
		h.T.Cleanup(func() {
			server.CloseClientConnections()
			server.Close()
		})
	}
	start(&w.HTTP, (*httptest.Server).Start)
	start(&w.HTTPS, (*httptest.Server).StartTLS)
	return w
}

// Fill replaces {http}, {https} and {ca} in a text.
func (w *Mock) Fill(text string) string {
	return strings.NewReplacer("{http}", fmt.Sprint(w.HTTP), "{https}", fmt.Sprint(w.HTTPS), "{ca}", w.CA).Replace(text)
}

// Network is a config's network section, which leads all names to the mock and allows those given.
// More of its keys can follow, indented by two.
func (w *Mock) Network(allowed ...string) string {
	var hosts []string
	for _, name := range allowed {
		hosts = append(hosts, w.Fill(name+":{http}, "+name+":{https}"))
	}
	return fmt.Sprintf("network:\n  addresses: {%s: [127.0.0.1]}\n  allow: [%s]\n  allow_private: [%[2]s]\n  extra_cas: [%s]\n",
		strings.Join(w.names, ": [127.0.0.1], "), strings.Join(hosts, ", "), w.CA)
}
