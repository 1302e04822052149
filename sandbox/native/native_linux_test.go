package native

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestARefusedNamespaceNamesItsNarrowestFix(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		"Ubuntu 24.04":                     {"kernel/apparmor_restrict_unprivileged_userns": "1"},
		"kernel.unprivileged_userns_clone": {"kernel/unprivileged_userns_clone": "0"},
		"user.max_user_namespaces":         {"user/max_user_namespaces": "0"},
		"seccomp profile":                  {},
	} {
		if got := namespaceHint(func(path string) string { return settings[path] }); !strings.Contains(got, want) {
			t.Errorf("%v gave %q", settings, got)
		}
	}
}

func TestAToolchainsSelectedVersionGoesOnThePath(t *testing.T) {
	for selection, want := range map[[2]string]string{
		{"version", "3.12.1\n"}:    "versions/3.12.1/bin",
		{"alias/default", "22\n"}:  "versions/node/v22.4.0/bin",
		{"unrelated", "unrelated"}: "bin",
	} {
		dir := t.TempDir()
		for _, folder := range []string{"alias", "versions/3.11.0/bin", "versions/node/v20.1.0/bin", want} {
			if err := os.MkdirAll(filepath.Join(dir, folder), 0o755); err != nil {
				t.Fatal(err)
			}
		}
		if err := os.WriteFile(filepath.Join(dir, selection[0]), []byte(selection[1]), 0o644); err != nil {
			t.Fatal(err)
		}
		if got := programsOf(dir); got != filepath.Join(dir, want) {
			t.Errorf("%q gave %s", selection, got)
		}
	}
}
