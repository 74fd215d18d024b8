package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// measureCounterRows gives the daemon the counter file that is refused, and the largest that is not.
func measureCounterRows(b *bench) error {
	d, err := b.daemon("providers: [{name: cpu, type: cpu, profile: zcrypt, counters: {path: count, timeout: 1m}}]\n")
	if err != nil {
		return err
	}
	for _, file := range []struct {
		rows int
		want string
	}{{4 << 20, "narrow it"}, {20_000, "zcrypt19999"}} {
		if err := d.WriteFile("count", []byte(strings.Repeat("1\n", file.rows))); err != nil {
			return err
		}
		if r := d.Run("kstat", "-p"); !strings.Contains(r.Stdout+r.Stderr, file.want) {
			return fmt.Errorf("kstat of %d rows did not say %q: %s", file.rows, file.want, r.Stderr)
		}
	}
	memory, err := peakMemory(d)
	if err == nil {
		b.add(row{measure: "Peak memory over an 8 MiB counter file of tiny rows", unit: "MB", lowerIsBetter: true, target: 100, ours: memory})
	}
	return err
}

const everySetting = `- name: site%[1]d.example.org
  file: /etc/p11accel/keys/site%[1]d.key
  passphrase_file: /etc/p11accel/keys/site%[1]d.pass
  certificate: /etc/p11accel/keys/site%[1]d.crt
  providers: [cpu]
  allow: {users: [www-data, haproxy], groups: [proxies]}
  uses: [sign, decrypt]
`

// A badConfiguration is a head, a line that is repeated with its number, and a tail.
type badConfiguration struct {
	head, repeated string
	times          int
	tail, cause    string
}

var badConfigurations = []badConfiguration{
	{"keys:\n", everySetting, 170_000, "- {name: site1.example.org, file: k}\n", "already used"},
	{"keys:\n", everySetting, 170_000, "- [", "not valid YAML"},
	{"keys: {", "%d,", 7_000_000, "}", "the limit"},
	{"keys:\n- {name: a, allow: &a {users: [" + strings.Repeat("a,", 60_000) + "]}}\n", "- {name: k%d, allow: *a}\n", 1000, "", "the limit"},
}

func (c badConfiguration) write(path string) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	w := bufio.NewWriter(f)
	fmt.Fprint(w, c.head)
	for i := range c.times {
		fmt.Fprintf(w, c.repeated, i)
	}
	fmt.Fprint(w, c.tail)
	return w.Flush()
}

// measureRefusal reports the worst of several configurations that are refused late.
func measureRefusal(b *bench) error {
	d, err := daemontest.Prepare(daemontest.Options{})
	if err != nil {
		return err
	}
	b.atEnd(d.Close)
	var seconds, megabytes float64
	path := filepath.Join(b.dir, "bad.yaml")
	for _, c := range badConfigurations {
		if err := c.write(path); err != nil {
			return err
		}
		cmd := d.Command("serve", "--config", path)
		if r := daemontest.Run(cmd); r.Code <= 0 || !strings.Contains(r.Stderr, c.cause) {
			return fmt.Errorf("a configuration was not refused with %q: %.500s", c.cause, r.Stderr)
		}
		seconds = max(seconds, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
		if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
			megabytes = max(megabytes, float64(usage.Maxrss)*1024/1e6)
		}
	}
	b.add(row{measure: "Refusing the worst configuration: processor time", unit: "s", lowerIsBetter: true, target: 2, ours: samples{seconds}})
	b.add(row{measure: "Refusing the worst configuration: peak memory", unit: "MB", lowerIsBetter: true, target: 500, ours: samples{megabytes}})
	return nil
}
