package console

import (
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/glovebox-mcp/glovebox/internal/operator"
)

type period struct{ length, step time.Duration }

const day = 24 * time.Hour

var periods = map[string]period{
	"1h": {
		time.Hour,
		time.Minute,
	},
	"24h": {day, 30 * time.Minute},
	"7d":  {7 * day, 3 * time.Hour},
	"30d": {30 * day, 12 * time.Hour},
}

func periodOf(name string) (period, error) {
	p, known := periods[name]
	if !known {
		return p, fmt.Errorf("%w period: choose 1h, 24h, 7d or 30d", operator.ErrInvalid)
	}
	return p, nil
}

// A histogram of milliseconds has 32 bins to each doubling, from 2^-7 up. A float's leading bits
// are its bin, and a bin's middle is within 2% of all that it holds.
type histogram struct {
	bins  [1024]uint32
	total uint32
}

const (
	binShift = 23 - 5
	firstBin = (127 - 7) << 5
)

func (h *histogram) add(ms float32) {
	h.bins[min(max(int(math.Float32bits(ms)>>binShift)-firstBin, 0), len(h.bins)-1)]++
	h.total++
}

// quantile is 0 for an empty histogram.
func (h *histogram) quantile(q float64) float32 {
	rank := int(math.Ceil(q * float64(h.total)))
	for i, n := range h.bins {
		if rank -= int(n); rank <= 0 && n > 0 {
			return math.Float32frombits(uint32(i+firstBin)<<binShift | 1<<(binShift-1))
		}
	}
	return 0
}

// A bucket sums up the calls that began in one step.
type bucket struct {
	Start   time.Time `json:"start"`
	Allowed int64     `json:"allowed"`
	Failed  int64     `json:"failed"` // of those allowed
	Refused int64     `json:"refused"`
	P50     float32   `json:"p50"`
	P95     float32   `json:"p95"`
	latency histogram
}

func (b *bucket) add(e *entry) {
	switch {
	case e.decision == 0 || e.status == waiting:
		return
	case e.status.refusal():
		b.Refused++
		return
	case e.status.failure():
		b.Failed++
	}
	b.Allowed++
	if e.outcome != 0 {
		b.latency.add(e.durationMS)
	}
}

func (b *bucket) finish() { b.P50, b.P95 = b.latency.quantile(0.5), b.latency.quantile(0.95) }

type charts struct {
	Total   bucket   `json:"total"`
	Buckets []bucket `json:"buckets"`
}

func (c *Console) charts(r *http.Request) (any, error) {
	p, err := periodOf(r.URL.Query().Get("period"))
	if err != nil {
		return nil, err
	}
	return c.index.charts(p, time.Now()), nil
}

// charts covers whole steps, of which the last holds now.
func (x *index) charts(p period, now time.Time) *charts {
	start := now.Truncate(p.step).Add(p.step - p.length)
	from, to, step := start.UnixMicro(), start.Add(p.length).UnixMicro(), p.step.Microseconds()
	c := &charts{Total: bucket{Start: start}, Buckets: make([]bucket, p.length/p.step)}

	x.mu.RLock()
	defer x.mu.RUnlock()
	for _, e := range x.between(from, moment{at: to}) {
		c.Buckets[(e.at-from)/step].add(&e)
		c.Total.add(&e)
	}
	for _, t := range x.tallies {
		if t.at >= from && t.at < to {
			c.Buckets[(t.at-from)/step].Refused += t.count
			c.Total.Refused += t.count
		}
	}
	for i := range c.Buckets {
		c.Buckets[i].Start = start.Add(time.Duration(i) * p.step)
		c.Buckets[i].finish()
	}
	c.Total.finish()
	return c
}
