package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/p11accel/p11accel/internal/plain"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/link"
	"github.com/p11accel/p11accel/kstat"
)

// An engineEntry is one provider in `engine --json`.
type engineEntry struct {
	Name        string             `json:"name"`
	Description string             `json:"description"`
	Available   bool               `json:"available"`
	Refused     bool               `json:"refused,omitempty"` // it works, but require_hardware sends it nothing
	Tested      bool               `json:"tested"`
	Reason      string             `json:"reason,omitempty"`
	Software    bool               `json:"software"`
	Simulated   bool               `json:"simulated"`
	Algorithms  []string           `json:"algorithms"`
	StoredOnly  []string           `json:"stored_only,omitempty"`
	Omitted     []control.Omission `json:"omitted"`
	Verdicts    []control.Standing `json:"verdicts"`
	Warnings    []string           `json:"warnings"`
	Details     []string           `json:"details,omitempty"`

	control.SelfTestReport
}

type engineFlags struct{ capabilities, test, verbose int }

func newEngineCommand(g *globals) *cobra.Command {
	var flags engineFlags
	cmd := g.reports(&cobra.Command{
		Use:   "engine [-c] [-t] [-v] [NAME...]",
		Short: "List providers and what they can do, as `openssl engine` does",
		Long:  "List providers and what they can do, as `openssl engine` does.\nWith -t, exit 1 if any is unavailable.",
		RunE: func(cmd *cobra.Command, names []string) error {
			l, err := g.dial(cmd.Context())
			if err != nil {
				return err
			}
			defer l.Close()
			status, err := control.Status.Call(cmd.Context(), l, control.None{})
			if err != nil {
				return err
			}
			entries, err := engineEntries(status.Providers, names)
			if err != nil {
				return err
			}
			var exit error
			for i := range entries {
				e := &entries[i]
				if e.Tested = flags.test > 0; e.Tested && e.Available {
					if e.SelfTestReport, err = control.SelfTest.Call(cmd.Context(), l, e.Name); errors.Is(err, link.ErrBroken) {
						return err
					} else if err != nil {
						e.Available, e.Reason = false, err.Error()
					}
				}
				if e.Tested && !e.Available {
					exit = &exitError{code: exitFailure}
				}
				// After the exit code, since a provider that is refused as configured is no fault.
				if e.Available && status.RequireHardware && e.onlySoftware() {
					e.Available, e.Refused = false, true
					e.Reason = "require_hardware is set, and it computes on this host's processor"
				}
				if !g.json {
					e.print(cmd.OutOrStdout(), flags)
				}
			}
			if g.json {
				return cmp.Or(printJSON(cmd.OutOrStdout(), entries), exit)
			}
			return exit
		},
	})
	// Counts, because openssl's users type -tt and -vvv.
	cmd.Flags().CountVarP(&flags.capabilities, "capabilities", "c", "list the algorithms that each provider can do now")
	cmd.Flags().CountVarP(&flags.test, "test", "t", "run a self-test on each provider")
	cmd.Flags().CountVarP(&flags.verbose, "verbose", "v", "also show the RSA kernels in use, verdicts, warnings, and what is left out and why")
	return cmd
}

func engineEntries(providers []control.ProviderStatus, names []string) (entries []engineEntry, err error) {
	var all []string
	for _, p := range providers {
		all = append(all, p.Name)
	}
	if len(names) == 0 {
		names = all
	}
	for _, name := range names {
		i := slices.Index(all, name)
		if i < 0 {
			return nil, usageError("no provider named %q: the providers are %s", name, strings.Join(all, ", "))
		}
		p := providers[i]
		e := engineEntry{
			Name: p.Name, Description: p.Description, Available: p.State == control.Up, Reason: p.Reason,
			Software: p.Software, Simulated: p.Simulated,
			Algorithms: p.Algorithms, StoredOnly: p.StoredOnly, Omitted: p.Omitted, Verdicts: p.Verdicts, Warnings: p.Warnings, Details: p.Details,
		}
		if p.State == control.Disabled {
			e.Reason = "disabled: " + e.Reason
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// onlySoftware reports that no counter speaks for the provider, or still might.
func (e *engineEntry) onlySoftware() bool {
	return e.Software && !slices.ContainsFunc(e.Verdicts, func(v control.Standing) bool { return v.Verdict != string(kstat.Software) })
}

func (e *engineEntry) print(w io.Writer, flags engineFlags) {
	detail := func(text string) { fmt.Fprintln(w, "    ", plain.Text(text)) }
	fmt.Fprintf(w, "(%s) %s\n", plain.Text(e.Name), plain.Text(e.Description))
	if flags.capabilities > 0 && len(e.Algorithms) > 0 {
		fmt.Fprintf(w, " [%s]\n", strings.Join(e.Algorithms, ", "))
	}
	switch {
	case !e.Tested:
	case e.Available:
		detail("[ available ]")
	case e.Refused:
		detail("[ refused ]")
	default:
		detail("[ unavailable ]")
	}
	if !e.Available && flags.capabilities+flags.test+flags.verbose > 0 {
		detail(e.Reason)
	}
	if e.Keyless {
		detail("nothing was tested with a key; only " + strings.Join(e.Passed, " and ") + " passed")
	}
	for _, o := range e.Untested {
		detail(fmt.Sprintf("not tested: %s: %s", o.Algorithm, o.Reason))
	}
	if flags.verbose == 0 {
		return
	}
	for _, line := range e.Details {
		detail(line)
	}
	if len(e.Passed) > 0 {
		detail("passed: " + strings.Join(e.Passed, ", "))
	}
	if len(e.StoredOnly) > 0 {
		detail("only with keys that it stores: " + strings.Join(e.StoredOnly, ", "))
	}
	for _, v := range e.Verdicts {
		detail(fmt.Sprintf("%s: %s: %s", v.Algorithm, v.Verdict, v.Reason))
	}
	var reasons []string
	omitted := map[string][]string{}
	for _, o := range e.Omitted {
		if omitted[o.Reason] == nil {
			reasons = append(reasons, o.Reason)
		}
		omitted[o.Reason] = append(omitted[o.Reason], o.Algorithm)
	}
	for _, reason := range reasons {
		detail(fmt.Sprintf("left out: %s: %s", strings.Join(omitted[reason], ", "), reason))
	}
	for _, warning := range e.Warnings {
		detail("warning: " + warning)
	}
}
