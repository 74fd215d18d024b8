package cpu

import (
	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/engine/provider"
)

// gainfulSizes are the RSA sizes, rising, at which a kernel saves more than the trip costs. At 1024 bits it does not.
var gainfulSizes = []int{2048, 3072, 4096}

// An rsaWay is the best code that the provider has for one size of RSA key.
type rsaWay int

const (
	generalWay rsaWay = iota // OpenSSL's own exponentiation
	otherKernel
	ifmaKernel
)

// wayFor says what does RSA of one of the gainfulSizes.
func (p *Provider) wayFor(bits int) rsaWay {
	switch stages := p.plans[bits].stages; {
	case len(stages) == 0:
		return generalWay
	case p.kernels[stages[0].kernel].setting == KernelIFMA:
		return ifmaKernel
	}
	return otherKernel
}

// gainless lists the work that a program does better itself. It follows from
// which code would run on each side, and so is settled at start with the plans.
func gainless(wayFor func(bits int) rsaWay, hasIFMA bool) (list []provider.Gainless) {
	from := 1
	for _, bits := range gainfulSizes {
		way := wayFor(bits)
		if way == generalWay {
			continue
		}
		list = append(list, provider.Gainless{Algorithm: op.RSA, MinBits: from, MaxBits: bits - 1})
		if from = bits + 1; hasIFMA && way != ifmaKernel {
			list = append(list, provider.Gainless{Algorithm: op.RSA, MinBits: bits, MaxBits: bits, IfTuned: true})
		}
	}
	// Go's curves beat OpenSSL's general code for any curve, and nothing here beats its code for one.
	// A P-256 signature costs less than the trip either way.
	return append(list,
		provider.Gainless{Algorithm: op.RSA, MinBits: from, MaxBits: provider.AnyBits},
		provider.Gainless{Algorithm: op.ECDSA, MinBits: 256, MaxBits: 256},
		provider.Gainless{Algorithm: op.ECDSA, MinBits: 384, MaxBits: 384, IfTuned: true},
		provider.Gainless{Algorithm: op.ECDSA, MinBits: 521, MaxBits: 521, IfTuned: true})
}
