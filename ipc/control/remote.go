package control

import "time"

// A Fault says what kind of thing keeps a server of a pool from being used.
type Fault string

// The faults.
const (
	FaultFiles      Fault = "files"       // this host's certificate, key or CA cannot be read
	FaultLookup     Fault = "lookup"      // the server's name has no address
	FaultName       Fault = "name"        // the server's certificate is for another name
	FaultRoute      Fault = "route"       // nothing answers at its address
	FaultCA         Fault = "ca"          // one side does not trust the other's certificate
	FaultExpiry     Fault = "expiry"      // a certificate has expired
	FaultClock      Fault = "clock"       // a certificate is not valid yet, or the hosts disagree about the time
	FaultNotListed  Fault = "not_listed"  // no key's allow.clients lists this host
	FaultNotServing Fault = "not_serving" // it is starting, stopping, full, or has no provider that works
	FaultProtocol   Fault = "protocol"    // it does not speak the service, or its answers are wrong
)

// A Server is one address of a provider of type remote.
type Server struct {
	Name    string `json:"name"`    // as `servers` has it
	Address string `json:"address"` // the same, if the name has no address
	State   string `json:"state"`   // [Up] or [Down]
	// A server that is up may have a Fault too, which keeps work from it or soon will.
	Fault  Fault  `json:"fault,omitempty"`
	Reason string `json:"reason,omitempty"`

	Keys       int       `json:"keys"`
	Operations uint64    `json:"operations"`
	Failures   uint64    `json:"failures"` // calls that it failed, whether or not another server then did them
	Running    int       `json:"running"`
	Expires    time.Time `json:"expires,omitzero"` // its certificate
	// Verdicts are the server's own, each the worst among its keys that do such work.
	Verdicts []Standing `json:"verdicts"`
}

// Service describes the daemon's service to other hosts.
type Service struct {
	Listen      string    `json:"listen"`
	Expires     time.Time `json:"expires"` // its certificate
	Connections int       `json:"connections"`
	Clients     []Client  `json:"clients"` // for administrators only
}

// A Client sums the open connections of one identity.
type Client struct {
	Name        string    `json:"name"`      // the names in its certificate, with commas between
	Addresses   []string  `json:"addresses"` // the first few
	Connections int       `json:"connections"`
	Operations  uint64    `json:"operations"`
	Failures    uint64    `json:"failures"`
	Expires     time.Time `json:"expires"` // the first of its certificates to do so
}

// Condition is the server's state and any fault, for a table.
func (s Server) Condition() string {
	if s.Fault == "" {
		return s.State
	}
	return s.State + " (" + string(s.Fault) + ")"
}

// Verdict sums up the server's verdicts, for a table.
func (s Server) Verdict() string {
	word, label := "-", ""
	for i, v := range s.Verdicts {
		if v.Simulated {
			label = "simulated "
		}
		if i > 0 && v.Verdict != word {
			v.Verdict = "mixed"
		}
		word = v.Verdict
	}
	return label + word
}
