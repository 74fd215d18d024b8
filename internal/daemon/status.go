package daemon

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/p11accel/p11accel/engine"
	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/config"
	"github.com/p11accel/p11accel/ipc/control"
)

// status is the daemon as one caller may see it.
func (d *daemon) status(caller keyring.Principal) control.DaemonStatus {
	now, usage := d.current.Load(), d.engine.Usage(caller)
	cfg := now.config
	s := control.DaemonStatus{
		Version: d.options.Version, PID: os.Getpid(), Started: d.started, ConfigFile: cfg.File,
		Sockets: d.sockets.paths(), Workers: d.workers,
		Policy: cfg.Policy, Legacy: cfg.Legacy, RequireHardware: cfg.RequireHardware, Offload: d.offloadStatus(cfg),
		Refusals: d.refusals.counts(), Warnings: []string{}, Fallbacks: byStat(d.engine.Fallbacks()),
		TransparentKeys: usage.TransparentKeys, Streams: usage.Streams, Connections: usage.Connections,
		Callers: d.callers(usage),
	}
	withoutTLS13 := d.engine.Keys.WithoutTLS13(caller)
	for _, p := range d.engine.Status() {
		row := providerStatus(p, cfg)
		row.Warnings = append(row.Warnings, tls13Warnings(withoutTLS13[p.Name])...)
		if row.State != control.Up {
			s.Problems = append(s.Problems, fmt.Sprintf("provider %s is %s: %s", row.Name, row.State, row.Reason))
		} else if p.Failing != nil {
			s.Problems = append(s.Problems, fmt.Sprintf("provider %s is up, but failed its last request with %q: see the log, and run `p11accel engine -t %[1]s`", row.Name, op.CodeOf(p.Failing)))
		}
		for _, warning := range row.Warnings {
			s.Warnings = append(s.Warnings, fmt.Sprintf("provider %s: %s", row.Name, warning))
		}
		s.Providers = append(s.Providers, row)
	}
	markFastest(s.Providers)
	s.Warnings = append(s.Warnings, d.descriptorWarnings(cfg)...)
	d.addVerdicts(&s, caller)
	var keyProblems []error
	s.NamedKeys, keyProblems = d.engine.KeyProblems(caller)
	var lines []string
	for _, problem := range keyProblems {
		lines = append(lines, problem.Error())
	}
	socketProblems, reachable := d.sockets.health()
	s.Problems = slices.Concat(s.Problems, fewOf(lines, "problems with keys: see `p11accel key list`"), socketProblems)
	s.Ready = reachable && slices.ContainsFunc(s.Providers, func(p control.ProviderStatus) bool {
		return p.State == control.Up && (!cfg.RequireHardware || d.admits(p.Name))
	})
	d.addService(&s, caller)
	for _, problem := range now.problems {
		if !caller.Admin() {
			problem = "the state folder needs mending: `p11accel status` tells an administrator why"
		}
		s.Problems = append(s.Problems, problem)
	}
	if failure := d.reloadError.Load(); failure != nil {
		problem := "the last reload failed, and the configuration before it is still running"
		if caller.Admin() { // the cause may name other users' keys
			problem += ": " + (*failure).Error()
		}
		s.Problems = append(s.Problems, problem)
	}
	if caller.Admin() {
		s.Warnings = append(append(s.Warnings, cfg.Warnings...), now.warnings...)
		if unsettled := d.sweeper.warnings.Load(); unsettled != nil {
			s.Warnings = append(s.Warnings, *unsettled...)
		}
	}
	if err := cmp.Or(d.stateError, *d.rival.Load()); err != nil {
		s.Warnings = append(s.Warnings, fmt.Sprintf("named keys cannot be added: %v", err))
	}
	if s.Problems == nil {
		s.Problems = []string{}
	}
	s.Degraded = len(s.Problems) > 0
	return s
}

