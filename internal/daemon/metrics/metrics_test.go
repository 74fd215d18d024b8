package metrics

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/p11accel/p11accel/ipc/control"
	"github.com/p11accel/p11accel/kstat"
)

const monitoring = "../../../configs/monitoring/"

type fake struct {
	status control.DaemonStatus
	stuck  error
}

func (f *fake) Status(context.Context) control.DaemonStatus { return f.status }
func (f *fake) KeyUse() ([]control.KeyUse, uint64) {
	return []control.KeyUse{{Name: "www", OK: 3, Last: time.Unix(1e9, 0)}}, 0
}
func (f *fake) Alive(context.Context) error { return f.stuck }

func (f *fake) Counters(context.Context) ([]kstat.Row, []string) {
	row := kstat.Row{Module: "ncp", Name: "a\"b\n\xff", Statistic: "rsaprivate", Value: "12", Simulated: true}
	return []kstat.Row{row, row, {Module: "ncp", Statistic: "class", Value: "misc"}}, []string{"one is missing"}
}

func newFake() *fake {
	return &fake{status: control.DaemonStatus{Fallbacks: map[string]uint64{"rsaprivate": 2}, Providers: []control.ProviderStatus{{
		Name: "card0", State: control.Up, Simulated: true, Workers: 8, WorkersUp: 6, Operations: map[string]uint64{"rsaprivate": 7},
		Latency:     control.Latency{Bounds: []float64{0.001, 0.01}, Counts: []uint64{4, 2, 1}},
		Verdicts:    []control.Standing{{Algorithm: "rsa2048", Verdict: "hardware", Proved: time.Unix(900, 0)}},
		KeyVerdicts: []control.Standing{{Algorithm: "rsa2048", Verdict: "hardware", Key: "www"}},
	}}}}
}

func get(source Source, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler(source).ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command("promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, out)
	}
}

func TestMetrics(t *testing.T) {
	page := get(newFake(), "/metrics").Body.String()
	for _, line := range []string{
		`p11accel_operations_total{provider="card0",statistic="rsaprivate"} 7`,
		`p11accel_operations_total{provider="card0",statistic="aes"} 0`,
		`p11accel_provider_workers{provider="card0"} 8`,
		`p11accel_provider_workers_up{provider="card0"} 6`,
		`p11accel_fallbacks_total{statistic="rsaprivate"} 2`,
		`p11accel_request_duration_seconds_bucket{provider="card0",le="0.01"} 6`,
		`p11accel_request_duration_seconds_count{provider="card0"} 7`,
		`p11accel_verdict{algorithm="rsa2048",provider="card0",simulated="true",verdict="hardware"} 1`,
		`p11accel_verdict{algorithm="rsa2048",provider="card0",simulated="true",verdict="software"} 0`,
		`p11accel_verdict_proved_timestamp_seconds{algorithm="rsa2048",provider="card0",simulated="true"} 900`,
		`p11accel_stored_key_verdicts{provider="card0",simulated="true",verdict="hardware"} 1`,
		`p11accel_device_statistic{device_instance="0",module="ncp",name="a\"b\n` + "\uFFFD" + `",simulated="true",statistic="rsaprivate"} 12`,
		`p11accel_device_sources_unreadable 1`,
	} {
		if !strings.Contains(page, line+"\n") {
			t.Errorf("missing %s", line)
		}
	}
	promtool(t, page, "check", "metrics")
}

func TestHealth(t *testing.T) {
	f := newFake()
	expect := func(live, ready, healthy bool) {
		t.Helper()
		for path, want := range map[string]bool{"/livez": live, "/readyz": ready, "/healthz": healthy} {
			if got := get(f, path); (got.Code == http.StatusOK) != want {
				t.Errorf("%s: %d %s", path, got.Code, got.Body)
			}
		}
	}
	f.status.Ready = true
	expect(true, true, true)
	f.status.Degraded = true
	expect(true, true, false)
	f.status.Ready = false
	expect(true, false, false)
	f.stuck = context.DeadlineExceeded
	expect(false, false, false)
}

func TestAlertRules(t *testing.T) { promtool(t, "", "test", "rules", monitoring+"alerts_test.yaml") }

func TestRulesAndDashboardUseRealMetrics(t *testing.T) {
	page := get(newFake(), "/metrics").Body.String()
	for _, name := range []string{"alerts.yaml", "dashboard.json"} {
		text, err := os.ReadFile(monitoring + name)
		used := regexp.MustCompile(`p11accel_\w+`).FindAllString(string(text), -1)
		if err != nil || len(used) == 0 {
			t.Fatal(name, err)
		}
		for _, metric := range used {
			if !regexp.MustCompile(`(?m)^` + metric + `[ {]`).MatchString(page) {
				t.Errorf("%s uses %s, which does not exist", name, metric)
			}
		}
	}
}

func TestDashboardQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, _ := os.ReadFile(monitoring + "dashboard.json")
	if err := json.Unmarshal(text, &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatal(err)
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			expr, _ := json.Marshal(strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
			rules += "  - {record: panel, expr: " + string(expr) + "}\n"
		}
	}
	path := t.TempDir() + "/rules.yaml"
	if err := os.WriteFile(path, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "", "check", "rules", "--lint=none", path)
}
