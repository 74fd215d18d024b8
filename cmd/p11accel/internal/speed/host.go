package speed

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"

	"github.com/p11accel/p11accel/engine/op"
	"github.com/p11accel/p11accel/internal/meter"
	"github.com/p11accel/p11accel/kstat"
)

// A host is a set-up of the machine's own OpenSSL.
type host struct {
	name string
	env  []string
}

var (
	plainHost = host{name: "host OpenSSL"}
	// The second setting leaves an Arm processor only NEON.
	hostWithoutAES = host{"host OpenSSL, AES-NI off", []string{meter.WithoutAESNI, "OPENSSL_armcap=0x1"}}
)

// hosts returns the set-ups to time t in. Advice rests on the first.
func (r *runner) hosts(t test) []host {
	usesAES := strings.HasPrefix(t.algorithm.String(), "AES") || t.algorithm == op.RAND
	switch {
	case usesAES && r.AESNI == AESNIOff:
		return []host{hostWithoutAES}
	case usesAES && r.AESNI == AESNIBoth:
		return []host{plainHost, hostWithoutAES}
	}
	return []host{plainHost}
}

// hostProcesses is at most one a core, since more would only take turns.
func (r *runner) hostProcesses(t test) int {
	return min(r.connections(t), runtime.GOMAXPROCS(0))
}

func (r *runner) measureHosts(ctx context.Context, t test, sizes []int) error {
	for _, h := range r.hosts(t) {
		row := Row{Algorithm: t.name, Provider: h.name, Verdict: kstat.Software, test: t}
		var err error
		for i := 0; i < len(sizes) && err == nil; i++ {
			var points []Point
			points, err = r.measureHost(ctx, row, h, sizes[i], t.opensslArgs(sizes[i], r.Decrypt))
			row.Points = append(row.Points, points...)
		}
		switch {
		case err == nil:
			r.report.Host = append(r.report.Host, row)
		case ctx.Err() != nil || errors.Is(err, exec.ErrNotFound):
			return err
		default:
			r.report.Skipped, r.report.Incomplete = append(r.report.Skipped, Skip{Algorithm: t.name, Provider: h.name, Reason: err.Error()}), true
		}
	}
	return nil
}

// busyWarning notices when the host's OpenSSL did not get whole cores. Whichever
// side runs more threads then takes more of the machine, and looks faster.
func busyWarning(hostRows []Row) string {
	const enough = 0.8
	var had, asked float64
	for _, row := range hostRows {
		for _, p := range row.Points {
			had, asked = had+p.CPU*p.Rate, asked+float64(p.Callers)
		}
	}
	if had >= enough*asked {
		return ""
	}
	return fmt.Sprintf("the machine is busy, and the host's OpenSSL got only %.0f%% of its cores: "+
		"trust the processor times rather than the rates, or run this again when it is quiet", 100*had/asked)
}

// measureHost returns a point for each of the test's verbs.
func (r *runner) measureHost(ctx context.Context, row Row, h host, size int, args []string) ([]Point, error) {
	verbs, processes := row.test.verbs(r.Decrypt), r.hostProcesses(row.test)
	r.announce(row, verbs[0], size)
	busy, err := meter.OpenSSL{Env: h.env, Processes: processes}.Speed(ctx, r.duration(), len(verbs), args...)
	lone := busy
	if err == nil && processes > 1 && r.Compare {
		lone, err = meter.OpenSSL{Env: h.env}.Speed(ctx, r.duration()/latencyShare, len(verbs), args...)
	}
	if err != nil {
		r.conclude(err, Point{})
		if errors.Is(err, exec.ErrNotFound) {
			err = fmt.Errorf("comparing needs the openssl command: %w", err)
		}
		return nil, err
	}
	points := make([]Point, len(verbs))
	for i, verb := range verbs {
		points[i] = newPoint(verb, size, processes, busy[i])
		if processes == 1 || r.Compare {
			points[i].Latency = 1 / lone[i].Rate()
		}
	}
	r.conclude(nil, points[0])
	return points, nil
}
