package workspace

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/capabilities"
)

func TestRecordedConditionsAreToldApart(t *testing.T) {
	for _, conditions := range [][]string{nil, {"a"}, {"a", "b"}, {"(a) && (b)"}, {"a", "(b) && (c)", "(d) && (e) && (f)"}} {
		grant := capabilities.Grant{Tools: []string{"*"}}
		caller := &audit.Caller{Issuer: "i", Subject: "s", Owner: capabilities.OwnerOf("i", "s", nil, grant, conditions)}
		if conditions != nil {
			grant.When = "(" + strings.Join(conditions, ") && (") + ")"
		}
		caller.Grant, _ = json.Marshal(grant)
		if a := recordedAuthority(caller); a == nil || !slices.Equal(a.Conditions, conditions) {
			t.Errorf("%q came back as %+v", conditions, a)
		}
		caller.Subject = "another"
		if recordedAuthority(caller) != nil {
			t.Errorf("%q: a record that does not give its owner was believed", conditions)
		}
	}
}
