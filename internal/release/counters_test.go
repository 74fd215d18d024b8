package release

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
)

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (p11accel_\w+) (\w+)$`)
	metricSample = regexp.MustCompile(`(?m)^(p11accel_\w+)(\{.*\})? \S+$`)
	metricLabel  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// counterFacts reads what monitoring does: the metrics, the health checks and kstat.
func counterFacts(t *testing.T, caller, daemon build) facts {
	s, f := newShowcase(t, caller, daemon), facts{}
	get := func(path string) string {
		response, err := http.Get("http://" + s.address + path)
		check(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		check(t, err)
		f.add("GET %s: %d", path, response.StatusCode)
		return string(body)
	}
	get("/healthz")
	get("/readyz")
	metrics := get("/metrics")
	for _, m := range metricType.FindAllStringSubmatch(metrics, -1) {
		f.add("metric %s has the type %s", m[1], m[2])
	}
	for _, sample := range metricSample.FindAllStringSubmatch(metrics, -1) {
		name := sample[1]
		for _, label := range metricLabel.FindAllStringSubmatch(sample[2], -1) {
			f.add("metric %s has the label %s", name, label[1])
			// Queries select by these values. A device's statistics are the device's own.
			if label[1] == "kind" || label[1] == "verdict" || label[1] == "statistic" && !strings.Contains(name, "device") {
				f.add("metric %s has %s", name, label[0])
			}
		}
	}

	type row struct {
		Module, Name, Class, Statistic string
		Instance                       int
	}
	for _, r := range decode[[]row](t, s.Run("kstat", "--json", "p11accel:0:cpu:", "p11accel:0:fallback:", "ncp:::rsaprivate")) {
		f.add("kstat %s:%d:%s:%s is in the class %s", r.Module, r.Instance, r.Name, r.Statistic, r.Class)
	}
	f.add("kstat -p prints %q", s.MustRun(t, "kstat", "-p", "p11accel:0:fallback:rsaprivate"))
	return f
}
