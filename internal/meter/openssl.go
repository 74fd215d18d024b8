package meter

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/internal/plain"
)

// Settings for [OpenSSL.Env] that hide part of an x86 processor. A word left
// out of OPENSSL_ia32cap would be cleared, and so the first names two.
const (
	WithoutAESNI = "OPENSSL_ia32cap=~0x200000200000000:~0x0"
	WithoutIFMA  = "OPENSSL_ia32cap=:~0x200000"
)

// lastTest runs after any other, and never to its end. It keeps the processes
// alive until their processor time has been read.
const lastTest = "ffdh8192"

// OpenSSL 3.5 runs ML-DSA later still, but before SLH-DSA, and times key generation first.
const lastAfterMLDSA = "SLH-DSA-SHAKE-256f"

// OpenSSL is a way to run `openssl speed`.
type OpenSSL struct {
	Binary string // "openssl" by default
	// Env is added to the caller's environment. Unless it sets OPENSSL_CONF, no
	// configuration is read: the system's might send the work to the daemon.
	Env       []string
	Processes int
}

// Speed runs the test that args select, for d rounded up to whole seconds.
// A public-key test has a phase for the private key and then one for the public
// key; any other has one. Speed returns the first few phases, and skips the rest.
func (o OpenSSL) Speed(ctx context.Context, d time.Duration, phases int, args ...string) ([]Timing, error) {
	last, unwanted := lastTest, 0
	if len(args) > 0 && strings.HasPrefix(args[len(args)-1], "ML-DSA") {
		last, unwanted = lastAfterMLDSA, 1
	}
	phases += unwanted
	seconds := int(math.Ceil(d.Seconds()))
	flags := []string{"speed", "-mr", "-elapsed", "-seconds", strconv.Itoa(seconds)}
	if o.Processes > 1 {
		flags = append(flags, "-multi", strconv.Itoa(o.Processes))
	}
	bounded, stop := context.WithTimeout(ctx, time.Duration(phases*seconds)*time.Second+patience)
	defer stop()
	cmd := exec.CommandContext(bounded, cmp.Or(o.Binary, "openssl"), slices.Concat(flags, args, []string{last})...)
	cmd.Env = slices.Concat(os.Environ(), []string{"OPENSSL_CONF=" + os.DevNull}, o.Env)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	progress, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	timings, err := readPhases(progress, max(o.Processes, 1), phases, func() time.Duration {
		used, _ := FamilyCPU(cmd.Process.Pid)
		return used
	})
	stop()
	_ = cmd.Wait() // it was killed, or has said why it failed
	if err != nil {
		return nil, cmp.Or(ctx.Err(), fmt.Errorf("openssl speed %s: %w", strings.Join(args, " "), err))
	}
	return timings[unwanted:], nil
}

// A phase gathers one result from each process.
type phase struct {
	tag        string
	reports    int
	rate       float64
	operations int
}

// readPhases follows the lines that each process prints as it goes: "+DT..."
// as it starts a phase, and "+R<n>:count:name:seconds" as it ends one.
func readPhases(progress io.Reader, processes, wanted int, cpu func() time.Duration) ([]Timing, error) {
	var phases []*phase
	var timings []Timing
	var complaints []string
	cpuBefore := time.Duration(-1)
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		line := lines.Text()
		fields := strings.Split(line, ":")
		switch {
		case strings.HasPrefix(line, "+DT") && cpuBefore < 0:
			cpuBefore = cpu()
		case !strings.HasPrefix(line, "+") && len(complaints) < 3:
			complaints = append(complaints, plain.Text(line))
		}
		if !strings.HasPrefix(line, "+R") || len(fields) < 4 {
			continue
		}
		count, _ := strconv.Atoi(fields[1])
		seconds, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
		if plausible := count > 0 && count < 1<<40 && seconds >= 1e-6 && seconds < 1e6; !plausible {
			complaints = append(complaints, plain.Text(line))
			break
		}
		i := slices.IndexFunc(phases, func(p *phase) bool { return p.tag == fields[0] })
		if i < 0 {
			i, phases = len(phases), append(phases, &phase{tag: fields[0]})
		}
		p := phases[i]
		p.reports++
		p.operations += count
		p.rate += float64(count) / seconds
		if p.reports < processes {
			continue
		}
		cpuAfter := cpu()
		elapsed := time.Duration(float64(p.operations) / p.rate * float64(time.Second))
		timings = append(timings, Timing{Operations: p.operations, Elapsed: elapsed, CPU: cpuAfter - cpuBefore})
		if cpuBefore = cpuAfter; len(timings) == wanted {
			return timings, nil
		}
	}
	return nil, errors.New(strings.Join(append([]string{"no result"}, complaints...), ": "))
}
