package hsmtest

import (
	"testing"

	"github.com/p11accel/p11accel/kstat"
)

func TestEveryProfileReadsTheCard(t *testing.T) {
	formats := append(kstat.Profiles(), "qat-intel")
	card := Simulated(t, "web", formats...)
	card.Set(Instances, 2)
	for _, statistic := range []string{"aes", "aes", "rsaprivate", "rsaprivate", "rng", "rng"} {
		card.AddTraffic(statistic, 11)
	}
	for _, format := range formats {
		spec, statistic, want := kstat.Spec{Profile: format, Path: card.CounterPath(format)}, "aes", uint64(22)
		switch format {
		case "ncp", "ccp", "dca":
			statistic = "rsaprivate"
		case "n2rng":
			statistic = "rng"
		case "qat-intel":
			spec.Profile, want = "qat", 66
		case "qat", "zcrypt", "interrupts", "kcf", "caam", "octeon", "luna", "nshield":
			want = 66
		case "custom":
			spec.Format, spec.Map = "labels", map[string]string{"aes": "aes"}
		}
		counter, err := kstat.Open([]kstat.Spec{spec}).Counter(statistic)
		check(t, err)
		if sample, err := counter.Read(t.Context()); sample.Total() != want {
			t.Errorf("%s: %s = %d, want %d: %v", format, statistic, sample.Total(), want, err)
		}
	}
}
