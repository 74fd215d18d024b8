package cpu

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/engine/cpu/internal/kernel"
)

func TestTheFasterCodeWins(t *testing.T) {
	const rare, common = 0, 1
	list := []candidate{{Kernel: liar{4}, instructions: "IFMA", setting: KernelIFMA}, {Kernel: liar{2}, instructions: "AVX2"}}
	speeds := func(times ...int) (all []kernel.Speed) {
		for i := 0; i < len(times); i += 2 {
			all = append(all, kernel.Speed{Lone: time.Duration(times[i]), Full: time.Duration(times[i+1])})
		}
		return all
	}
	for name, c := range map[string]struct {
		setting string
		speeds  []kernel.Speed
		want    plan
		says    string
	}{
		"IFMA is fastest": {KernelAuto, speeds(200, 500, 400, 600, 700, 700),
			plan{[]stage{{rare, 3, 4}, {rare, 1, 1}, {common, 1, 1}}, true}, "IFMA for one request, IFMA for 3 or more"},
		"only in batches": {KernelAuto, speeds(450, 500, 400, 600, 700, 700),
			plan{[]stage{{rare, 2, 4}, {common, 1, 1}}, true}, "AVX2 for one request, IFMA for 2 or more"},
		"never": {KernelAuto, speeds(450, 1300, 400, 600, 700, 700),
			plan{[]stage{{common, 2, 2}, {common, 1, 1}}, true}, "AVX2 for one request, AVX2 for 2 or more"},
		"but is insisted on": {KernelIFMA, speeds(450, 1300, 400, 600, 700, 700),
			plan{[]stage{{rare, 3, 4}, {rare, 1, 1}, {common, 1, 1}}, true}, "IFMA for one request, IFMA for 3 or more"},
		"batches do not pay": {KernelAuto, speeds(0, 0, 400, 900, 700, 700),
			plan{[]stage{{common, 1, 1}}, true}, "AVX2 for one request ("},
		"libcrypto wins alone": {KernelAuto, speeds(0, 0, 800, 1000, 700, 700),
			plan{[]stage{{common, 2, 2}}, false}, "libcrypto for one request, AVX2 for 2 or more"},
		"and is the second try": {KernelAuto, speeds(200, 900, 800, 1500, 700, 700),
			plan{[]stage{{rare, 1, 1}}, false}, "IFMA for one request ("},
		"and wins everything": {KernelAuto, speeds(900, 4000, 800, 1500, 700, 700), plan{}, "libcrypto for one request ("},
	} {
		got := newPlan(list, c.speeds, c.setting)
		if says := got.describe(2048, list, c.speeds); !reflect.DeepEqual(got, c.want) || !strings.HasPrefix(says, "RSA-2048: "+c.says) {
			t.Errorf("%s: got %v, which says %q", name, got, says)
		}
	}
}
