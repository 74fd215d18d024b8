package daemon_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

func TestKeyUseReachesTheLogTheMetricsAndTop(t *testing.T) {
	t.Parallel()
	_, pem := newIdentity(t)
	address := freeAddress(t)
	const keys = "keys: [{name: www, file: www.key, rate: 3/d}, {name: idle, file: www.key}]\n"
	d := daemontest.New(t, daemontest.Options{Config: keys + fmt.Sprintf("metrics: {listen: '%s'}\n", address), Files: map[string][]byte{"www.key": pem}})
	scrape := func() string {
		response, err := http.Get("http://" + address + "/metrics")
		ok(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		ok(t, err)
		return string(text)
	}
	key := openKey(t, d.Socket, "www")
	ok(t, signs(key))
	if strings.Contains(scrape(), "www") {
		t.Error("the metrics name a key without being asked to")
	}

	ok(t, d.Configure(keys+fmt.Sprintf("metrics: {listen: '%s', keys: true}\nlog: {key_use: summary}\n", address)))
	ok(t, d.Reload(t.Context()))
	ok(t, signs(key))
	ok(t, signs(key))
	wantError(t, signs(key), "over its rate of 3/d")
	for _, want := range []string{`{key="www",result="ok"} 3`, `{key="www",result="refused"} 1`, `{key="idle",result="ok"} 0`} {
		if !strings.Contains(scrape(), "p11accel_key_operations_total"+want+"\n") {
			t.Errorf("the metrics lack %s", want)
		}
	}
	if top := d.MustRun(t, "top", "--interval", "100ms"); !regexp.MustCompile(`\nwww +0 +0 +0 +3 +\w+ ago`).MatchString(top) || strings.Contains(top, "idle") {
		t.Errorf("top shows\n%s", top)
	}

	ok(t, d.Stop())
	for _, want := range []string{"count=2 .* result=ok", "count=1 .* result=overloaded"} {
		if !regexp.MustCompile(fmt.Sprintf(`key use: %s user=\S+ uid=%d process=daemon.test pid=%d\n`, want, os.Geteuid(), os.Getpid())).MatchString(d.Log()) {
			t.Errorf("the log lacks %s:\n%s", want, d.Log())
		}
	}
}
