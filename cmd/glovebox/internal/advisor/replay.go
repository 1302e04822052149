package advisor

import (
	"fmt"
	"net"
	"regexp"
	"strconv"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/policies"
	"github.com/glovebox-mcp/glovebox/sanitize"
)

// mostListed bounds each list of a Replay. The counts are always whole.
const mostListed = 10_000

// Replay compares the recorded decisions with those of another policy.
type Replay struct {
	Same     int `json:"same"`
	Changed  int `json:"changed"`
	Unjudged int `json:"unjudged"`
	// Skipped counts what a token, a budget or bad arguments refused, which no policy would change.
	Skipped int      `json:"skipped"`
	Changes []Entry  `json:"changes"`
	Unknown []Entry  `json:"unknown"`
	Notes   []string `json:"notes,omitempty"`
}

// Entry is one recorded decision. Now and Rule are the new policy's; Why says why it has none.
type Entry struct {
	Time    time.Time       `json:"time"`
	Call    string          `json:"call,omitempty"`
	Subject string          `json:"subject,omitempty"`
	On      string          `json:"on"`
	Tool    string          `json:"tool,omitempty"`
	What    string          `json:"what,omitempty"`
	Was     policies.Effect `json:"was"`
	WasRule string          `json:"was_rule,omitempty"`
	Now     policies.Effect `json:"now,omitempty"`
	Rule    string          `json:"rule,omitempty"`
	Why     string          `json:"why,omitempty"`
}

var readsFileType = regexp.MustCompile(`\bfile\s*\.\s*type\b`)

type replayer struct {
	*Advisor
	Replay
	policy        *policies.Policy
	readsFileType bool
}

// Replay judges the recorded calls, connections, files and results by p.
func (a *Advisor) Replay(p *policies.Policy, records Records) (*Replay, error) {
	x := &replayer{a, Replay{Changes: []Entry{}, Unknown: []Entry{}}, p, readsFileType.MatchString(p.Text())}
	if err := walk(records, x.replay); err != nil {
		return nil, err
	}
	if p.ReadsUsage() {
		x.Notes = append(x.Notes, "the log does not hold usage, so rules saw it as zero")
	}
	if max(x.Changed, x.Unjudged) > mostListed {
		x.Notes = append(x.Notes, fmt.Sprintf("a list stops at %d entries; choose a shorter period to see the rest", mostListed))
	}
	return &x.Replay, nil
}

func (x *replayer) replay(r, decision *audit.Record) {
	entry := Entry{Time: r.Time, Call: r.Call, On: r.Type, Was: verdict(r), WasRule: r.Rule}
	var inputs []policies.Input
	switch r.Type {
	case "decision":
		in, err := x.recordedCall(r)
		entry.On = "call"
		inputs = append(inputs, in)
		if err != nil {
			entry.Why = err.Error()
		}
	case "egress":
		e := r.Egress
		if e == nil || r.Effect == "" { // a connection's end is no decision
			return
		}
		inputs = append(
			inputs,
			policies.Input{
				Egress: &policies.Egress{
					Host:    e.Host,
					Port:    int64(e.Port),
					Method:  e.Method,
					Path:    e.Path,
					Visible: e.Method != "",
				},
			},
		)
		if withheld(e.Host) || sanitize.HasMask(e.Path) {
			entry.Why = "its destination was masked or recorded only as a hash"
		}
	case "change", "export":
		for _, f := range r.Files {
			inputs = append(
				inputs,
				policies.Input{
					File: &policies.File{
						Path:      f.Path,
						Mount:     f.Mount,
						Kind:      f.Kind,
						Size:      f.Size,
						Protected: f.Protected,
						Flags:     f.Flags,
					},
				},
			)
			if withheld(f.Path) || sanitize.HasMask(f.Path) {
				entry.Why = "a path was masked or recorded only as a hash"
			}
		}
		if x.readsFileType {
			entry.Why = "the policy reads file.type, which is not recorded"
		}
	case "outcome":
		x.replayResult(entry, r, decision)
		return
	default:
		return
	}
	if entry.Was == "" || len(inputs) == 0 {
		x.Skipped++
		return
	}
	x.judge(&entry, inputs, r, decision)
	switch {
	case entry.Why != "":
		x.Unjudged++
		x.Unknown = appendListed(x.Unknown, entry)
	case entry.Now != entry.Was:
		x.Changed++
		x.Changes = appendListed(x.Changes, entry)
	default:
		x.Same++
	}
}

// replayResult finds the results that were returned and now would not be. A result that was held back left
// no status to judge, and one that still passes is counted with its call.
func (x *replayer) replayResult(entry Entry, r, decision *audit.Record) {
	in, err := x.recordedCall(decision)
	if err != nil || r.Status == "denied" || verdict(decision) == "" {
		return
	}
	entry.On, entry.Was, in.Result = "result", policies.Allow, &policies.Result{Status: r.Status, Flags: r.Flags}
	x.judge(&entry, []policies.Input{in}, r, decision)
	if entry.Now != entry.Was {
		x.Changed++
		x.Changes = appendListed(x.Changes, entry)
	}
}

var strength = map[policies.Effect]int{policies.Allow: 1, policies.Ask: 2, policies.Deny: 3}

// judge keeps the strictest decision, as files leave together or not at all.
func (x *replayer) judge(entry *Entry, inputs []policies.Input, r, decision *audit.Record) {
	for _, in := range inputs {
		in.On = entry.On
		x.withSandbox(&in, r, decision)
		entry.Subject, entry.Tool = in.Caller.Subject, in.Tool
		if entry.Why != "" {
			return
		}
		if d := x.decide(x.policy, &in); strength[d.Effect] > strength[entry.Now] {
			entry.Now, entry.Rule, entry.What = d.Effect, d.Rule, fmt.Sprintf("%.200s", subjectOf(in))
		}
	}
}

func appendListed(list []Entry, entry Entry) []Entry {
	if len(list) == mostListed {
		return list
	}
	return append(list, entry)
}

func subjectOf(in policies.Input) string {
	switch {
	case in.Egress != nil:
		return net.JoinHostPort(in.Egress.Host, strconv.FormatInt(in.Egress.Port, 10)) + in.Egress.Path
	case in.File != nil:
		return in.File.Path
	}
	return Gist(in.Args)
}

// Gist picks the argument that says most about a call.
func Gist(args map[string]any) string {
	for _, name := range []string{"command", "code", "url", "pattern", "path", "paths", "hosts", "mount", "job", "name"} {
		if value := args[name]; value != nil {
			if text := fmt.Sprint(value); text != "" && text != "[]" {
				return text
			}
		}
	}
	return ""
}
