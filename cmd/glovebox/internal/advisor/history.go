package advisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/tools"
)

// Records is a log in order of time, as audit.Read gives it.
type Records = iter.Seq2[*audit.Record, error]

// Events are joined to at least this many of the latest decisions, which keeps memory flat.
const rememberedCalls = 50_000

// walk gives each record with its call's decision, or with an empty record when that is not known.
// A damaged log is an error, since advice from a part of it would mislead.
func walk(records Records, each func(r, decision *audit.Record)) error {
	recent, older := map[string]*audit.Record{}, map[string]*audit.Record{}
	for r, err := range records {
		if err != nil {
			return err
		}
		if r.Type == "decision" && r.Call != "" {
			if len(recent) == rememberedCalls {
				recent, older = map[string]*audit.Record{}, recent
			}
			recent[r.Call] = r
		}
		decision := cmp.Or(recent[r.Call], older[r.Call], &audit.Record{})
		each(r, decision)
		if r.Type == "outcome" || r.Type == "decision" && r.Status != "" {
			decision.Args, decision.ArgsMasked = nil, true // a job's later events need only who and where
		}
	}
	return nil
}

// otherRefusers are what a record has for its rule when it was not the policy that refused.
var otherRefusers = []string{
	"",
	"token",
	"decode",
	"route",
	"workspace",
	"conditions",
	"grant",
	"approval",
	"admission",
	"budget",
	"proxy",
}

// withheld reports whether a record has a hash in place of a host or path.
func withheld(text string) bool { return strings.HasPrefix(text, "sha256:") }

// verdict gives what the policy of the time said, or "" if something else refused.
func verdict(r *audit.Record) policies.Effect {
	switch {
	case r.Status == "invalid" || r.Status == "unavailable" || strings.HasSuffix(r.Tool, "*"):
		return ""
	case r.Effect == "deny" && slices.Contains(otherRefusers, r.Rule):
		return ""
	case len(r.Approvals) > 0:
		return policies.Ask
	}
	return policies.Effect(r.Effect)
}

var errMasked = errors.New("its arguments were masked, cut or recorded only as a hash")

var goTypes = map[policies.Type]reflect.Type{
	policies.String:     reflect.TypeFor[string](),
	policies.Int:        reflect.TypeFor[int64](),
	policies.Number:     reflect.TypeFor[float64](),
	policies.Bool:       reflect.TypeFor[bool](),
	policies.StringList: reflect.TypeFor[[]string](),
	policies.StringMap:  reflect.TypeFor[map[string]string](),
}

// recordedCall gives a decision's arguments their types back. They are canonical already, and decoding them
// again would judge them by today's mounts.
func (a *Advisor) recordedCall(decision *audit.Record) (policies.Input, error) {
	tool := a.tools.Find(decision.Tool)
	switch {
	case tool == nil:
		return policies.Input{}, errors.New("this config has no such tool")
	case decision.ArgsMasked || decision.Args == nil:
		return policies.Input{}, errMasked
	case tool.Server != "":
		args, err := tool.Decode(decision.Args, nil)
		return tool.Input(args), err
	}
	var recorded map[string]json.RawMessage
	if json.Unmarshal(decision.Args, &recorded) != nil {
		return policies.Input{}, errMasked
	}
	args := tools.Args{}
	for _, p := range tool.Params {
		value := reflect.New(goTypes[p.Type])
		raw, given := recorded[p.Name]
		if !given && !p.Required {
			raw, _ = json.Marshal(p.Default)
		}
		if json.Unmarshal(raw, value.Interface()) != nil {
			return policies.Input{}, fmt.Errorf("the tool's argument %s has changed since", p.Name)
		}
		args[p.Name] = value.Elem().Interface()
	}
	return tool.Input(args), nil
}

// withSandbox fills in when, by whom and where. Only a decision names the holders.
func (a *Advisor) withSandbox(in *policies.Input, r, decision *audit.Record) {
	in.Now, in.Tool = r.Time, cmp.Or(r.Tool, decision.Tool)
	if c := cmp.Or(decision.Caller, r.Caller); c != nil {
		in.Caller = policies.Caller{Issuer: c.Issuer, Subject: c.Subject, Holders: c.Holders}
	}
	called, here := cmp.Or(decision.Sandbox, &audit.Sandbox{}), cmp.Or(r.Sandbox, &audit.Sandbox{})
	modes := map[string]string{}
	maps.Copy(modes, called.Mounts)
	maps.Copy(modes, here.Mounts)
	labels := slices.Concat(called.Labels, here.Labels)
	slices.Sort(labels)
	in.Sandbox = policies.Sandbox{
		Name: cmp.Or(
			here.Name,
			called.Name,
		),
		Backend: cmp.Or(here.Backend, called.Backend),
		Labels:  slices.Compact(labels),
		Mounts:  a.mounts(modes),
	}
}
