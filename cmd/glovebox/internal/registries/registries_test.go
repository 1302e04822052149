package registries

import (
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

// hosts runs Hosts in a new home. Files under bin/ are the only tools. In the
// result, a path beneath the home is relative.
func hosts(t *testing.T, files, env map[string]string) ([]Found, error) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("uses Linux's paths and shell scripts")
	}
	home := t.TempDir()
	for name, text := range files {
		path := filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	found, err := Hosts(home, func(name string) string {
		if name == "PATH" {
			return filepath.Join(home, "bin")
		}
		return strings.ReplaceAll(env[name], "~", home)
	})
	for i := range found {
		found[i].Source = strings.TrimPrefix(found[i].Source, home+"/")
	}
	return found, err
}

func TestHosts(t *testing.T) {
	const pip = ".config/pip/pip.conf"
	files := map[string]string{
		".pip/pip.conf": "[global]\nindex-url = https://old.test/simple\n",
		pip: "\ufeff[global]\r\nindex_url: https://me:hunter2@Pip.Test:443/simple\r\n# index-url = https://comment.test\r\n" +
			"extra-index-url =\r\n  http://a.test:8080/\r\n  https://b.test\r\n[install]\r\nfind-links = /wheels\r\n[search]\r\nindex-url = https://unused.test\r\n",
		".npmrc": "; registry=https://comment.test\nregistry = \"https://${NPM_HOST}/\" ; why\n@co:registry=https://scope.test/feed@Local/\n" +
			"//npm.test/:_authToken=hunter2\n",
		".config/go/env": "GOPROXY=https://me:p@ss@go.test|bare.test,direct,https://unused.test\nGOSUMDB=sum.test+abc+key\n",
	}
	tools := map[string]string{
		"bin/python3": "#!/bin/sh\nif [ $1 = -c ]; then echo https://index.test/simple https://files.test; else printf '%s\\n' \"global.extra-index-url='\\\\nhttps://machine.test'\"; fi\n",
		"bin/npm":     "#!/bin/sh\n[ $npm_config_update_notifier = false ] && echo https://me:hunter2@npm.test/\n",
		"bin/go":      "#!/bin/sh\nif [ $2 = GOPROXY ]; then echo https://go.test,direct; else echo sum.test+key https://sums.test; fi\n",
	}
	for name, c := range map[string]struct {
		files, env map[string]string
		want       []Found
	}{
		"nothing":       {},
		"failing tools": {files: map[string]string{"bin/npm": "#!/bin/sh\necho https://npm.test; exit 1\n"}},
		"files": {files, map[string]string{"NPM_HOST": "npm.test"}, []Found{
			{"pip.test", pip}, {"a.test:8080", pip}, {"b.test", pip}, {"npm.test", ".npmrc"}, {"scope.test", ".npmrc"},
			{"go.test", ".config/go/env"}, {"bare.test", ".config/go/env"}, {"sum.test", ".config/go/env"},
		}},
		"the environment wins": {files, map[string]string{
			"PIP_CONFIG_FILE": "~/.pip/pip.conf", "PIP_EXTRA_INDEX_URL": "https://[::1]:8443 https://one.test",
			"NPM_CONFIG_REGISTRY": "https://one.test", "NPM_CONFIG_USERCONFIG": "~/none", "GOPROXY": "off", "GOSUMDB": "off",
		}, []Found{{"old.test", ".pip/pip.conf"}, {"[::1]:8443", "$PIP_EXTRA_INDEX_URL"}, {"one.test", "$PIP_EXTRA_INDEX_URL"}}},
		"tools": {tools, nil, []Found{
			{"index.test", "pip's default index"}, {"machine.test", "pip config list"}, {"files.test", "the files of pip's default index"},
			{"npm.test", "npm config get registry"}, {"go.test", "go env GOPROXY"}, {"sums.test", "go env GOSUMDB"},
		}},
		"settings win over tools": {tools, map[string]string{
			"PIP_INDEX_URL": "https://one.test", "npm_config_registry": "https://one.test", "GOPROXY": "one.test", "GOSUMDB": "off",
		}, []Found{{"one.test", "$PIP_INDEX_URL"}}},
	} {
		if got, err := hosts(t, c.files, c.env); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: %v, %v\nwant %v", name, got, err, c.want)
		}
	}
}

func TestAMalformedURLIsNotEchoed(t *testing.T) {
	for _, link := range []string{"https://me:hunter2/x@a.test", "https://hunter2/x@a.test", "https://hunter2:12/x@a.test", "https://me:hunter2@*.test", "https://hunter2@"} {
		got, err := hosts(t, nil, map[string]string{"PIP_INDEX_URL": link})
		if got != nil || err == nil || strings.Contains(err.Error(), "hunter2") ||
			!strings.Contains(err.Error(), "$PIP_INDEX_URL") {
			t.Errorf("%s: %v, %v", link, got, err)
		}
	}
}
