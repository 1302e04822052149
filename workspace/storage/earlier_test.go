package storage

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/testkit"
)

func TestAdoptGoesOnAndReplacesNothing(t *testing.T) {
	home := Home(t.TempDir())
	wanted := Record{Tenant: "t", Labels: []string{"sensitive"}, Folders: map[string]bool{}, Expires: time.Now().Add(time.Hour)}
	leave := func(digest, text string) []Earlier {
		dir := filepath.Join(home.TenantDir("t"), privateDir, "owner", digest)
		testkit.Check(t, os.MkdirAll(dir, 0o700))
		testkit.Check(t, os.WriteFile(filepath.Join(dir, "file"), []byte(text), 0o600))
		parts, err := home.Earlier()
		testkit.Check(t, err)
		return parts
	}
	expect := func(want ...string) {
		t.Helper()
		records, err := home.Records("t")
		testkit.Check(t, err)
		var got []string
		for _, r := range records {
			text := ""
			for _, digest := range []string{"a", "b"} {
				content, _ := os.ReadFile(home.Stored(r).path(privateDir, digest, "file"))
				text += string(content)
			}
			got = append(got, text+" "+r.Labels[0])
		}
		left, err := home.Earlier()
		slices.Sort(got)
		if !slices.Equal(got, want) || len(left) > 0 || err != nil {
			t.Fatalf("got %q, want %q; left %v, %v", got, want, left, err)
		}
	}

	// The second part can't be moved, which stops the run as a crash would.
	leave("a", "1")
	parts := leave("b", "2")
	parts[1].dir += "-gone"
	if home.Adopt(t.Context(), "key", wanted, parts) == nil {
		t.Fatal("the run was not cut short")
	}
	testkit.Check(t, home.Adopt(t.Context(), "key", wanted, leave("b", "2")))
	expect("12 sensitive")

	testkit.Check(t, home.Adopt(t.Context(), "key", wanted, leave("a", "3")))
	expect("12 sensitive", "3 sensitive")
}
