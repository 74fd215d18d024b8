package audit

import (
	"cmp"
	"slices"

	"github.com/p11accel/p11accel/engine/keyring"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/kstat"
)

// mostKeys bounds the stored keys that one verification probes on a provider without being asked to by name.
const mostKeys = 8

// A Scope limits a verification. An empty field sets no limit.
type Scope struct {
	Provider   string   `json:"provider"`
	Algorithms []string `json:"algorithms"`
	Key        string   `json:"key,omitempty"`
}

// Covers reports whether the scope's algorithms include a kind.
func (s Scope) Covers(kind Kind) bool {
	return len(s.Algorithms) == 0 || slices.ContainsFunc(s.Algorithms, func(name string) bool {
		kinds, _ := parseKinds(name) // [Auditor.Plan] reports a wrong one
		return slices.Contains(kinds, kind)
	})
}

// usualKinds are what a TLS server asks for, and the size that cards most often
// leave to software.
var usualKinds = []Kind{
	{Algorithm: op.RSA, Bits: 2048}, {Algorithm: op.RSA, Bits: 4096}, {Algorithm: op.ECDSA, Bits: 256},
	{Algorithm: op.AES128CBC}, {Algorithm: op.SHA256},
}

// Plan lists the checks that a scope stands for, with the keys that a principal
// may use. A name for one kind of work yields a check on every provider; a name
// for several, or no name, yields those that the provider offers.
func (a *Auditor) Plan(who keyring.Principal, scope Scope) ([]Check, error) {
	watches := *a.watches.Load()
	if scope.Provider != "" {
		w, err := a.find(scope.Provider)
		if err != nil {
			return nil, err
		}
		watches = []*watch{w}
	}
	var named [][]Kind
	for _, name := range scope.Algorithms {
		kinds, err := parseKinds(name)
		if err != nil {
			return nil, err
		}
		named = append(named, kinds)
	}
	if scope.Key != "" {
		return planKey(watches, who, scope, slices.Concat(named...))
	}
	var checks []Check
	for _, w := range watches {
		var kinds []Kind
		if len(named) == 0 {
			kinds = w.offered(w.usual())
		}
		for _, more := range named {
			kinds = append(kinds, w.offered(more)...)
		}
		for _, kind := range kinds {
			if check := (Check{Provider: w.name, Kind: kind}); !slices.Contains(checks, check) {
				checks = append(checks, check)
			}
		}
		checks = append(checks, w.storedChecks(who, kinds, len(named) == 0)...)
	}
	return checks, nil
}

// usual is RSA-2048, the other usual work that has a counter, and whatever the
// provider has been doing.
func (w *watch) usual() []Kind {
	kinds := []Kind{usualKinds[0]}
	seen, _ := w.seen()
	for _, work := range seen {
		kinds = append(kinds, work.Kind)
	}
	for _, kind := range usualKinds[1:] {
		if f, fixed := w.fixed(kind); !fixed || f.Verdict != kstat.Unknown {
			kinds = append(kinds, kind)
		}
	}
	return sortKinds(kinds)
}

// offered keeps the kinds that the provider offers, or else the first, whose
// result will say why it does not.
func (w *watch) offered(kinds []Kind) []Kind {
	if offered := slices.DeleteFunc(slices.Clone(kinds), func(k Kind) bool { return w.provider.Offers(k) != nil }); len(offered) > 0 {
		return offered
	}
	return kinds[:1]
}

// storedChecks covers the stored keys that have done such work, since a
// throwaway key does not speak for them, and if asked the idle key pairs too.
// The worst and then the busiest come first.
func (w *watch) storedChecks(who keyring.Principal, kinds []Kind, idleToo bool) (checks []Check) {
	tallied := w.tallied()
	var works []Work
	for _, k := range w.provider.Keys(who) {
		for i, kind := range kindsOf(k) {
			work := keyWork(k, kind)
			used := tallied[work] > 0 && slices.Contains(kinds, kind)
			if k.Stored && w.gauges[kind.stat()] != nil && (used || idleToo && i == 0 && !work.bulk()) {
				works = append(works, work)
			}
		}
	}
	statuses := w.statuses(works)
	slices.SortStableFunc(works, func(a, b Work) int {
		return cmp.Or(cmp.Compare(badness[statuses[b].Verdict], badness[statuses[a].Verdict]), cmp.Compare(tallied[b], tallied[a]))
	})
	for _, work := range works[:min(len(works), mostKeys)] {
		checks = append(checks, Check{Provider: w.name, Kind: work.Kind, Key: work.Key.Name})
	}
	return checks
}

// planKey checks one key on each provider that may hold it.
func planKey(watches []*watch, who keyring.Principal, scope Scope, named []Kind) ([]Check, error) {
	var checks, unoffered []Check
	for _, w := range watches {
		k, err := w.key(who, scope.Key)
		if err != nil && scope.Provider != "" {
			return nil, err
		} else if err != nil {
			continue
		}
		kinds := w.kindsFor(k, named)
		if len(kinds) == 0 {
			return nil, op.ErrInvalid.Errorf("key %q is %s, which cannot do that work: leave the algorithm out", k.Name, k.Public)
		}
		for _, kind := range kinds {
			if check := (Check{Provider: w.name, Kind: kind, Key: k.Name}); w.provider.Offers(kind) == nil {
				checks = append(checks, check)
			} else {
				unoffered = append(unoffered, check)
			}
		}
	}
	if len(checks)+len(unoffered) == 0 {
		return nil, op.ErrInvalid.Errorf("no provider may hold key %q: check its `providers`", scope.Key)
	}
	if len(checks) == 0 {
		return unoffered, nil
	}
	return checks, nil
}

// kindsFor picks a key's work: what was named, or what a secret key has done, or the usual.
func (w *watch) kindsFor(k keyring.Named, named []Kind) []Kind {
	kinds := kindsOf(k)
	if len(named) > 0 || len(kinds) == 0 {
		return slices.DeleteFunc(kinds, func(kind Kind) bool { return !slices.Contains(named, kind) })
	}
	if !k.Public.Type.Secret() {
		return kinds[:1]
	}
	tallied := w.tallied()
	if used := slices.DeleteFunc(slices.Clone(kinds), func(kind Kind) bool { return tallied[Work{kind, k.Ref}] == 0 }); len(used) > 0 {
		return used
	}
	return w.offered(kinds)[:1]
}

func (w *watch) key(who keyring.Principal, name string) (keyring.Named, error) {
	for _, k := range w.provider.Keys(who) {
		if k.Name == name {
			return k, nil
		}
	}
	return keyring.Named{}, op.ErrInvalid.Errorf("provider %s does not hold a key %.128q that you may use: see `p11accel key list`", w.name, name)
}
