package meter

import (
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/internal/plain"
)

func FuzzSpeedOutput(f *testing.F) {
	f.Add("+DTP:2048:private:rsa:1\n+R1:1500:2048:1.00\n+R1:1400:2048:1.01\n+R2:9:2048:1\n+R2:9:2048:1\n", true)
	f.Add("+DT:sha256:1:16\n+R:100:sha256:1.000000\n+R:100:sha256:NaN\n", false)
	f.Add("speed: Unknown algorithm \x1b\n", false)
	f.Fuzz(func(t *testing.T, output string, two bool) {
		processes := 1
		if two {
			processes = 2
		}
		timings, err := readPhases(strings.NewReader(output), processes, 2, func() time.Duration { return 0 })
		if err != nil && plain.Text(err.Error()) != err.Error() || err == nil && len(timings) != 2 {
			t.Errorf("got %v, %q", timings, err)
		}
		for _, timing := range timings {
			if timing.Operations <= 0 || timing.Elapsed <= 0 {
				t.Errorf("no rate follows from %+v", timing)
			}
		}
	})
}
