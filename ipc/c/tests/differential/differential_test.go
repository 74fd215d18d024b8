//go:build conda

package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A setup is one way to turn p11accel on.
type setup struct {
	name    string
	library string // "provider" or "ENGINE", as the manual calls them; empty for none
	offload string
	first   bool // openssl.cnf lists the provider before the default one
}

var setups = []setup{
	{name: "provider", library: "provider", offload: "rsa,ec,dsa"},
	{name: "provider first, all classes", library: "provider", offload: "all", first: true},
	{name: "ENGINE", library: "ENGINE", offload: "rsa,ec,dsa"},
	{name: "ENGINE, all classes", library: "ENGINE", offload: "all"},
}

func TestCondaDifferences(t *testing.T) {
	w := newWorld(t)
	allowed := readManual(t)
	var planned, compared sync.Map

	t.Run("OpenSSL", func(t *testing.T) {
		for _, version := range w.versions {
			for _, place := range places {
				stock := sync.OnceValues(func() (observations, error) { return w.observe(run{version: version, place: place}) })
				for _, s := range setups {
					if s.library == "ENGINE" && !version.hasEngines {
						continue
					}
					for _, daemon := range daemonStates {
						r := run{version, place, s, daemon}
						planned.Store(r.String(), true)
						t.Run(r.String(), func(t *testing.T) {
							t.Parallel()
							place.require(t)
							want, err := stock()
							check(t, err)
							got, err := w.observe(r)
							check(t, err)
							compare(t, r, want, got, allowed)
							compared.Store(r.String(), true)
						})
					}
				}
			}
		}
	})

	for name := range planned.Range {
		if _, ok := compared.Load(name); !ok {
			return
		}
	}
	for _, pattern := range allowed.unused() {
		t.Errorf("docs/libraries.md lists a difference that no longer shows: %s", pattern)
	}
}

func compare(t *testing.T, r run, want, got observations, allowed *manual) {
	t.Helper()
	names := maps.Clone(want)
	maps.Copy(names, got)
	var unlisted []string
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if want[name] == got[name] || (!r.hasEveryCommand() && isExtraCommand(name)) || allowed.lists(r.setup.library, name) {
			continue
		}
		unlisted = append(unlisted, fmt.Sprintf("%s\n\twithout: %.400q\n\twith:    %.400q", name, want[name], got[name]))
	}
	if len(unlisted) > 0 {
		t.Errorf("%d of %d results differ, and docs/libraries.md does not say so:\n%s", len(unlisted), len(names), strings.Join(unlisted, "\n"))
	}
}

// A library that did nothing would pass every comparison. Only tokens offer DSA and DH, so those stay on the host here.
func TestCondaWorkReachesTheDaemon(t *testing.T) {
	w := newWorld(t)
	for _, version := range w.versions {
		for _, s := range setups {
			if s.library == "ENGINE" && !version.hasEngines {
				continue
			}
			statistics := []string{"rsaprivate", "ecdsasign"}
			if s.offload == "all" {
				statistics = append(statistics, "rsapublic", "ecdsaverify", "aes", "sha256")
			}
			before := w.tallies(t, statistics)
			r := run{version, places[0], s, daemonUp}
			dir, err := w.folder(r)
			check(t, err)
			check(t, w.observeCalls(r, dir, observations{}))
			for i, after := range w.tallies(t, statistics) {
				if after == before[i] {
					t.Errorf("%s: %s did not rise", r, statistics[i])
				}
			}
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
