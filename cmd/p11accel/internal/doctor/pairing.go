package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/hsm/token"
	"github.com/p11accel/p11accel/hsm/uri"
	"github.com/p11accel/p11accel/kstat"
)

// pairingTime is how long one token gets to move one profile's counters.
const pairingTime = 30 * time.Second

// A pairing asks whether a token's work moves a profile's counters, in their usual place.
type pairing struct {
	Token   uri.URI
	Profile string
}

// try runs where the module is loaded. The experiment is that of `verify`, with work that needs no PIN.
func (p pairing) try(module *token.Module) (bool, error) {
	spec := kstat.Spec{Profile: p.Profile}
	if err := spec.Validate(); err != nil {
		return false, err
	}
	exercises, err := module.Exercises(p.Token, patience)
	if err != nil {
		return false, err
	}
	devices := kstat.Open([]kstat.Spec{spec})
	for _, exercise := range exercises {
		counter, err := devices.Counter(exercise.Statistic)
		// Software draws on the host's generator too, so random numbers show nothing about a counter of all work.
		if general, _ := devices.Counter("rsapublic"); err != nil || exercise.Statistic == "rng" && general != nil {
			continue
		}
		work := func(_ context.Context, n int) (err error) {
			for ; n > 0 && err == nil; n-- {
				err = exercise.Run()
			}
			return err
		}
		if (kstat.Experiment{Read: counter.Read, Work: work, Weak: counter.Weak}).Run(context.Background()).Verdict == kstat.Hardware {
			return true, nil
		}
	}
	return false, nil
}

// pairCounters gives each device the profiles that its work is seen to move, and remarks on the rest.
func pairCounters(ctx context.Context, devices []candidate) (remarks []string) {
	var unpaired []string
	for _, profile := range findCounters(ctx) {
		paired := false
		for i, c := range devices {
			answer, err := askModule(ctx, moduleSettings{Module: c.module, Pairing: &pairing{c.URI, profile}}, nil, pairingTime)
			if err != nil {
				remarks = append(remarks, fmt.Sprintf("token %q was not tried against the counters of %s: %v", c.Label, profile, err))
			} else if answer.Paired {
				devices[i].profiles, paired = append(devices[i].profiles, profile), true
			}
		}
		if !paired {
			unpaired = append(unpaired, profile)
		}
	}
	if len(unpaired) > 0 {
		remarks = append(remarks, "this host has counters of "+strings.Join(unpaired, ", ")+", which no token was seen to move without its PIN: "+
			"set `profile` on the provider that they belong to, and check it with `p11accel verify`")
	}
	return remarks
}

// findCounters returns the profiles whose counters can be read in their usual place.
func findCounters(ctx context.Context) []string {
	return slices.DeleteFunc(kstat.Profiles(), func(profile string) bool {
		spec := kstat.Spec{Profile: profile}
		if spec.Validate() != nil { // it has no usual place
			return true
		}
		rows, err := kstat.Open([]kstat.Spec{spec}).Read(ctx).Rows()
		return err != nil || len(rows) == 0
	})
}