func tls13Warnings(keys []string) (lines []string) {
	for _, name := range keys {
		lines = append(lines, fmt.Sprintf("key %q cannot serve TLS 1.3, since it may sign with neither PSS nor raw RSA; "+
			"use a key that may (see CKA_SIGN and CKA_ALLOWED_MECHANISMS) or an ECDSA key, or limit the proxy to TLS 1.2", name))
	}
	return fewOf(lines, "keys that cannot serve TLS 1.3")
}

func providerStatus(p engine.ProviderStatus, cfg *config.Config) control.ProviderStatus {
	row := control.ProviderStatus{
		Name: p.Name, Description: p.Description, Details: p.Details, State: control.Up,
		Software: p.Software, Simulated: p.Simulated, Restarts: p.Restarts, Warnings: append([]string{}, p.Warnings...),
		Algorithms: []string{}, Omitted: []control.Omission{}, Verdicts: []control.Standing{},
		Operations: byStat(p.Tallies), Errors: p.Errors, Expired: p.Expired, Queued: p.Queued, Running: p.Running,
		Workers: p.Workers, WorkersUp: p.WorkersUp, Lanes: p.Lanes, LanesFilled: p.LanesFilled,
		Latency: control.Latency{Counts: p.Latency.Buckets[:], Sum: p.Latency.Sum.Seconds()},
	}
	if i := slices.IndexFunc(cfg.Providers, func(c config.Provider) bool { return c.Name == p.Name }); i >= 0 {
		row.Type = cfg.Providers[i].Type
	}
	if p.Down != nil {
		row.State, row.Reason = control.Down, p.Down.Error()
	} else if p.Disabled {
		row.State, row.Reason = control.Disabled, fmt.Sprintf("`p11accel provider enable %s` returns it to service", p.Name)
	}
	for _, a := range op.Algorithms() {
		if capability, ok := p.Algorithms[a]; ok {
			if row.Algorithms = append(row.Algorithms, a.String()); capability.StoredOnly {
				row.StoredOnly = append(row.StoredOnly, a.String())
			}
		} else if why := p.Omitted[a]; why != "" {
			row.Omitted = append(row.Omitted, control.Omission{Algorithm: a.String(), Reason: why})
		}
	}
	for _, bound := range engine.LatencyBounds {
		row.Latency.Bounds = append(row.Latency.Bounds, bound.Seconds())
	}
	for _, s := range p.Speeds {
		row.Speeds = append(row.Speeds, control.Speed{Algorithm: s.Workload.String(), Bytes: s.Bytes, Seconds: s.Time.Seconds(), Samples: s.Samples})
	}
	return row
}

func byStat(tallies []engine.Tally) map[string]uint64 {
	counts := map[string]uint64{}
	for _, t := range tallies {
		counts[t.Workload.Stat()] += t.Completed
	}
	return counts
}

func markFastest(providers []control.ProviderStatus) {
	best := map[control.Speed]*control.Speed{}
	for _, p := range providers {
		for i := range p.Speeds {
			s := &p.Speeds[i]
			trial := control.Speed{Algorithm: s.Algorithm, Bytes: s.Bytes}
			if p.State == control.Up && (best[trial] == nil || s.Seconds < best[trial].Seconds) {
				best[trial] = s
			}
		}
	}
	for _, s := range best {
		s.Chosen = true
	}
}

func (d *daemon) callers(usage engine.Usage) []control.Caller {
	callers := []control.Caller{}
	for _, c := range usage.Callers {
		callers = append(callers, control.Caller{
			UID: c.UID, User: d.names.lookUp(c.UID), PID: c.PID, Process: processName(c.PID),
			Client: c.Client, Connections: c.Connections, Operations: c.Operations, Failures: c.Failures,
		})
	}
	return callers
}

// fewOf keeps a list readable when one cause touches very many keys.
func fewOf(lines []string, what string) []string {
	const most = 20
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("and %d more %s", len(lines)-most, what))
}
