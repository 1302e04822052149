package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/glovebox-mcp/glovebox/audit"
	"github.com/glovebox-mcp/glovebox/internal/store"
)

// listed follows the log and walks all pages of a query.
func listed(x *index, query string) (ids []string) {
	<-x.follow()
	for q := must(url.ParseQuery(query)); ; {
		page := must(x.timeline(must(parseFilter(q))))
		for _, r := range page.Rows {
			ids = append(ids, r.ID)
		}
		q.Set("before", page.Older)
		if page.Older == "" {
			return ids
		}
	}
}

func TestSketchAgreesWithDecoding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{`"`, `\`, `,"status":"ok"`, "}", "]", "{", "é", "\n", "a", "\u2028"}
	text := func() (s string) {
		for range random.IntN(6) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	for range 2000 {
		r := decision(
			text(),
			text(),
			text(),
			map[string]any{"status": "ok", "tool": []any{text(), map[string]any{"call": text()}}},
		)
		r.Caller.Issuer, r.Status, r.Reason = text(), text(), text()
		line := must(json.Marshal(r))
		s := sketchOf(line)
		equal(
			t,
			[]string{string(s.call), string(s.subject), string(s.tool), string(s.status)},
			[]string{r.Call, r.Caller.Subject, r.Tool, r.Status},
		)
		sketchOf(line[:random.IntN(len(line))]) // a damaged line must not panic
	}
}

func TestFiltersAndStatuses(t *testing.T) {
	v := audit.Dir(t.TempDir())
	x, log, now := newIndex(v, maxCalls), backdate(t, v, 1), time.Now()
	asking := decision("asked", "bob", "run_command", nil)
	asking.Effect = "ask"
	for i, records := range [][]audit.Record{
		{decision("old", "ann", "run_code", map[string]any{"code": `Print("Hi")`}), outcome("old", "ok", 1)},
		{refusal(decision("no", "bob", "run_code", map[string]any{"status": "ok"}), "denied", "over budget")},
		{decision("job", "ann", "run_command", nil), outcome("job", "running", 1), {Type: "job", Call: "job", Status: "failed"}},
		{decision("quick", "ann", "run_command", nil), {Type: "job", Call: "quick", Status: "ok"}, outcome("quick", "running", 1)},
		{outcome("stray", "ok", 1)},
		{asking},
	} {
		log.write(now.Add(time.Duration(i-5)*13*time.Minute), records...)
	}
	for query, want := range map[string]string{
		"": "asked quick job no old", "period=1h": "asked quick job no", "subject=bob": "asked no", "subject=ann&tool=run_code": "old",
		"status=ok": "quick old", "status=refused": "no", "status=errors": "job", "status=waiting": "asked", "subject=an": "",
		`search=print("hi`: "old", "search=BUDGET": "no", "search=job&subject=bob": "job", "search=decision": "",
	} {
		if got := strings.Join(listed(x, query), " "); got != want {
			t.Errorf("%q lists %q, want %q", query, got, want)
		}
	}

	log.write(now, decision("asked", "bob", "run_command", nil))
	equal(t, listed(x, "status=started"), []string{"asked"})
	for range maxEvents {
		log.write(now, audit.Record{Type: "egress", Call: "asked"})
	}
	log.write(now, outcome("asked", "timeout", 5))
	<-x.follow()
	c := must(x.call("asked"))
	if c.Status != "timeout" || c.Decision.Effect != "allow" || c.Outcome == nil || c.Events[0].Effect != "ask" ||
		len(c.Events) != maxEvents ||
		!c.EventsCut {
		t.Errorf("call: %+v", c)
	}

	log.Close()
	equal(t, v.Remove(log.chain+"-000001.jsonl"), nil)
	equal(t, listed(x, ""), nil)
	if _, err := x.call("asked"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("a pruned call: %v", err)
	}
}

