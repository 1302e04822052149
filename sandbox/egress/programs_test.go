package egress

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// run starts a real program with only the sandbox's variables, which lead to the rig.
func (r *rig) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil || runtime.GOOS != "linux" {
		t.Skipf("needs %s on Linux", program)
	}
	dir := t.TempDir()
	bundle, preload := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "proxy.js")
	must(0, os.WriteFile(bundle, r.bundle, 0o600))
	must(0, os.WriteFile(preload, []byte(NodePreload), 0o600))
	moved := strings.NewReplacer(proxyURL, "http://"+r.address, bundlePath, bundle, preloadPath, preload)
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Dir, cmd.Env = dir, []string{
		"HOME=" + dir,
		"PATH=" + os.Getenv("PATH"),
		"GIT_CONFIG_NOSYSTEM=1",
		"PIP_CONFIG_FILE=" + os.DevNull,
	}
	for _, variable := range r.env {
		cmd.Env = append(cmd.Env, moved.Replace(variable))
	}
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func TestRealPrograms(t *testing.T) {
	if testing.Short() {
		t.Skip("-short leaves out other programs")
	}
	r := newRig(t, Options{Secrets: []Secret{token}}, "a.test", "api.test")
	r.web(func(w http.ResponseWriter, q *http.Request) {
		_, password, _ := q.BasicAuth()
		switch {
		case q.URL.Path == "/":
			io.WriteString(w, "["+q.Host+q.Header.Get("X-Key")+"]")
		case password != secretValue && q.Header.Get("Authorization") != "Bearer "+secretValue:
			w.Header().Set("WWW-Authenticate", `Basic realm="x"`)
			w.WriteHeader(http.StatusUnauthorized)
		case q.URL.Path == "/repo/info/refs":
			io.WriteString(w, strings.Repeat("a", 40)+"\trefs/heads/private\n")
		case q.URL.Path == "/simple/demo/":
			w.Header().Set("Content-Type", "text/html")
			io.WriteString(w, `<!DOCTYPE html><a href="/demo-4.7-py3-none-any.whl">demo</a>`)
		case q.URL.Path == "/-/whoami":
			io.WriteString(w, `{"username": "private"}`)
		}
	})
	local := httptest.NewServer(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "[own loopback]") }),
	)
	defer local.Close()
	links := []string{"http://a.test", "https://a.test", "https://api.test", local.URL, "https://b.test"}
	want := "[a.test" + placeholder + "][a.test" + placeholder + "][api.test" + stars + "][own loopback]"
	refusal := "Glovebox refused b.test:443: " + errUnlisted.Error()

	t.Run("curl", func(t *testing.T) {
		has(t, r.run(t, "curl", append([]string{"-qs", "-H", "X-Key: " + placeholder}, links...)...), want)
		is(t, r.run(t, "curl", "-qs", "-x", "socks5h://"+r.address, "https://api.test"), "[api.test]")
	})
	t.Run("node", func(t *testing.T) {
		has(t, r.run(t, "node", append([]string{"-e", `(async () => {
			let out = '';
			for (const link of process.argv.slice(1))
				out += await fetch(link, {headers: {'x-key': process.env.TOKEN}}).then(r => r.text(), e => e.cause.message);
			console.log(out);
		})()`}, links...)...), want)
	})
	t.Run("node shows a refusal and starts lazily", func(t *testing.T) {
		if r.run(t, "node", "-p", "process.allowedNodeEnvironmentFlags.has('--use-env-proxy')") != "false\n" {
			t.Skip("this Node reads the proxy variables itself")
		}
		has(t, r.run(t, "node", "-e", "fetch('https://b.test').catch(e => console.log(e.cause.message))"), refusal)
		is(
			t,
			r.run(t, "node", "-p", "process.moduleLoadList.filter(m => /undici|NativeModule (tls|http)$/.test(m)).join()"),
			"\n",
		)
	})
	t.Run("pip", func(t *testing.T) {
		has(
			t,
			r.run(
				t,
				"pip",
				"--disable-pip-version-check",
				"index",
				"versions",
				"demo",
				"-i",
				"https://me:"+placeholder+"@api.test/simple",
			),
			"demo (4.7)",
		)
	})
	t.Run("npm", func(t *testing.T) {
		has(
			t,
			r.run(
				t,
				"npm",
				"whoami",
				"--no-update-notifier",
				"--registry=https://api.test",
				"--//api.test/:_authToken="+placeholder,
			),
			"private",
		)
	})
	t.Run("git", func(t *testing.T) {
		has(t, r.run(t, "git", "ls-remote", "https://me:"+placeholder+"@api.test/repo"), "refs/heads/private")
	})
}
