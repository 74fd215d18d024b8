package cpu

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

// A plan says what code does RSA of one size. A request goes down its stages until one
// gives it a checked result. The zero plan has none, and leaves all to the general way.
type plan struct {
	stages []stage
	// settled says that the last stage has the last word on the keys that it takes.
	settled bool
}

// A stage gives a kernel the waiting requests, most at a time, while there are at least least.
type stage struct {
	kernel      int // among the provider's
	least, most int
}

// newPlan picks the fastest code for a lone request, and for a batch if that is faster still.
// speeds has one more than kernels, for the general way. The kernel that setting names wins whatever its speed.
func newPlan(kernels []candidate, speeds []kernel.Speed, setting string) (p plan) {
	general := len(kernels)
	ranked := func(cost func(i int) time.Duration) (order []int) {
		for i, speed := range speeds {
			if speed.Lone > 0 || i == general {
				order = append(order, i)
			}
		}
		rank := func(i int) time.Duration {
			if i < general && kernels[i].setting == setting {
				return 0
			}
			return cost(i)
		}
		slices.SortStableFunc(order, func(i, j int) int { return cmp.Compare(rank(i), rank(j)) })
		return order
	}
	lone := ranked(func(i int) time.Duration { return speeds[i].Lone })
	full := ranked(func(i int) time.Duration {
		if i == general {
			return speeds[i].Lone
		}
		return speeds[i].Full / time.Duration(kernels[i].Batch())
	})[0]
	if full != general {
		// A batch costs the same however few of its lanes are used.
		least, most := max(2, int(speeds[full].Full/speeds[lone[0]].Lone)+1), kernels[full].Batch()
		if least <= most {
			p.stages = append(p.stages, stage{full, least, most})
		}
	}
	// What fails its check in a kernel that needs a rare CPU gets another try in common code.
	for _, i := range lone[:slices.Index(lone, general)] {
		p.stages = append(p.stages, stage{i, 1, 1})
		if p.settled = kernels[i].setting == ""; p.settled {
			break
		}
	}
	return p
}

// batch returns the most requests that the plan takes at once.
func (p plan) batch() int {
	if len(p.stages) == 0 {
		return 1
	}
	return p.stages[0].most
}

// describe gives the choice, and the times that it was made by.
func (p plan) describe(bits int, kernels []candidate, speeds []kernel.Speed) string {
	const general = "libcrypto"
	choice := general
	if i := slices.IndexFunc(p.stages, func(s stage) bool { return s.least == 1 }); i >= 0 {
		choice = kernels[p.stages[i].kernel].instructions
	}
	if choice += " for one request"; p.batch() > 1 {
		choice += fmt.Sprintf(", %s for %d or more", kernels[p.stages[0].kernel].instructions, p.stages[0].least)
	}
	var times []string
	for i, k := range kernels {
		if speeds[i].Lone > 0 {
			times = append(times, fmt.Sprintf("%s %d alone and %d in a batch of %d", k.instructions,
				speeds[i].Lone.Microseconds(), speeds[i].Full.Microseconds()/int64(k.Batch()), k.Batch()))
		}
	}
	times = append(times, fmt.Sprint(general, " ", speeds[len(kernels)].Lone.Microseconds()))
	return fmt.Sprintf("RSA-%d: %s (microseconds for each at start: %s)", bits, choice, strings.Join(times, ", "))
}