func TestKeepsTheNewestCallsOfAllChains(t *testing.T) {
	const limit = 120
	v, random := audit.Dir(t.TempDir()), rand.New(rand.NewPCG(3, 4))
	x, chains := newIndex(v, limit), []*backdated{backdate(t, v, 1), backdate(t, v, 2), backdate(t, v, 3)}
	var all []string
	for i := range 1000 {
		id := strconv.Itoa(i)
		all = slices.Insert(all, 0, id)
		records := []audit.Record{decision(id, "ann", "run_code", nil), outcome(id, "ok", 1)}
		for range random.IntN(8) {
			records = append(records, audit.Record{Type: "egress", Call: id}, audit.Record{Type: "refusals", Count: 1})
		}
		chains[random.IntN(3)].write(time.Unix(int64(1e9+i), 0), records...)
		if i > 500 && random.IntN(40) == 0 {
			equal(t, listed(x, "status=ok"), all[:limit])
			equal(t, must(x.call(id)).Outcome.Call, id)
			if len(x.positions) > 2*limit || len(x.tallies) > 2*limit || x.eventCount > 3*limit {
				t.Fatalf("holds %d calls, %d tallies and %d events", len(x.positions), len(x.tallies), x.eventCount)
			}
		}
	}
}

func TestSearchGoesOnPastItsBound(t *testing.T) {
	v := audit.Dir(t.TempDir())
	log := backdate(t, v, 1)
	log.write(time.Unix(1e9, 0), decision("first", "ann", "run_code", map[string]any{"code": "needle"}))
	for i := range searchedRows + 10 {
		log.write(time.Unix(1e9+1, 0), decision(strconv.Itoa(i), "ann", "run_code", nil))
	}
	equal(t, listed(newIndex(v, maxCalls), "search=needle"), []string{"first"})
}

func TestCharts(t *testing.T) {
	v, now := audit.Dir(t.TempDir()), time.Date(2030, 1, 1, 12, 0, 30, 0, time.UTC)
	x, log := newIndex(v, maxCalls), backdate(t, v, 1)
	for i := range 100 {
		id := strconv.Itoa(i)
		log.write(now, decision(id, "ann", "t", nil), outcome(id, []string{"failed", "ok", "ok", "ok"}[i%4], float64(i+1)))
	}
	log.write(
		now.Add(-59*time.Minute),
		refusal(decision("no", "ann", "t", nil), "invalid", ""),
		audit.Record{Type: "refusals", Count: 40},
	)
	log.write(now.Add(-time.Hour), decision("early", "ann", "t", nil))
	log.write(now.Add(time.Hour), decision("from a fast clock", "ann", "t", nil), audit.Record{Type: "refusals", Count: 1})
	<-x.follow()
	c := x.charts(periods["1h"], now)
	equal(
		t,
		[]int64{c.Total.Allowed, c.Total.Failed, c.Total.Refused, c.Buckets[59].Allowed, c.Buckets[0].Refused},
		[]int64{100, 25, 41, 100, 41},
	)
	if math.Abs(float64(c.Total.P50)/50-1) > 0.02 || math.Abs(float64(c.Total.P95)/95-1) > 0.02 || c.Buckets[0].P50 != 0 {
		t.Errorf("p50 %v, p95 %v", c.Total.P50, c.Total.P95)
	}
}

// BenchmarkMillion indexes 1,000,000 calls of two records each, written by two servers at once.
func BenchmarkMillion(b *testing.B) {
	v := audit.Dir(b.TempDir())
	writers := []*audit.Writer{newWriter(b, v), newWriter(b, v)}
	for i := range maxCalls {
		id := fmt.Sprintf("%016x", i)
		d := decision(
			id,
			"agent-"+strconv.Itoa(i%50),
			"run_code",
			map[string]any{"code": "print(sum(range(" + id + ")))", "language": "python"},
		)
		d.Caller.Links, d.Caller.Grant = []string{
			strings.Repeat("a", 64),
		}, json.RawMessage(
			`{"tools":["*"],"mounts":{"data":"ro"}}`,
		)
		write(writers[i%2], d, outcome(id, "ok", float64(i%900)))
	}
	equal(b, errors.Join(writers[0].Close(), writers[1].Close()), nil)
	var x *index
	b.Run("load", func(b *testing.B) {
		for b.Loop() {
			x = newIndex(v, maxCalls)
			<-x.follow()
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		b.ReportMetric(float64(m.HeapAlloc)/(1<<20), "heap-MiB")
		equal(b, len(x.entries), maxCalls)
	})
	query := func(q string) func() {
		return func() { must(x.timeline(must(parseFilter(must(url.ParseQuery(q)))))) }
	}
	for name, do := range map[string]func(){
		"timeline": query(""), "filtered": query("subject=agent-7&status=ok"), "search": query("search=absent"),
		"call":   func() { must(x.call(fmt.Sprintf("%016x", 7))) },
		"charts": func() { x.charts(periods["24h"], time.Now()) },
		"follow": func() { <-x.follow() },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				do()
			}
		})
	}
}
