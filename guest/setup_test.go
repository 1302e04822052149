//go:build linux

package guest

import (
	"strings"
	"testing"
)

func TestAnUnreadableMountNamesItsCause(t *testing.T) {
	for label, want := range map[string]string{
		"system_u:system_r:container_t:s0:c1,c2": "chcon -R -t container_file_t",
		"docker-default (enforce)":               "owner and mode",
		"":                                       "owner and mode",
	} {
		if got := unreadableMount(
			"/workspace/data",
			label,
		).Error(); !strings.Contains(got, want) ||
			!strings.Contains(got, "/workspace/data") {
			t.Errorf("under %q: %s", label, got)
		}
	}
}
