package cpu

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/avx2"
	"github.com/p11accel/p11accel/engine/cpu/internal/general"
	"github.com/p11accel/p11accel/engine/cpu/internal/ifma"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

// The values of the `kernel` setting.
const (
	KernelAuto   = "auto"   // whatever is fastest here
	KernelIFMA   = "ifma"   // IFMA whatever its speed, and the provider is down without it
	KernelScalar = "scalar" // the fastest but for IFMA
)

// kernels lists the RSA kernels.
var kernels = []candidate{
	newCandidate("AVX-512 IFMA", KernelIFMA, ifma.Available(), ifma.New(ifma.NewWorker)),
	newCandidate("AVX2", "", avx2.Available(), avx2.Kernel{}),
}

// HasIFMA reports whether this CPU and operating system offer AVX-512 IFMA.
func HasIFMA() bool { return ifma.Available() }

// A candidate is a kernel that a provider may use.
type candidate struct {
	kernel.Kernel
	instructions string
	setting      string // the value of `kernel` that insists on it, if it needs a rare CPU
	available    bool
	// unusable says why not to use it. The self-test runs once, when first asked for.
	unusable func() error
}

func newCandidate(instructions, setting string, available bool, k kernel.Kernel) candidate {
	return candidate{k, instructions, setting, available, sync.OnceValue(func() error {
		if !available {
			return fmt.Errorf("this CPU has no %s", instructions)
		}
		if err := kernel.SelfTest(k); err != nil {
			return fmt.Errorf("the %s kernel failed its self-test (%w)", instructions, err)
		}
		return nil
	})}
}

// A measurer times kernels, and then the general way, at each common size.
type measurer func(kernels []candidate) map[int][]kernel.Speed

// measured keeps the times of each list of kernels, by their instructions, so that a reload does not take them again.
var measured = struct {
	sync.Mutex
	speeds map[string]map[int][]kernel.Speed
}{speeds: map[string]map[int][]kernel.Speed{}}

func measure(candidates []candidate) map[int][]kernel.Speed {
	var names string
	var list []kernel.Kernel
	for _, c := range candidates {
		names, list = names+c.instructions+",", append(list, c.Kernel)
	}
	measured.Lock()
	defer measured.Unlock()
	if measured.speeds[names] == nil {
		measured.speeds[names] = kernel.Measure(append(list, general.Kernel{}))
	}
	return measured.speeds[names]
}

// chooseKernels keeps the candidates that the setting allows and that give their
// known answers, plans each size by their speeds, and describes the choice in p's state.
func (p *Provider) chooseKernels(setting string, candidates []candidate, measure measurer) {
	var whyScalar string
	for _, c := range candidates {
		if setting == KernelScalar && c.setting != "" {
			continue
		}
		err := c.unusable()
		switch {
		case err == nil:
			p.kernels = append(p.kernels, c)
		case c.setting == setting:
			p.state.Down = fmt.Errorf("`kernel: %s` is set, but %w: use `kernel: auto`", setting, err)
		case c.available:
			p.state.Warnings = append(p.state.Warnings, err.Error())
		}
		if c.setting != "" {
			whyScalar = cmp.Or(err, fmt.Errorf("the %s kernel was the slower here", c.instructions)).Error()
		}
	}
	way := "scalar RSA, as " + cmp.Or(whyScalar, "configured")
	if len(p.kernels) > 0 {
		speeds := measure(p.kernels)
		for _, bits := range kernel.Sizes() {
			plan := newPlan(p.kernels, speeds[bits], setting)
			p.plans[bits] = plan
			p.state.Details = append(p.state.Details, plan.describe(bits, p.kernels, speeds[bits]))
			for _, s := range plan.stages {
				if c := p.kernels[s.kernel]; c.setting != "" {
					way = c.instructions + " RSA kernel"
				}
			}
		}
	}
	p.state.Description = "host processor, " + way
}
