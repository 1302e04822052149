// Package network tests egress with real programs, against mocks on loopback.
package network

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

const (
	credential  = "made-up-Zk83hq0vLw27"
	longestWait = time.Minute
	// secret gives api.test a credential.
	secret = "secrets: {TOKEN: {from_env: MOCK_TOKEN, hosts: ['api.test:{https}']}}\n"
)

func zipOf(pairs ...string) string {
	var out bytes.Buffer
	archive := zip.NewWriter(&out)
	for i := 0; i < len(pairs); i += 2 {
		file, _ := archive.Create(pairs[i])
		io.WriteString(file, pairs[i+1])
	}
	archive.Close()
	return out.String()
}

func tarballOf(pairs ...string) string {
	var out bytes.Buffer
	packed := gzip.NewWriter(&out)
	archive := tar.NewWriter(packed)
	for i := 0; i < len(pairs); i += 2 {
		_ = archive.WriteHeader(&tar.Header{Name: pairs[i], Mode: 0o644, Size: int64(len(pairs[i+1]))})
		io.WriteString(archive, pairs[i+1])
	}
	archive.Close()
	packed.Close()
	return out.String()
}

// packages are an index for pip, npm and Go, each with one package.
var packages = map[string]string{
	"/simple/demo/": `<!DOCTYPE html><a href="/demo-1.0-py3-none-any.whl">demo</a>`,
	"/demo-1.0-py3-none-any.whl": zipOf(
		"demo.py",
		"answer = 42\n",
		"demo-1.0.dist-info/METADATA",
		"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
		"demo-1.0.dist-info/WHEEL",
		"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"demo-1.0.dist-info/RECORD",
		"",
	),
	"/demo-1.0.0.tgz": tarballOf(
		"package/package.json",
		`{"name":"demo","version":"1.0.0"}`,
		"package/index.js",
		"exports.answer = 43",
	),
	"/mod.test/demo/@v/v1.0.0.info": `{"Version":"v1.0.0"}`,
	"/mod.test/demo/@v/v1.0.0.mod":  "module mod.test/demo\n",
	"/mod.test/demo/@v/v1.0.0.zip":  zipOf("mod.test/demo@v1.0.0/answer.txt", "45"),
}

// mock serves every host. Only api.test demands the credential.
type mock struct {
	*testkit.Mock
	h      *testkit.Host
	open   atomic.Int64 // endless responses under way
	leaked atomic.Bool  // the credential reached another host
}

func newMock(t *testing.T, on testkit.Target) (*testkit.Host, *mock) {
	h := testkit.NewHost(t, on)
	h.Env = append(h.Env, "MOCK_TOKEN="+credential)
	m := &mock{h: h}
	m.Mock = h.NewMock(m, "api.test", "open.test", "unlisted.test", "badopen.test", "open.test.unlisted.test", "inner.test")
	t.Cleanup(func() {
		if m.leaked.Load() {
			t.Error("the credential reached a host that is not its own")
		}
	})
	return h, m
}

func (m *mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, password, _ := r.BasicAuth()
	authorization := r.Header.Get("Authorization")
	authorized, guarded := password == credential ||
		authorization == "Bearer "+credential, strings.HasPrefix(r.Host, "api.test:") &&
		r.TLS != nil
	if authorized && !guarded {
		m.leaked.Store(true)
	}
	switch path := r.URL.Path; {
	case guarded && !authorized:
		w.Header().Set("WWW-Authenticate", `Basic realm="mock"`)
		w.WriteHeader(http.StatusUnauthorized)
	case packages[path] != "":
		io.WriteString(w, packages[path])
	case path == "/demo":
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(
			w,
			`{"name":"demo","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"demo","version":"1.0.0","dist":{"tarball":"https://%s/demo-1.0.0.tgz"}}}}`,
			r.Host,
		)
	case strings.HasPrefix(path, "/repo/"):
		http.StripPrefix("/repo", http.FileServer(http.Dir(m.h.Path("repo/.git")))).ServeHTTP(w, r)
	case path == "/echo":
		w.Header().Set("X-Seen", authorization)
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprintln(packed, "seen:", authorization, password, base64.StdEncoding.EncodeToString([]byte(credential)))
		packed.Close()
	case path == "/redirect":
		http.Redirect(w, r, r.FormValue("to"), http.StatusFound)
	case path == "/endless":
		m.open.Add(1)
		defer m.open.Add(-1)
		for deadline := time.Now().Add(2 * longestWait); r.Context().Err() == nil && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			w.Write(bytes.Repeat([]byte("filler\n"), 8<<10))
		}
	default:
		io.WriteString(w, "hello")
	}
}

func (m *mock) awaitOpen(count int64) {
	m.h.T.Helper()
	testkit.Eventually(m.h.T, longestWait, fmt.Sprint(count, " open downloads"), func() bool { return m.open.Load() == count })
}
