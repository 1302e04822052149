package view

import (
	"path"
	"slices"
	"strings"
	"unicode"
)

const (
	hostSuffix = ".host-version"
	tempPrefix = ".glovebox-tmp-"
)

func set(words string) map[string]bool {
	m := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		m[word] = true
	}
	return m
}

// The tables hold folded names: one element, or an element with its parent.
var (
	secretNames = set(`.ssh .gnupg .aws .azure .kube .oci .password-store
		.config/gcloud .config/gh .config/doctl .config/rclone .config/op
		.netrc _netrc .git-credentials git/credentials .pgpass .my.cnf .vault-token .s3cfg .boto
		.npmrc .pypirc .dockercfg .docker/config.json containers/auth.json .composer/auth.json
		.cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties
		.terraformrc credentials.tfrc.json application_default_credentials.json kubeconfig .dev.vars .flaskenv`)
	keyExtensions = set(`.key .p8 .p12 .pfx .ppk .jks .keystore`)
	exampleWords  = set(`example examples sample template tpl tmpl dist defaults schema`)
	publicWords   = set(`ca cacert cacerts cert certs certificate crt chain fullchain bundle root roots pub public csr crl`)

	protectedNames = set(`.husky .githooks .gitconfig .config/git .pre-commit-config.yaml lefthook.yml .lefthook.yml .hg/hgrc
		.vscode .idea .zed .fleet .devcontainer .devcontainer.json .vim .vimrc .exrc .nvim.lua .nvimrc .config/nvim
		.emacs .emacs.d .dir-locals.el .config/code .config/zed
		.mcp.json mcp.json mcp_config.json claude_desktop_config.json .claude .claude.json
		.cursor .windsurf .codeium .continue .codex .gemini .roo .kiro
		.envrc .profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases
		.zshrc .zshenv .zprofile .zlogin .zlogout .cshrc .tcshrc .kshrc .login .xprofile .xinitrc .pam_environment
		.config/fish .config/direnv .config/autostart .config/systemd library/launchagents
		profile.ps1 microsoft.powershell_profile.ps1`)
	gitSettings = set(`config config.worktree commondir gitdir`)

	cacheNames = set(`__pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .ipynb_checkpoints .tox .nox .venv venv
		node_modules .npm .next .turbo .parcel-cache .gradle .cache`)
)

// fold maps the spellings that some file system takes for one name to a single
// one: letter case, what HFS+ ignores, and NTFS's streams, trailing dots and GIT~1.
func fold(rel string) string {
	rel = strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, rel)
	if !strings.ContainsAny(rel, ": ~") && !strings.Contains(rel, "./") && !strings.HasSuffix(rel, ".") {
		return rel
	}
	names := strings.Split(rel, "/")
	for i, name := range names {
		name, _, _ = strings.Cut(name, ":")
		if name = strings.TrimRight(name, ". "); name == "git~1" {
			name = ".git"
		}
		if name != "" {
			names[i] = name
		}
	}
	return strings.Join(names, "/")
}

// listed looks up a folded path's last element, alone and with its parent.
func listed(table map[string]bool, folded string) bool {
	dir, name := split(folded)
	return table[name] || table[folded[strings.LastIndexByte(dir, '/')+1:]]
}

func hasWord(name string, words map[string]bool) bool {
	return slices.ContainsFunc(strings.FieldsFunc(name, func(r rune) bool { return !unicode.IsLetter(r) }),
		func(word string) bool { return words[word] })
}

// isSecret is the default for hiding. It goes by name alone, so that the answer
// for a path can't change while a sandbox runs.
func isSecret(folded string, isDir bool) bool {
	if inGit(folded) { // a branch may be called fix.key
		return false
	}
	if listed(secretNames, folded) {
		return true
	}
	if isDir { // a folder called .env is a Python environment
		return false
	}
	_, name := split(folded)
	switch ext := path.Ext(name); {
	case ext == ".env" || strings.HasPrefix(name, ".env.") || strings.HasPrefix(name, ".env-") || strings.HasPrefix(name, ".env_"):
		return !hasWord(name, exampleWords)
	case ext == ".pem": // programs need their CA bundles
		return strings.Contains(name, "key") || strings.Contains(name, "priv") || !hasWord(name, publicWords)
	case ext == ".json":
		return hasPrefix(name, "service-account", "service_account", "client_secret") && !hasWord(name, exampleWords)
	case ext == "":
		return hasPrefix(name, "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519") || strings.HasPrefix(name, "ssh_host_")
	default:
		return keyExtensions[ext]
	}
}

func hasPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) })
}

// inGit reports whether a folded path lies below a .git folder.
func inGit(folded string) bool {
	return strings.HasPrefix(folded, ".git/") || strings.Contains(folded, "/.git/")
}

// Protected reports whether the host may later execute what a file at rel says,
// at any depth and in any letter case.
func Protected(rel string) bool {
	return isProtected(path.Clean(strings.ReplaceAll(rel, `\`, "/")), false)
}

func isProtected(rel string, isDir bool) bool {
	folded := fold(rel)
	if inGit(folded) && isGitSetting(strings.Split(folded, "/")) {
		return true
	}
	for parent := range parents(folded) {
		if listed(protectedNames, parent) {
			return true
		}
	}
	_, name := split(folded)
	return listed(protectedNames, folded) || name == ".git" && !isDir || strings.HasSuffix(name, ".code-workspace")
}

func isGitSetting(names []string) bool {
	for i, name := range names[:len(names)-1] {
		if name != ".git" {
			continue
		}
		rest := names[i+1:]
		if rest[0] == "hooks" || gitSettings[rest[0]] {
			return true
		}
		// A submodule's name may have any number of elements.
		if (rest[0] == "modules" || rest[0] == "worktrees") &&
			(slices.Contains(rest, "hooks") || gitSettings[rest[len(rest)-1]]) {
			return true
		}
	}
	return false
}

// endsIn reports whether rel's last elements are tail.
func endsIn(rel, tail string) bool { return rel == tail || strings.HasSuffix(rel, "/"+tail) }

// isOurs reports whether a name is one that Glovebox gives, and so never crosses to the other side.
func isOurs(name string) bool {
	return strings.HasSuffix(name, hostSuffix) || strings.HasPrefix(name, tempPrefix)
}
