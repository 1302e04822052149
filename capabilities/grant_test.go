package capabilities

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

func TestParseGrantIsCanonical(t *testing.T) {
	g := must(ParseGrant([]byte(`{"tools":["b","a_*","b"],"mounts":{"My App":"RW"},"hosts":["HTTPS://A.test/"],"secrets":[],
		"askable":["mount:docs","mount:docs:review","*.B.test"],"when":" true "}`)))
	want := `{"tools":["a_*","b"],"mounts":{"My App":"rw"},"hosts":["a.test"],"secrets":[],` +
		`"askable":["*.b.test","mount:docs:review","mount:docs:ro"],"when":"true"}`
	if got := string(must(json.Marshal(g))); got != want {
		t.Errorf("got %s", got)
	}
	if mode, _ := g.AskableMount("docs"); mode != Review || !slices.Equal(g.AskableHosts(), []string{"*.b.test"}) {
		t.Errorf("askable: %s and %v", mode, g.AskableHosts())
	}
	if !g.AllowsTool("a_x") || g.AllowsTool("a") || g.AllowsTool("bb") {
		t.Error("only a star should match by prefix")
	}
}

func TestParseGrantRefuses(t *testing.T) {
	for text, want := range map[string]string{
		`{"when":"\"}:\\","limits":{},"when":""}`: "repeated",
		`null`: "object", `{} {}`: "object", `{"gpus":1}`: "gpus", `{"limits":{"gpus":1}}`: "gpus", `{"Tools":[]}`: "Tools", `{"toolſ":[]}`: "unknown",
		`{"tools":[],"tool\u0073":["*"]}`: "repeated", `{"mounts":{"a":"ro","a":"rw"}}`: "repeated", `{"tools":["*_file"]}`: "tool", `{"secrets":["*"]}`: "secret",
		`{"mounts":{"a":"w"}}`: "mode", `{"mounts":{"../a":"ro"}}`: "path", `{"hosts":["a b"]}`: "host",
		`{"askable":["mount:a:w"]}`: "mode", `{"askable":["mount:"]}`: "mount name", `{"askable":["MOUNT:80"]}`: "mount:NAME",
		`{"budget":{"calls":-1}}`: "budget.calls", `{"limits":{"timeout_seconds":1000000001}}`: "timeout_seconds", `{"limits":{"cpus":1e-9}}`: "cpus",
		`{"when":"` + strings.Repeat("x", maxCondition+1) + `"}`: "when", `{"tools":[` + strings.Repeat(`"a",`, maxEntries) + `"a"]}`: "512",
	} {
		_, err := ParseGrant([]byte(text))
		refused(t, err, want)
	}
}
