// Package evidence defines the commands behind `p11accel kstat` and `p11accel
// verify`. Anyone who can connect may run them.
//
// They are apart from package control so that the Go client, which imports
// that, does not link the audit.
package evidence

import (
	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

// Kstat returns the daemon's tallies, and if asked its devices' counters too.
const Kstat control.Command[KstatRequest, KstatReport] = "kstat"

// A KstatRequest says how much to read.
type KstatRequest struct {
	Devices bool `json:"devices"`
}

// A KstatReport is what could be read, and why the rest could not.
type KstatReport struct {
	Rows     []kstat.Row `json:"rows"`
	Problems []string    `json:"problems"`
}

const (
	// VerifyPlan lists the checks that a Scope stands for.
	VerifyPlan control.Command[Scope, []audit.Check] = "verify plan"
	// Verify probes for one of them.
	Verify control.Command[audit.Check, audit.Result] = "verify"
	// VerifyBegin notes how things stand before someone else's command runs.
	VerifyBegin control.Command[Scope, Baseline] = "verify begin"
	// VerifyEnd reports on the work that has arrived since then.
	VerifyEnd control.Command[Baseline, []audit.Result] = "verify end"
	// VerifyProgress says how far the probes that are under way have got, by provider.
	VerifyProgress control.Command[control.None, map[string]kstat.Progress] = "verify progress"
	// Foreign reports other people's traffic on counters that are not said to be shared. It takes a few seconds.
	Foreign control.Command[control.None, []audit.Foreign] = "foreign traffic"
)

// A Scope limits a verification.
type Scope = audit.Scope

// A Baseline is what the caller keeps between VerifyBegin and VerifyEnd.
type Baseline struct {
	Scope     Scope             `json:"scope"`
	Audit     audit.Baseline    `json:"audit"`
	Fallbacks map[string]uint64 `json:"fallbacks"`
}
