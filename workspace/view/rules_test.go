package view

import (
	"strings"
	"testing"
)

func TestProtected(t *testing.T) {
	for _, rel := range strings.Fields(`.git .git/hooks .git/hooks/pre-commit .git/config .git/config.worktree .git/commondir
		a/b/.GIT/Hooks/x sub/.git .git/modules/a/b/config .git/modules/a/hooks/x .git/worktrees/w/commondir GIT~1/config .git./config
		.git::$INDEX_ALLOCATION/config .vscode/tasks.json web/.Idea/a/b.xml .mcp.json .cursor/mcp.json x.code-workspace
		.envrc home/.bashrc .config/fish/config.fish .husky/pre-push a/../.envrc .git\hooks\x .vſcode/x ` + ".g\u200cit/config") {
		if !Protected(rel) {
			t.Errorf("%q is not protected", rel)
		}
	}
	for _, rel := range strings.Fields(`. main.go config hooks/x .gitignore .git/index .git/HEAD .git/refs/heads/config .git/modules/a/index my.git/config .vscode-old/x`) {
		if Protected(rel) {
			t.Errorf("%q is protected", rel)
		}
	}
}

func TestHiding(t *testing.T) {
	for _, c := range []struct {
		rules           Rules
		hidden, visible string
	}{
		{Rules{},
			`.env a/.ENV .env.local prod.env .env. id_rsa k/id_ed25519_work tls.key server.pem ca-key.pem a.p12 .ssh/config .aws/credentials
			 h/.config/gcloud/x .docker/config.json .npmrc .netrc .pypirc .cargo/credentials.toml service-account.json`,
			`.env.example .env.sample .env.local.template example.env .env/bin/python .envrc env.go id_rsa.pub id_rsa_test.go
			 certifi/cacert.pem config.json .cargo/config.toml .git/refs/heads/fix.key gcloud/x`},
		{Rules{Hide: []string{"*.db", "!keep.db", "/top", "raw/", "a/**/b", "logs/**"}},
			`x.db d/X.DB top top/f d/raw/f a/b a/x/y/b logs/f`, `keep.db d/top raw d/a/b x.dbx logs`},
		{Rules{Hide: []string{"*.db"}, Show: []string{".env.test", "testdata", "seed.db"}},
			`.env x.db`, `.env.test a/testdata/k/tls.key seed.db`},
	} {
		f, err := newFilter(t.TempDir(), c.rules)
		must(t, err)
		for _, rel := range strings.Fields(c.hidden) {
			if !f.excludes(rel) {
				t.Errorf("%v shows %q", c.rules, rel)
			}
		}
		for _, rel := range strings.Fields(c.visible) {
			if f.excludes(rel) {
				t.Errorf("%v hides %q", c.rules, rel)
			}
		}
	}
}

func TestCheck(t *testing.T) {
	d := newTree(t, "home/keys/k=1", "home-old/f=1")
	forbidden := Rules{Forbidden: []string{d.at("home")}}
	must(t, Check(d.at("home-old"), forbidden), Check(string(d), forbidden))
	for want, err := range map[string]error{
		"create the folder":    Check(d.at("missing"), Rules{}),
		"full path":            Check("", Rules{}),
		"not a folder":         Check(d.at("home-old/f"), Rules{}),
		"root or a system":     Check("/", Rules{}),
		"Glovebox's own":       Check(d.at("home/keys"), forbidden),
		`hide: "[a"`:           Check(string(d), Rules{Hide: []string{"[a"}}),
		`private: "../x"`:      Check(string(d), Rules{Private: []string{"../x"}}),
		`private: "." is not `: Check(string(d), Rules{Private: []string{"."}}),
	} {
		refused(t, err, want)
	}
	if !isSystem("/proc/1") || !isSystem("/dev") || isSystem("/devel") {
		t.Error("system folders are not told by whole elements")
	}
}
