// Package metrics serves the daemon's state to Prometheus and to health
// probes. Start at [Listen].
package metrics

import (
	"context"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

// A Source is the daemon.
type Source interface {
	Status(ctx context.Context) control.DaemonStatus
	// Counters reads the devices, and says why any could not be read.
	Counters(ctx context.Context) (rows []kstat.Row, problems []string)
	// KeyUse has no keys unless the operator lets metrics name them.
	KeyUse() (keys []control.KeyUse, unrecorded uint64)
	// Alive returns once requests are seen to be read.
	Alive(ctx context.Context) error
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("p11accel_"+name, help, labels, nil)
}

var (
	buildInfo   = describe("build_info", "The daemon's version.", "version")
	degraded    = describe("degraded", "1 if `p11accel status` reports a problem.")
	connections = describe("connections", "Open connections.")
	keys        = describe("keys", "Keys loaded.", "kind")
	streams     = describe("streams", "Open cipher and digest streams.")
	refusals    = describe("refusals_total", "Requests and connections that failed or were refused.", "reason")
	fallbacks   = describe("fallbacks_total", "Operations that libraries say they computed themselves.", "statistic")
	advised     = describe("advised_total", "Times that a library with work in hand was told which work to keep.")

	keyOperations = describe("key_operations_total", "Operations with a named key: ok, refused by a rule or a limit, or failed.", "key", "result")
	keyLastUse    = describe("key_last_use_timestamp_seconds", "When a named key last did an operation.", "key")
	keyUsesLost   = describe("key_uses_unrecorded_total", "Uses that the key-use log had no room for.")

	providerInfo = describe("provider_info", "What a provider is.", "provider", "type", "software", "simulated")
	providerUp   = describe("provider_up", "1 if the provider works, whether or not it is disabled.", "provider")
	disabled     = describe("provider_disabled", "1 after `p11accel provider disable`.", "provider")
	restarts     = describe("provider_restarts_total", "Recoveries of the provider.", "provider")
	workers      = describe("provider_workers", "Processes that the provider is configured to run in.", "provider")
	workersUp    = describe("provider_workers_up", "Those of them that take work.", "provider")
	operations   = describe("operations_total", "Completed operations.", "provider", "statistic")
	failures     = describe("errors_total", "Tasks that the provider failed, whether or not a retry mended them.", "provider")
	expired      = describe("expired_total", "Requests dropped from the queue: out of time, or abandoned.", "provider")
	queueDepth   = describe("queue_depth", "Requests waiting for the provider.", "provider")
	running      = describe("running", "Requests inside the provider.", "provider")
	lanes        = describe("batch_lanes_total", "Requests that RSA batches had room for.", "provider")
	lanesFilled  = describe("batch_lanes_filled_total", "Requests that RSA batches held.", "provider")
	latency      = describe("request_duration_seconds", "Time from a request's arrival to its result.", "provider")
	verdict      = describe("verdict", "1 for the audit's current verdict, and 0 for the others.", "provider", "algorithm", "verdict", "simulated")
	proved       = describe("verdict_proved_timestamp_seconds", "When a probe last proved a standing verdict of hardware.", "provider", "algorithm", "simulated")
	storedKeys   = describe("stored_key_verdicts", "Stored keys' verdicts, counted by what they are.", "provider", "verdict", "simulated")

	deviceCounter = describe("device_statistic", "A statistic as the device reports it. It may wrap or be reset.",
		"module", "device_instance", "name", "statistic", "simulated")
	unreadable = describe("device_sources_unreadable", "Counter sources that could not be read in this scrape.")
)

// A collector asks its source afresh on each scrape, and keeps nothing.
type collector struct{ source Source }

// Describe says nothing, because the devices decide what there is.
func (collector) Describe(chan<- *prometheus.Desc) {}

type emitter chan<- prometheus.Metric

func (e emitter) emit(d *prometheus.Desc, kind prometheus.ValueType, value float64, labels []string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD") // devices choose some of them
	}
	e <- prometheus.MustNewConstMetric(d, kind, value, labels...)
}

func (e emitter) gauge(d *prometheus.Desc, value int, labels ...string) {
	e.emit(d, prometheus.GaugeValue, float64(value), labels)
}

func (e emitter) counter(d *prometheus.Desc, value uint64, labels ...string) {
	e.emit(d, prometheus.CounterValue, float64(value), labels)
}

