//go:build unix

package view

import (
	"fmt"
	"net"
	"os"
	"testing"
)

// current returns the masks as they are once a system without a watch is due to scan.
func current(t *testing.T, s *Survey) Masks {
	t.Helper()
	s.host.scanned = s.host.scanned.Add(-rescanEvery)
	m, err := s.Masks()
	must(t, err)
	return m
}

func survey(t *testing.T, d tree, r Rules) *Survey {
	s, err := NewSurvey(string(d), r)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func lists(m Masks) string { return fmt.Sprint(m.HiddenFiles, m.HiddenDirs, m.ReadOnly, m.Pinned) }

func TestSurveyFindsMasks(t *testing.T) {
	d := newTree(t, "a/b/.env=1", ".env.example=1", ".ssh/id_rsa=1", ".git/config=1", ".git/hooks/x=1", ".git/objects/.envrc=1",
		".vscode/sub/.env=1", "deps/.npmrc=1", "l/.env>../.env.example", ".envrc>a")
	t.Chdir(string(d))
	listener, err := net.Listen("unix", "daemon")
	must(t, err)
	defer listener.Close()
	m := current(t, survey(t, d, Rules{Private: []string{"deps"}, Show: []string{"daemon"}}))
	equal(t, lists(m), "[.vscode/sub/.env a/b/.env daemon] [.ssh] [.git/config .git/hooks .vscode] [.git a a/b]")
	equal(
		t,
		m.Notices,
		`[The host trusts what these symlinks lead to, and in an rw mount they can't be made read-only: [".envrc"]]`,
	)
}

func TestForbiddenUnderAnyName(t *testing.T) {
	d := newTree(t, "user/dotfiles/gb/key=1", "user/.config>dotfiles", "user/token=1", "alias>user")
	must(t, os.Link(d.at("user/token"), d.at("user/twin")))
	r := Rules{
		Show:      []string{"*"},
		Forbidden: []string{d.at("alias/.config/gb"), d.at("alias/token"), d.at("alias/.config/later")},
	}
	s := survey(t, tree(d.at("alias")), r)
	d.edit(t, "user/dotfiles/later=1")
	equal(t, lists(current(t, s)), "[dotfiles/later token twin] [dotfiles/gb] [] [dotfiles]")

	f := open(t, tree(d.at("alias")), r)
	equal(t, f.mine, ".config>dotfiles dotfiles/")
	f.mine.edit(t, "-.config", ".config>evil", "twin=2", "dotfiles/gb/key=2")
	equal(t, f.changes(), "[]")
}

func TestGenerationFollowsTheMasks(t *testing.T) {
	for _, watched := range []bool{true, false} {
		d := newTree(t, "a/.env=1", "f=1")
		s := survey(t, d, Rules{})
		if !watched && s.host.tree != nil {
			must(t, s.host.tree.Close())
			s.host.tree = nil
		}
		last := current(t, s).Generation
		check := func(changes bool, want string) {
			t.Helper()
			m := current(t, s)
			equal(t, fmt.Sprint(m.Generation != last, " ", lists(m)), fmt.Sprint(changes, " ", want))
			last = m.Generation
		}
		d.edit(t, "f=2", "a/.env=2", "a/new/g=1", "b/.env=1", "-b")
		check(false, "[a/.env] [] [] [a]")
		d.edit(t, "next=3")
		must(t, os.Rename(d.at("next"), d.at("a/.env")))
		check(true, "[a/.env] [] [] [a]")
		must(t, os.Rename(d.at("a"), d.at("z")))
		check(true, "[z/.env] [] [] [z]")
		d.edit(t, "-z", "x/y/.husky/h=1", ".aws/")
		check(true, "[] [.aws] [x/y/.husky] [x x/y]")
		d.edit(t, ".aws/.env=1", "x/y/.husky/.envrc=1")
		check(false, "[] [.aws] [x/y/.husky] [x x/y]")
		must(t, os.Rename(string(d), string(d)+"-old"))
		d.edit(t, ".env=1")
		check(true, "[.env] [] [] []")
	}
}

func TestSurveyLimitsAreErrors(t *testing.T) {
	d := newTree(t, "a/.env=1", "b=1")
	_, err := newSurvey(string(d), Rules{}, limits{entries: 2, masks: 9})
	refused(t, err, "more than 2 entries")
	s, err := newSurvey(string(d), Rules{}, limits{entries: 9, masks: 2})
	must(t, err)
	defer s.Close()
	d.edit(t, ".env=1")
	s.host.scanned = s.host.scanned.Add(-rescanEvery)
	for range 2 {
		_, err = s.Masks()
		refused(t, err, "more than 2 masks")
	}
	d.edit(t, "-a")
	equal(t, lists(current(t, s)), "[.env] [] [] []")
}

func TestUnreadableFolderIsHidden(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root reads every folder")
	}
	d := newTree(t, "closed/.env=1")
	must(t, os.Chmod(d.at("closed"), 0))
	s := survey(t, d, Rules{})
	before := current(t, s)
	must(t, os.Chmod(d.at("closed"), 0o755))
	equal(t, lists(before), "[] [closed] [] []")
	equal(t, lists(current(t, s)), "[closed/.env] [] [] [closed]")
}

func TestWorktreeHint(t *testing.T) {
	d := newTree(t, ".git=gitdir: /src/app/.git/worktrees/fix\n")
	m := current(t, survey(t, d, Rules{}))
	equal(t, m.ReadOnly, "[.git]")
	mentions(t, m.Notices, `mount the main repository "/src/app"`)
	mentions(t, open(t, d, Rules{}).Notices(), `mount the main repository "/src/app"`)
}
