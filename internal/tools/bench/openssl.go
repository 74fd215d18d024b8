package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

const (
	needsIFMA  = "this CPU has no IFMA"
	signatures = "signs/s"
)

var rsaSizes = []int{2048, 3072, 4096}

// timeOpenSSL times private operations. Processes that outnumber the cores start
// and stop a little apart, which would show in a run of only a second.
func (b *bench) timeOpenSSL(o meter.OpenSSL, bits int, args ...string) (meter.Timing, error) {
	period := time.Second
	if o.Processes > cores && !b.quick {
		period *= 2
	}
	timings, err := o.Speed(b.ctx, period, 1, append(args, fmt.Sprint("rsa", bits))...)
	if err != nil {
		return meter.Timing{}, err
	}
	return timings[0], nil
}

func (b *bench) opensslAlone(o meter.OpenSSL, bits int) sampler {
	return func() (float64, error) {
		timing, err := b.timeOpenSSL(o, bits)
		return timing.Rate(), err
	}
}

func (b *bench) opensslOffloaded(d *daemontest.Daemon, o meter.OpenSSL, bits int, args ...string) sampler {
	o.Env = append(o.Env, "P11ACCEL_SOCKET="+d.Socket, "OPENSSL_ENGINES="+filepath.Join(b.lib, "engines-3"))
	return func() (rate float64, err error) {
		err = b.offloaded(d, "rsaprivate", func() (int, error) {
			timing, err := b.timeOpenSSL(o, bits, args...)
			rate = timing.Rate()
			return timing.Operations, err
		})
		return rate, err
	}
}

func (b *bench) throughEngine(d *daemontest.Daemon, processes, bits int) sampler {
	return b.opensslOffloaded(d, meter.OpenSSL{Processes: processes}, bits, "-engine", "p11accel")
}
