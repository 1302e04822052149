package network

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// lendGo puts the go command, which needs no more of its toolchain to download, in a folder to mount.
func lendGo(t *testing.T, h *testkit.Host) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	testkit.Check(t, err)
	program, err := os.ReadFile(strings.TrimSpace(string(root)) + "/bin/go")
	testkit.Check(t, err)
	testkit.Check(t, os.Chmod(h.Write("go/go", string(program)), 0o755))
}

func TestRealProgramsUseACredentialThatTheyCannotRead(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		for _, program := range []string{"curl", "git", "pip", "npm"} {
			testkit.Program(t, program)
		}
		h, m := newMock(t, on)
		lendGo(t, h)
		h.Write("repo/answer.txt", "44")
		if out := h.Exec(
			h.Program(
				"sh",
				"-c",
				"cd repo && git init -q && git add . && git -c user.name=a -c user.email=a@a.test commit -qm a && git update-server-info",
			),
		); out.Code != 0 {
			t.Fatal(out)
		}
		h.Write("seen/empty", "")
		h.Configure(
			m.Network("api.test", "open.test") + m.Fill(secret) + "mounts: {go: {path: ~/go}, seen: {path: ~/seen, mode: rw}}",
		)
		c := h.Serve()
		shell := func(command string) *testkit.Result {
			t.Helper()
			result := c.Shell(m.Fill(command))
			for result.Field("status") == "running" {
				result = c.Call("read_job", "job", result.Field("job"), "wait_seconds", 30)
			}
			return result.Lacks(credential)
		}
		shell("curl -s -w '%{http_code}' https://api.test:{https}/simple/demo/").Prints("401")
		shell(
			"curl -s http://open.test:{http} https://open.test:{https}; curl -s -x socks5h://127.0.0.1:17469 https://open.test:{https}",
		).Prints("hellohellohello")

		c.Python("import demo").Is("failed")
		shell("pip install -q -i https://me:$TOKEN@api.test:{https}/simple demo").Is("ok")
		c.Python("import demo\ndemo.answer").Prints("42")
		shell("npm install --no-audit --registry=https://api.test:{https} --//api.test:{https}/:_authToken=$TOKEN demo").Is("ok")
		c.Python("require('demo').answer", "language", "javascript").Prints("43")
		shell("git clone -q https://me:$TOKEN@api.test:{https}/repo && cat repo/answer.txt").Prints("44")
		shell(
			"GOROOT=$PWD/go GOPATH=/tmp/go GOSUMDB=off GOPROXY=https://me:$TOKEN@api.test:{https} go/go mod download mod.test/demo@v1.0.0 && cat /tmp/go/pkg/mod/mod.test/*/answer.txt",
		).Prints("45")
		c.Python(m.Fill(`Promise.all(['http://open.test:{http}', 'https://open.test:{https}', 'https://api.test:{https}'].map(url =>
			fetch(url, {headers: {authorization: 'Bearer ' + process.env.TOKEN}}).then(r => r.text()))).then(all => console.log(all.join()))`), "language", "javascript").
			Holds("hello,hello,hello")

		// What the sandbox saw goes to the host as it is, since a result is masked once more.
		shell(
			`{ curl -si -H "Authorization: Bearer $TOKEN" https://api.test:{https}/echo; curl -si -u me:$TOKEN https://api.test:{https}/echo; } >seen/echo
			{ env; cat /proc/[0-9]*/environ; find /tmp /workspace/repo /workspace/node_modules -type f -size -2048k -exec cat {} +; } >seen/all 2>/dev/null; true`,
		).Is("ok")
		c.Call("fetch_url", "url", m.Fill("https://api.test:{https}/echo"), "headers", map[string]string{"Authorization": "Bearer $TOKEN"}).
			Is("ok").
			Holds("seen: Bearer ****").
			Lacks(credential)
		if echo := h.Read(
			"seen/echo",
		); !strings.Contains(echo, "X-Seen: Bearer ****") || !strings.Contains(echo, "seen: Basic ****") ||
			!strings.Contains(h.Read("seen/all"), "placeholder") {
			t.Errorf("the probe saw:\n%s", echo)
		}
		h.Recorded("egress", "the secret's use", func(r *audit.Record) bool {
			e := r.Egress
			return r.Call != "" && e.Host == "api.test" && strings.HasPrefix(e.Address, "127.0.0.1") && e.Received > 0 &&
				slices.Contains(e.Secrets, "TOKEN")
		})
		c.Session.Close()
		for _, form := range []string{credential, base64.RawStdEncoding.EncodeToString([]byte(credential)), base64.RawStdEncoding.EncodeToString([]byte("me:" + credential))} {
			if strings.Contains(h.Read("seen/echo")+h.Read("seen/all")+c.Log.String(), form) || h.Holding(form) != nil {
				t.Errorf("%s got out; in the home: %v", form, h.Holding(form))
			}
		}
	})
}

func TestABlockedInstallWorksAfterOneApproval(t *testing.T) {
	testkit.Both(t, func(t *testing.T, on testkit.Target) {
		h, m := newMock(t, on)
		// By default only the usual ports can be asked for, so this index takes a loopback address of its own.
		address := fmt.Sprintf("127.77.%d.%d", rand.IntN(256), 1+rand.IntN(254))
		listener, err := net.Listen("tcp", address+":80")
		testkit.Need(t, err == nil, "port 80 of a loopback address")
		index := httptest.NewUnstartedServer(m)
		index.Listener.Close()
		index.Listener = listener
		index.Start()
		t.Cleanup(index.Close)
		h.Configure("network: {addresses: {index.test: [" + address + "]}, allow_private: [index.test]}")

		c := h.Serve()
		const install = "pip install -q -i http://index.test/simple --trusted-host index.test demo"
		c.Python("kept = 1").Is("ok")
		c.Shell(install).Is("failed").Holds("index.test:80 was refused", "request_access")
		h.Approved(c, "request_access", "hosts", []string{"index.test:80"}, "reason", "to install demo").Is("ok")
		c.Shell(install).Is("ok").Holds("hosts index.test:80")
		c.Python("import demo\ndemo.answer + kept").Prints("43")
	})
}
