// Soak is `make soak`: it keeps nginx and HAProxy making TLS handshakes through
// the daemon and a simulated card while it breaks each of them in turn. It passes
// only if no handshake fails but for a damaged key, the daemon is degraded whenever
// one does, the counts add up, and nothing grows or is left behind. Start at [run].
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// settings say what run to make.
type settings struct {
	duration time.Duration // the least; faults that are slow to recover from add to it
	faults   int
	seed     uint64
	// hangTimeout is the card's hang_timeout, or zero for the daemon's default.
	hangTimeout time.Duration
	progress    io.Writer
}

func main() {
	s := settings{progress: os.Stderr}
	flag.DurationVar(&s.duration, "duration", 10*time.Minute, "how long to run")
	flag.IntVar(&s.faults, "faults", 240, "how many faults to cause")
	flag.Uint64Var(&s.seed, "seed", 0, "repeat the faults of the run that printed this seed")
	flag.Parse()
	if flag.NArg() > 0 || s.duration <= 0 || s.faults <= 0 {
		fmt.Fprintln(os.Stderr, "usage: make soak [SOAKFLAGS='-duration 2m -faults 48 -seed 7'], with a duration and faults above zero")
		os.Exit(2)
	}
	if s.seed == 0 {
		s.seed = 1 + rand.Uint64N(1e9)
	}
	if err := soak(s); err != nil {
		fmt.Fprintf(os.Stderr, "soak: failed with seed %d:\n%v\n", s.seed, err)
		os.Exit(1)
	}
	fmt.Println("\nPassed.")
}

func soak(s settings) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Printf("Seed %d: %d faults in %v. The card is simulated.\n", s.seed, s.faults, s.duration)
	r, err := run(ctx, s)
	if r != nil {
		r.print(os.Stdout)
	}
	return err
}
