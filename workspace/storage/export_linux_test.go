package storage

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

// exported runs a script in a new workspace's /workspace, and exports that. $MARK is a path outside both.
func exported(t *testing.T, script string) (done Exported, files, mark string) {
	t.Helper()
	home, r := Home(t.TempDir()), Record{ID: "w", Tenant: "t"}
	own, mark := home.Stored(r).Own(filesDir), filepath.Join(t.TempDir(), "mark")
	testkit.Check(t, os.MkdirAll(own, 0o755))
	shell(t, own, "MARK="+mark+"\n"+script)
	done, err := home.Export(t.Context(), r, filepath.Join(t.TempDir(), "out"), nil)
	testkit.Check(t, err)
	return done, filepath.Join(done.Dir, "files"), mark
}

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir, command.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GIT_CONFIG_NOSYSTEM=1"}
	output, err := command.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return string(output)
}

func TestExportOfOddFiles(t *testing.T) {
	done, files, _ := exported(t, `
		echo outside > $MARK; ln -s $MARK link; ln -s $(dirname $MARK) folder
		echo x > setuid; chmod 6777 setuid; ln setuid twin
		mkfifo "$(printf 'pipe\033[8m')"
		echo start > sparse; truncate -s 100G sparse; echo end >> sparse; truncate -s 200G sparse`)
	stat := func(name string) fs.FileInfo {
		info, err := os.Lstat(filepath.Join(files, name))
		testkit.Check(t, err)
		return info
	}
	note, err := os.ReadFile(filepath.Join(done.Dir, ExportNote))
	testkit.Check(t, err)
	for what, holds := range map[string]bool{
		"the folder is private":  stat("..").Mode().Perm() == 0o700,
		"links are not followed": stat("link").Mode().Type() == fs.ModeSymlink && stat("folder").Mode().Type() == fs.ModeSymlink,
		"no special bits":        stat("setuid").Mode()&^0o755 == 0,
		"hard links stay":        os.SameFile(stat("setuid"), stat("twin")),
		"holes stay":             stat("sparse").Size() == 200<<30 && stat("sparse").Sys().(*syscall.Stat_t).Blocks < 4096,
		"data stays":             shell(t, files, "head -c6 sparse; dd if=sparse bs=1 skip=100G count=3 status=none") == "start\nend",
		"the pipe is named":      len(done.Skipped) == 1 && strings.Contains(string(note), `pipe\x1b[8m`),
	} {
		if !holds {
			t.Error("not so:", what)
		}
	}
}

func TestGitRunsNothingInAnExport(t *testing.T) {
	testkit.Program(t, "git")
	const repository = `git init -q $FORMAT r; cd r; echo a > a; git add a; git -c user.name=n -c user.email=e commit -qm kept
		plant() { git config -f $1 core.fsmonitor "touch $MARK; false"; }
	`
	for name, script := range map[string]string{
		"a setting":           repository + `plant .git/config`,
		"a taken name":        repository + `plant .git/config; mkdir -p .git/config.untrusted/x`,
		"a hook":              repository + `printf '#!/bin/sh\ntouch %s' $MARK > .git/hooks/post-index-change; chmod +x .git/hooks/*`,
		"a linked setting":    repository + `plant .git/config; mv .git/config x; ln -s ../x .git/config`,
		"a .git file":         repository + `mkdir s; cp -r .git store; plant store/config; echo 'gitdir: ../store' > s/.git`,
		"a common folder":     repository + `cp -r .git common; rm common/HEAD; plant common/config; echo ../common > .git/commondir`,
		"a repository within": repository + `cp -r .git s; plant s/config; git config -f s/config core.worktree .`,
		"SHA-256":             "FORMAT=--object-format=sha256\n" + repository + `plant .git/config`,
	} {
		t.Run(name, func(t *testing.T) {
			const look = "touch a; git status; git log; if cd s; then git status || true; fi"
			_, files, mark := exported(t, script+"\n("+look+") >/dev/null 2>&1; rm $MARK")
			if log := shell(t, filepath.Join(files, "r"), look); !strings.Contains(log, "kept") {
				t.Errorf("the commit is gone:\n%s", log)
			}
			if _, err := os.Stat(mark); err == nil {
				t.Error("git ran what was planted")
			}
		})
	}
}
