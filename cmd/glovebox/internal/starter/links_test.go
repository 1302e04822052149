package starter

import (
	"os"
	"path/filepath"
	"testing"
)

func TestASchemaIsNotWrittenThroughALink(t *testing.T) {
	dir, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "profile")
	if err := os.Symlink(elsewhere, filepath.Join(dir, "config.schema.json")); err != nil {
		t.Skip("this test needs symbolic links:", err)
	}
	if _, err := Write(filepath.Join(dir, "config.yaml")); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(elsewhere); err == nil {
		t.Error("the link was followed")
	}
}