func (e emitter) flag(d *prometheus.Desc, set bool, labels ...string) {
	if set {
		e.gauge(d, 1, labels...)
	} else {
		e.gauge(d, 0, labels...)
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	e, s := emitter(out), c.source.Status(ctx)
	e.gauge(buildInfo, 1, s.Version)
	e.flag(degraded, s.Degraded)
	e.gauge(connections, s.Connections)
	e.gauge(keys, s.NamedKeys, "named")
	e.gauge(keys, s.TransparentKeys, "transparent")
	e.gauge(streams, s.Streams)
	e.counter(advised, s.Advised)
	// Zeros are published too, or increase() would miss each first rise.
	for _, reason := range control.Reasons() {
		e.counter(refusals, s.Refusals[reason], reason)
	}
	for _, statistic := range kstat.Statistics() {
		e.counter(fallbacks, s.Fallbacks[statistic], statistic)
		for _, p := range s.Providers {
			e.counter(operations, p.Operations[statistic], p.Name, statistic)
		}
	}
	for _, p := range s.Providers {
		e.provider(p)
	}
	named, unrecorded := c.source.KeyUse()
	e.keyUse(named, unrecorded)
	e.remote(s, len(named) > 0)

	rows, problems := c.source.Counters(ctx)
	e.gauge(unreadable, len(problems))
	for _, r := range rows {
		if n, err := strconv.ParseUint(r.Value, 10, 64); err == nil && r.Statistic != "crtime" && r.Statistic != "snaptime" {
			e.emit(deviceCounter, prometheus.UntypedValue, float64(n),
				[]string{r.Module, strconv.Itoa(r.Instance), r.Name, r.Statistic, strconv.FormatBool(r.Simulated)})
		}
	}
}

func (e emitter) keyUse(keys []control.KeyUse, unrecorded uint64) {
	e.counter(keyUsesLost, unrecorded)
	for _, k := range keys {
		e.counter(keyOperations, k.OK, k.Name, "ok")
		e.counter(keyOperations, k.Refused, k.Name, "refused")
		e.counter(keyOperations, k.Failed, k.Name, "failed")
		if !k.Last.IsZero() {
			e.emit(keyLastUse, prometheus.GaugeValue, float64(k.Last.Unix()), []string{k.Name})
		}
	}
}

func (e emitter) provider(p control.ProviderStatus) {
	simulated := strconv.FormatBool(p.Simulated)
	e.gauge(providerInfo, 1, p.Name, p.Type, strconv.FormatBool(p.Software), simulated)
	e.flag(providerUp, p.State != control.Down, p.Name)
	e.flag(disabled, p.State == control.Disabled, p.Name)
	e.counter(restarts, uint64(p.Restarts), p.Name)
	if p.Workers > 0 {
		e.gauge(workers, p.Workers, p.Name)
		e.gauge(workersUp, p.WorkersUp, p.Name)
	}
	e.counter(failures, p.Errors, p.Name)
	e.counter(expired, p.Expired, p.Name)
	e.gauge(queueDepth, p.Queued, p.Name)
	e.gauge(running, p.Running, p.Name)
	e.counter(lanes, p.Lanes, p.Name)
	e.counter(lanesFilled, p.LanesFilled, p.Name)

	var total uint64
	buckets := map[float64]uint64{}
	for i, n := range p.Latency.Counts {
		if total += n; i < len(p.Latency.Bounds) {
			buckets[p.Latency.Bounds[i]] = total
		}
	}
	e <- prometheus.MustNewConstHistogram(latency, total, p.Latency.Sum, buckets, p.Name)

	for _, v := range p.Verdicts {
		if !v.Proved.IsZero() {
			e.emit(proved, prometheus.GaugeValue, float64(v.Proved.Unix()), []string{p.Name, v.Algorithm, simulated})
		}
	}
	byVerdict := map[string]int{}
	for _, v := range p.KeyVerdicts {
		byVerdict[v.Verdict]++
	}
	for _, each := range []kstat.Verdict{kstat.Hardware, kstat.Software, kstat.Partial, kstat.Unknown} {
		for _, v := range p.Verdicts {
			e.flag(verdict, v.Verdict == string(each), p.Name, v.Algorithm, string(each), simulated)
		}
		e.gauge(storedKeys, byVerdict[string(each)], p.Name, string(each), simulated)
	}
}
