package console

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/operator"
)

const (
	pageRows     = 50
	searchedRows = 5000 // a search reads the log, so one request goes only this far back
	summaryRunes = 160
)

// A filter selects calls. Its zero fields select all.
type filter struct {
	subject, tool, status, search string
	since                         int64
	before                        moment
}

func parseFilter(q url.Values) (filter, error) {
	f := filter{
		subject: q.Get("subject"),
		tool:    q.Get("tool"),
		status:  q.Get("status"),
		search:  q.Get("search"),
		before:  moment{at: math.MaxInt64},
	}
	if name := q.Get("period"); name != "" {
		p, err := periodOf(name)
		if err != nil {
			return f, err
		}
		f.since = time.Now().Add(-p.length).UnixMicro()
	}
	if before := q.Get("before"); before != "" {
		if _, err := fmt.Sscanf(before, "%d.%d", &f.before.at, &f.before.id); err != nil {
			return f, fmt.Errorf("%w position in the timeline; go back to the newest calls", operator.ErrInvalid)
		}
	}
	return f, nil
}

type row struct {
	ID         string    `json:"id"`
	Time       time.Time `json:"time"`
	Subject    string    `json:"subject"`
	Tool       string    `json:"tool"`
	Summary    string    `json:"summary"`
	Status     string    `json:"status"`
	Reason     string    `json:"reason,omitempty"`
	DurationMS float32   `json:"duration_ms,omitempty"`
}

type timeline struct {
	Rows     []row    `json:"rows"`
	Matching int      `json:"matching"` // from here back, leaving the search aside
	Older    string   `json:"older,omitempty"`
	Subjects []string `json:"subjects,omitempty"`
	Tools    []string `json:"tools,omitempty"`
}

func (c *Console) calls(r *http.Request) (any, error) {
	f, err := parseFilter(r.URL.Query())
	if err != nil {
		return nil, err
	}
	return c.index.timeline(f)
}

// timeline returns a page of calls, newest first.
func (x *index) timeline(f filter) (*timeline, error) {
	x.mu.RLock()
	t := &timeline{Rows: []row{}, Subjects: sortedNames(x.subjects), Tools: sortedNames(x.tools)}
	var candidates []entry
	candidates, t.Matching = x.candidates(f)
	log := x.reader()
	x.mu.RUnlock()
	defer log.close()

	word := searchWord(f.search)
	for i, e := range candidates {
		if line, err := log.line(e.decision); err != nil && !errors.Is(err, errGone) {
			return nil, err
		} else if err == nil && (len(word) == 0 || mentions(line, word)) {
			t.add(e, line)
		}
		if len(t.Rows) == pageRows || i == len(candidates)-1 {
			if i+1 < t.Matching {
				t.Older = fmt.Sprintf("%d.%d", e.at, e.id)
			}
			break
		}
	}
	return t, nil
}

// candidates returns as many of the newest matches as one request may read, and counts them all.
func (x *index) candidates(f filter) (newest []entry, matching int) {
	if e, found := x.find(f.search); found {
		return []entry{e}, 1
	}
	subject, tool := x.hashName([]byte(f.subject)), x.hashName([]byte(f.tool))
	wanted := make([]bool, len(statusNames))
	for s := range wanted {
		wanted[s] = status(s).matches(f.status)
	}
	for _, e := range slices.Backward(x.between(f.since, f.before)) {
		if e.decision != 0 && wanted[e.status] && (f.subject == "" || e.subject == subject) && (f.tool == "" || e.tool == tool) {
			matching++
			if matching <= searchedRows {
				newest = append(newest, e)
			}
		}
	}
	return newest, matching
}

// searchWord spells text as a line of the log would, in lower case.
func searchWord(text string) []byte {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(text) // a string always encodes
	return bytes.ToLower(b.Bytes()[1 : b.Len()-len("\"\n")])
}

func mentions(decision, word []byte) bool {
	for name, value := range members(decision) {
		switch string(name) {
		case "call", "args", "rule", "reason":
			if bytes.Contains(bytes.ToLower(value), word) {
				return true
			}
		}
	}
	return false
}

func (t *timeline) add(e entry, decision []byte) {
	d, err := decode(decision)
	if err != nil {
		return
	}
	r := row{
		ID:         d.Call,
		Time:       time.UnixMicro(e.at),
		Tool:       oneLine(d.Tool),
		Summary:    summary(d.Args),
		Status:     e.status.String(),
		DurationMS: e.durationMS,
	}
	if d.Caller != nil {
		r.Subject = oneLine(d.Caller.Subject)
	}
	if e.status.refusal() {
		r.Reason = oneLine(d.Reason)
	}
	t.Rows = append(t.Rows, r)
}

// summary picks the argument that best says what a call was about.
func summary(raw json.RawMessage) string {
	var args map[string]any
	if json.Unmarshal(raw, &args) != nil {
		return oneLine(string(raw))
	}
	for _, name := range []string{"code", "command", "url", "pattern", "path", "paths", "hosts", "mount", "job", "name"} {
		switch v := args[name].(type) {
		case string:
			if v != "" {
				return oneLine(v)
			}
		case []any:
			if len(v) > 0 {
				return oneLine(strings.TrimSuffix(fmt.Sprintln(v...), "\n"))
			}
		}
	}
	delete(args, "sandbox")
	if len(args) == 0 {
		return ""
	}
	return oneLine(string(raw))
}

func oneLine(text string) string {
	text = strings.TrimSpace(text)
	if head := fmt.Sprintf("%.*s", summaryRunes, text); len(head) < len(text) {
		text = head + "…"
	}
	return strings.NewReplacer("\r\n", " ↵ ", "\n", " ↵ ").Replace(text)
}
