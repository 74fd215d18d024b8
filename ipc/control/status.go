package control

import (
	"slices"
	"time"
)

// Commands that anyone who can connect may run.
const (
	// Status describes the daemon. Ordinary users see only their own keys and connections.
	Status Command[None, DaemonStatus] = "status"
	// SelfTest runs real operations on the named provider, and fails if any is wrong.
	SelfTest Command[string, SelfTestReport] = "self-test"
	// Pin sends this connection's work to the named provider only.
	Pin Command[string, None] = "pin"
)

// Commands for root and the daemon's user. Each takes a provider's name.
const (
	DisableProvider Command[string, None] = "provider disable"
	EnableProvider  Command[string, None] = "provider enable"
	RetryProvider   Command[string, None] = "provider retry"
)

// DaemonStatus is what `status --json` prints.
type DaemonStatus struct {
	Version         string    `json:"version"`
	PID             int       `json:"pid"`
	Started         time.Time `json:"started"`
	ConfigFile      string    `json:"config_file"`
	Sockets         []string  `json:"sockets"`
	Workers         int       `json:"workers"`
	Policy          string    `json:"policy"`
	Legacy          bool      `json:"legacy"`
	RequireHardware bool      `json:"require_hardware"`
	Offload

	// Degraded is set when there are Problems.
	Degraded bool     `json:"degraded"`
	Problems []string `json:"problems"`
	Warnings []string `json:"warnings"`
	// Ready is false while there is no work that the daemon could do.
	Ready bool `json:"ready"`
	// Refusals counts the requests and connections that failed or were refused, by each of [Reasons].
	Refusals map[string]uint64 `json:"refusals"`

	Providers []ProviderStatus `json:"providers"`
	// Fallbacks counts, by statistic, what libraries say they computed themselves.
	Fallbacks map[string]uint64 `json:"fallbacks"`

	NamedKeys       int      `json:"named_keys"`
	TransparentKeys int      `json:"transparent_keys"`
	Streams         int      `json:"streams"`
	Connections     int      `json:"connections"`
	Callers         []Caller `json:"callers"`
	// Remote is nil unless the daemon serves other hosts.
	Remote *Service `json:"remote,omitempty"`
}

// The values of [ProviderStatus.State].
const (
	Up       = "up"
	Down     = "down"
	Disabled = "disabled"
)

// ProviderStatus describes one provider.
type ProviderStatus struct {
	Name        string   `json:"name"`
	Type        string   `json:"type"`
	Description string   `json:"description"`
	State       string   `json:"state"`
	Reason      string   `json:"reason,omitempty"` // why it is not up
	Software    bool     `json:"software"`
	Simulated   bool     `json:"simulated"`
	Restarts    int      `json:"restarts"`
	Workers     int      `json:"workers,omitempty"` // processes; none for the cpu
	WorkersUp   int      `json:"workers_up"`
	Warnings    []string `json:"warnings"`
	Details     []string `json:"details,omitempty"`
	Servers     []Server `json:"servers,omitempty"` // of a pool

	Algorithms []string   `json:"algorithms"`
	StoredOnly []string   `json:"stored_only,omitempty"` // those that it does only with the keys that it stores
	Omitted    []Omission `json:"omitted"`
	Verdicts   []Standing `json:"verdicts"` // each the worst among the keys that do such work
	// KeyVerdicts are those of the stored keys that the caller may use.
	KeyVerdicts []Standing `json:"key_verdicts,omitempty"`

	Operations map[string]uint64 `json:"operations"` // completed, by statistic
	Errors     uint64            `json:"errors"`
	Expired    uint64            `json:"expired"`
	Queued     int               `json:"queued"`
	Running    int               `json:"running"`
	// Of the Lanes that batches had room for, LanesFilled held a request.
	Lanes       uint64  `json:"lanes"`
	LanesFilled uint64  `json:"lanes_filled"`
	Latency     Latency `json:"latency"`
	Speeds      []Speed `json:"speeds,omitempty"`
}

// A SelfTestReport says how far a self-test that found no fault could go.
type SelfTestReport struct {
	Passed   []string   `json:"passed,omitempty"`
	Untested []Omission `json:"untested,omitempty"` // offered, but declined
	Keyless  bool       `json:"keyless,omitempty"`  // nothing that passed uses a key
}

// WorstKeys returns KeyVerdicts with those that are not hardware first.
func (p *ProviderStatus) WorstKeys() []Standing {
	proved := func(s Standing) bool { return !s.Proved.IsZero() }
	return slices.Concat(slices.DeleteFunc(slices.Clone(p.KeyVerdicts), proved),
		slices.DeleteFunc(slices.Clone(p.KeyVerdicts), func(s Standing) bool { return !proved(s) }))
}

// An Omission is an algorithm that a provider does not offer.
type Omission struct {
	Algorithm string `json:"algorithm"`
	Reason    string `json:"reason"`
}

// A Standing is the audit's current verdict on one algorithm and key size.
type Standing struct {
	Algorithm string    `json:"algorithm"`
	Verdict   string    `json:"verdict"`
	Reason    string    `json:"reason"`
	Counter   string    `json:"counter"`
	Since     time.Time `json:"since"`
	// Proved is when a probe last found hardware, while that verdict stands.
	Proved time.Time `json:"proved,omitzero"`
	Key    string    `json:"key,omitempty"`
	// Server is set if the verdict is that server's, and Simulated if its device is a test double.
	Server    string `json:"server,omitempty"`
	Simulated bool   `json:"simulated,omitempty"`
}

// Latency is a histogram of the time from a request's arrival to its result.
type Latency struct {
	Bounds []float64 `json:"bounds_seconds"`
	Counts []uint64  `json:"counts"` // not cumulative; one more than Bounds
	Sum    float64   `json:"sum_seconds"`
}

// A Speed is a measurement that `policy: fastest` routes by.
type Speed struct {
	Algorithm string  `json:"algorithm"`
	Bytes     int     `json:"bytes,omitempty"` // inputs up to this size
	Seconds   float64 `json:"seconds"`         // the provider's time per request
	Samples   int     `json:"samples"`
	Chosen    bool    `json:"chosen"` // no provider that is up measured faster
}

// A Caller sums the open connections of one library in one process.
type Caller struct {
	UID         uint32 `json:"uid"`
	User        string `json:"user"`
	PID         int    `json:"pid"`
	Process     string `json:"process"`
	Client      string `json:"client"`
	Connections int    `json:"connections"`
	Operations  uint64 `json:"operations"`
	Failures    uint64 `json:"failures"` // requests that failed or were refused
}
