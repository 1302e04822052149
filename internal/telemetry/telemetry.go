// Package telemetry counts what the gate does for Prometheus, and traces its stages for OpenTelemetry. Every
// label has a small fixed set of values, and none comes from a caller.
package telemetry

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	tracesdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// Telemetry is one server's.
type Telemetry struct {
	registry                                 *prometheus.Registry
	executions, violations, decisions, bytes *prometheus.CounterVec
	seconds                                  prometheus.Histogram
	traces                                   *tracesdk.TracerProvider
	tracer                                   trace.Tracer
}

// New sends traces to a collector, unless its URL is empty.
func New(ctx context.Context, collector string) (*Telemetry, error) {
	t := &Telemetry{registry: prometheus.NewRegistry()}
	metrics := promauto.With(t.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return metrics.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	t.executions = counter("sandbox_executions_total", "Calls, by the status of their result.", "status")
	t.violations = counter("sandbox_violations_total", "Tripwires, refused connections, and limits and timeouts reached.", "type")
	t.decisions = counter("sandbox_decisions_total", "Decisions on calls, connections, changes and exports.", "on", "effect")
	t.bytes = counter("sandbox_egress_bytes_total", "Bytes through the proxy.", "direction")
	t.seconds = metrics.NewHistogram(
		prometheus.HistogramOpts{Name: "sandbox_execution_seconds", Help: "Time from a call to its reply.",
			Buckets: prometheus.ExponentialBuckets(0.001, 3, 11)},
	)
	for _, kind := range []string{"decoy", "ssh", "egress", "limit", "timeout"} {
		t.violations.WithLabelValues(kind)
	}
	t.executions.WithLabelValues("ok")
	t.Transferred(0, 0)
	if collector == "" {
		return t, nil
	}
	if address, err := url.Parse(collector); err == nil && len(address.Path) <= 1 {
		collector = address.JoinPath("v1/traces").String()
	}
	exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(collector))
	if err != nil {
		return nil, err
	}
	t.traces = tracesdk.NewTracerProvider(
		tracesdk.WithBatcher(exporter),
		tracesdk.WithResource(resource.NewSchemaless(attribute.String("service.name", "glovebox"))),
	)
	t.tracer = t.traces.Tracer("glovebox")
	return t, nil
}

// Span traces a stage until end is called.
func (t *Telemetry) Span(ctx context.Context, stage string) (_ context.Context, end func()) {
	if t.tracer == nil {
		return ctx, func() {}
	}
	ctx, span := t.tracer.Start(ctx, stage)
	return ctx, func() { span.End() }
}

// Executed counts a reply.
func (t *Telemetry) Executed(status string, took time.Duration) {
	t.executions.WithLabelValues(status).Inc()
	t.seconds.Observe(took.Seconds())
}

// Violated counts a tripwire, a refused connection or a limit.
func (t *Telemetry) Violated(kind string) { t.violations.WithLabelValues(kind).Inc() }

// Decided counts a decision.
func (t *Telemetry) Decided(on, effect string) { t.decisions.WithLabelValues(on, effect).Inc() }

// Transferred counts a connection's bytes.
func (t *Telemetry) Transferred(sent, received int64) {
	t.bytes.WithLabelValues("sent").Add(float64(sent))
	t.bytes.WithLabelValues("received").Add(float64(received))
}

// Gauges reports the sandboxes that counts gives.
func (t *Telemetry) Gauges(counts func() (live, pooled int)) {
	metrics := promauto.With(t.registry)
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "active_sandboxes", Help: "Sandboxes that have an owner."},
		func() float64 { live, _ := counts(); return float64(live) })
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "sandbox_pool_ready", Help: "Clean sandboxes that wait in the pool."},
		func() float64 { _, pooled := counts(); return float64(pooled) })
}

// Handler serves the metrics, with those of the process. Call it once.
func (t *Telemetry) Handler() http.Handler {
	t.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(t.registry, promhttp.HandlerOpts{})
}

// Close sends the spans that are left.
func (t *Telemetry) Close() {
	if t.traces != nil {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		_ = t.traces.Shutdown(ctx)
	}
}
