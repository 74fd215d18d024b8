package speed

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/audit"
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/ipc/client"
	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/ipc/control/evidence"
	"github.com/p11accel/p11accel/kstat"
)

// No question to the daemon should take this long.
const answerTimeout = 2 * time.Minute

type target struct {
	name       string
	simulated  bool
	algorithms []string
	away       error // why it takes no work now
}

func (p target) offers(t test) bool { return slices.Contains(p.algorithms, t.algorithm.String()) }

func ask[In, Out any](ctx context.Context, r *runner, c control.Command[In, Out], in In) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return c.Call(ctx, r.daemon, in)
}

// survey learns which providers there are to measure.
func (r *runner) survey(ctx context.Context) error {
	status, err := ask(ctx, r, control.Status, control.None{})
	if err != nil {
		return err
	}
	r.report.Version, r.ordered = status.Version, status.Policy == "ordered"
	var names []string
	for _, p := range status.Providers {
		names = append(names, p.Name)
		if r.Provider != "" && r.Provider != p.Name {
			continue
		}
		found := target{name: p.Name, simulated: p.Simulated, algorithms: p.Algorithms}
		if p.State != control.Up {
			found.away = fmt.Errorf("%s: %s", p.State, p.Reason)
		}
		r.providers = append(r.providers, found)
	}
	if len(r.providers) == 0 {
		return op.ErrInvalid.Errorf("no provider is called %q: choose from %s", r.Provider, strings.Join(names, ", "))
	}
	return nil
}

func (r *runner) dial(ctx context.Context, provider string) (*client.Client, error) {
	// Waiting for a daemon that has gone would be timed as work.
	return client.Dial(ctx, client.Options{Socket: r.Socket, Provider: provider, ReconnectWait: -1})
}

// namedKey returns the type and size of the key to measure with.
func (r *runner) namedKey(ctx context.Context) (op.Key, error) {
	c, err := r.dial(ctx, "")
	if err != nil {
		return op.Key{}, err
	}
	defer c.Close()
	key, err := c.OpenKey(ctx, r.Key)
	if err != nil {
		return op.Key{}, err
	}
	return key.Info().Key, nil
}

// verdict has the daemon probe for the work that p measured.
func (r *runner) verdict(ctx context.Context, row Row, p Point) (verdict kstat.Verdict, reason string) {
	kind := audit.Kind{Algorithm: row.test.algorithm, Bits: row.test.key.Bits, Public: p.verb == op.Verify}
	check := audit.Check{Provider: row.Provider, Kind: kind, Bytes: p.Bytes}
	if kind.KeySpec().Type != 0 {
		check.Key = r.Key
	}
	// A slow device's proof takes as long as it takes, and the daemon bounds that.
	result, err := evidence.Watch(ctx, r.daemon, check, func(p kstat.Progress) {
		if p.Slow {
			r.say(".")
		}
	})
	if err != nil {
		return kstat.Unknown, err.Error()
	}
	return result.Verdict, result.Reason
}
