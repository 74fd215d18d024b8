package cpu

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/p11accel/p11accel/engine/cpu/internal/avx2"
	"github.com/p11accel/p11accel/engine/cpu/internal/ifma"
	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

// The values of the `kernel` setting.
const (
	KernelAuto   = "auto"   // every kernel that works here
	KernelIFMA   = "ifma"   // the same, but the provider is down unless IFMA is among them
	KernelScalar = "scalar" // only those that take one request at a time
)

// kernels lists the RSA kernels, fastest first.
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
	setting      string // the value of `kernel` that insists on it, if any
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

// chooseKernels keeps the candidates that the setting allows and that give
// their known answers, and describes the choice in p's state.
func (p *Provider) chooseKernels(setting string, candidates []candidate) {
	var batching, whyScalar string
	for _, c := range candidates {
		if setting == KernelScalar && c.Batch() > 1 {
			continue
		}
		err := c.unusable()
		if err == nil {
			p.kernels = append(p.kernels, c.Kernel)
			if c.Batch() > 1 && batching == "" {
				batching, p.batch = c.instructions+" RSA kernel", c.Batch()
			}
			continue
		}
		if c.Batch() > 1 {
			whyScalar = cmp.Or(whyScalar, err.Error())
		}
		if c.setting != "" && c.setting == setting {
			p.state.Down = fmt.Errorf("`kernel: %s` is set, but %w: use `kernel: auto`", setting, err)
		} else if c.available {
			p.state.Warnings = append(p.state.Warnings, err.Error())
		}
	}
	p.state.Description = "host processor, " + cmp.Or(batching, "scalar RSA, as "+cmp.Or(whyScalar, "configured"))
}
