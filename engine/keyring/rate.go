package keyring

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/p11accel/p11accel/engine/op"
)

// A Rate allows Count operations in each period, which may all come at once. The zero Rate is no limit.
type Rate struct {
	Count int
	Per   time.Duration
}

// ratePeriods gives each period's names, with the one that is printed first.
var ratePeriods = map[time.Duration][]string{
	time.Second: {"s", "sec", "second"}, time.Minute: {"m", "min", "minute"}, time.Hour: {"h", "hour"}, 24 * time.Hour: {"d", "day"},
}

// ParseRate reads a rate such as 500/s. Empty text, and "none", are the zero Rate.
func ParseRate(text string) (Rate, error) {
	plain := strings.ToLower(strings.NewReplacer(" ", "", "_", "").Replace(text))
	if plain == "" || plain == "none" {
		return Rate{}, nil
	}
	number, unit, _ := strings.Cut(plain, "/")
	if count, err := strconv.ParseUint(number, 10, 31); err == nil && count > 0 {
		for per, names := range ratePeriods {
			for _, name := range names {
				if name == unit {
					return Rate{int(count), per}, nil
				}
			}
		}
	}
	return Rate{}, op.ErrInvalid.Errorf("%.40q is not a rate: write a whole number above zero and a period, as in 500/s, 60/m, 100/h or 10/d, or none", text)
}

// String returns what [ParseRate] reads, which is empty for no limit.
func (r Rate) String() string {
	if r == (Rate{}) {
		return ""
	}
	return fmt.Sprintf("%d/%s", r.Count, ratePeriods[r.Per][0])
}

// An Allowance is what is left of a Rate. The zero value is full, and is safe for concurrent use.
type Allowance struct {
	mu     sync.Mutex
	of     Rate
	bucket *rate.Limiter
	latest time.Time
}

// Take spends one operation, if there is one. A new rate starts full.
func (a *Allowance) Take(r Rate, now time.Time) bool {
	if r == (Rate{}) {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.of != r {
		a.of, a.bucket = r, rate.NewLimiter(rate.Limit(float64(r.Count)/r.Per.Seconds()), r.Count)
	}
	// Callers' clocks arrive out of order, and the limiter would grant the same interval twice.
	if now.After(a.latest) {
		a.latest = now
	}
	return a.bucket.AllowN(a.latest, 1)
}

// Refund returns an operation that was taken and not done.
func (a *Allowance) Refund() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.bucket != nil {
		a.bucket.AllowN(a.latest, -1)
	}
}

// Full reports whether forgetting a would change nothing.
func (a *Allowance) Full(now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.bucket == nil || a.bucket.TokensAt(now) >= float64(a.of.Count)
}
