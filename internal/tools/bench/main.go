// Bench is `make bench`: it sets p11accel beside its peers and its targets, in
// one run, and writes a table and a chart. Each comparison has a file of its own.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/p11accel/p11accel/internal/testkit/daemontest"
)

// A comparison adds one or more rows to the table.
type comparison struct {
	name, about string
	run         func(*bench) error
}

var comparisons = []comparison{
	{"kernel", "the IFMA kernel alone, against OpenSSL", compareKernel},
	{"engine", "openssl speed through the ENGINE, against OpenSSL", compareEngine},
	{"provider", "the same through the provider, against OpenSSL 4.0", compareProvider},
	{"bystander", "what the provider costs a program with no private key", compareBystander},
	{"scalar", "the same without IFMA, on either side", compareScalar},
	{"lone", "one request at a time, against OpenSSL in process", compareLone},
	{"public", "public RSA operations, against OpenSSL", comparePublic},
	{"go", "the Go client, against crypto/rsa", compareGo},
	{"keytypes", "named Ed25519, ML-DSA, RSA-PSS and ECDH keys, against OpenSSL in process", compareKeyTypes},
	{"handshake", "processor time of a TLS handshake, against the proxy alone", compareHandshakes},
	{"curves", "the same for ECDSA keys, under when-faster and by name", compareCurves},
	{"softhsm", "SoftHSM through the daemon, against SoftHSM directly", compareSoftHSM},
	{"scrape", "1,000 keys on SoftHSM, scraped every second, against unscraped", compareScraped},
	{"p11kit", "the PKCS#11 module, against p11-kit server", compareP11Kit},
	{"workers", "eight workers through p11-kit remote, against the card directly", compareWorkers},
	{"search", "the PKCS#11 module's first search of 20,000 keys", measureSearch},
	{"libp11", "nginx with a token's key, against libp11", compareLibp11},
	{"async", "HAProxy with ssl-mode-async, against without", compareAsync},
	{"behind", "ENGINEs behind the daemon, against one in process", compareBehind},
	{"cards", "two simulated cards, against one", compareCards},
	{"pool", "processor time of a handshake with the key in a pool, against the proxy alone", comparePoolHandshakes},
	{"hop", "rate and latency through two daemons, against one", compareHop},
	{"servers", "four servers with simulated cards, against one", compareServers},
	{"clients", "a server's memory and processor use with 1,000 idle clients", measureIdleClients},
	{"distance", "one nginx worker with its pool 10 ms away, against on loopback", compareDistance},
	{"audit", "throughput with the audit, against without", compareAudit},
	{"accounting", "throughput with key use logged and limited, against without", compareAccounting},
	{"gcm", "AES-GCM on large buffers, against Go in process", compareGCM},
	{"echo", "AES-GCM on TLS records, against a socket echo", compareEcho},
	{"fairness", "RSA latency under bulk load, against idle", compareFairness},
	{"flood", "RSA latency while another user floods the socket", measureFlood},
	{"unread", "memory while key listings go unread", measureUnread},
	{"latency", "RSA latency from idle to saturation", measureLatency},
	{"cores", "two cores, against one", compareCores},
	{"scale", "5,000 connections and 10,000 keys, against one key", compareScale},
	{"stream", "memory after a 4 GiB stream", measureStream},
	{"start", "a start and a reload with 10,000 keys, and a start with 100,000", measureStart},
	{"counters", "memory over a counter file of tiny rows", measureCounterRows},
	{"refusal", "time and memory to refuse the worst configuration", measureRefusal},
	{"idle", "memory and processor use when idle", measureIdle},
}

func main() {
	if len(os.Args) == 2 && os.Args[1] == echoArgument {
		serveEcho()
		return
	}
	only := flag.String("only", "", "run just these comparisons, separated by commas")
	quick := flag.Bool("quick", false, "one short round of each, to check that they work")
	out := flag.String("out", filepath.Join("build", "bench"), "the folder for bench.md and bench.svg")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: make bench [BENCHFLAGS='-quick -only NAME,...']")
		flag.PrintDefaults()
		fmt.Fprintln(os.Stderr, "\nComparisons:")
		for _, c := range comparisons {
			fmt.Fprintf(os.Stderr, "  %-10s %s\n", c.name, c.about)
		}
	}
	flag.Parse()
	chosen, err := choose(*only)
	if err == nil && flag.NArg() > 0 {
		err = fmt.Errorf("unexpected %q: name comparisons with -only", flag.Arg(0))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		flag.Usage()
		os.Exit(2)
	}
	if err := run(chosen, *quick, *out); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func choose(only string) ([]comparison, error) {
	if only == "" {
		return comparisons, nil
	}
	var chosen []comparison
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(comparisons, func(c comparison) bool { return c.name == name })
		if i < 0 {
			return nil, fmt.Errorf("no comparison is called %q", name)
		}
		chosen = append(chosen, comparisons[i])
	}
	return chosen, nil
}

// run fails if a comparison could not be made. A missed target is a result.
func run(chosen []comparison, quick bool, out string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	lib, err := daemontest.Libs()
	if err != nil {
		return err
	}
	results := report{machine: describeMachine(), quick: quick}
	var failures []error
	for i, c := range chosen {
		fmt.Fprintf(os.Stderr, "[%d/%d] %s: %s\n", i+1, len(chosen), c.name, c.about)
		start := time.Now()
		rows, err := runComparison(ctx, c, lib, quick)
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", c.name, err))
			rows = append(rows, row{measure: c.about, unmeasured: "the comparison failed"})
			fmt.Fprintf(os.Stderr, "        failed: %v\n", err)
		}
		results.rows = append(results.rows, rows...)
		fmt.Fprintf(os.Stderr, "        took %.0f s\n", time.Since(start).Seconds())
	}

	// What was measured comes first.
	slices.SortStableFunc(results.rows, func(a, b row) int { return strings.Compare(a.unmeasured, b.unmeasured) })
	var table, chart bytes.Buffer
	results.writeTable(&table)
	results.writeChart(&chart)
	fmt.Print(table.String())
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	tablePath, chartPath := filepath.Join(out, "bench.md"), filepath.Join(out, "bench.svg")
	if err := errors.Join(os.WriteFile(tablePath, table.Bytes(), 0o644), os.WriteFile(chartPath, chart.Bytes(), 0o644)); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "Wrote %s and %s\n", tablePath, chartPath)
	return errors.Join(failures...)
}
