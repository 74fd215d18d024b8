package hsmtest

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/pkcs11"
)

func (c *TestCard) wantCounter(format, statistic string, want int) {
	c.t.Helper()
	if got := c.counter(format, statistic); got != want {
		c.t.Fatalf("%s = %d, want %d", statistic, got, want)
	}
}

func (c *TestCard) show(format string) (string, error) {
	command := c.CounterCommand(format)
	return output(exec.Command(command[0], command[1:]...))
}

func TestSoftwareFallbackLeavesCountersStill(t *testing.T) {
	h := load(t, cardWithKeys(t, "ncp", "n2cp"))
	h.card.Set(MaxRSABits, 1024)
	h.card.Set(MinBytes, 512)
	h.sign("small")
	h.sign("large")
	for _, size := range []int{496, 512} {
		_, err := h.encrypt(mechanism(pkcs11.CKM_AES_ECB, nil), size)
		check(t, err)
	}
	h.card.Set(AllSoftware, 1)
	h.sign("small")
	h.card.want(Operations, 5)
	h.card.wantCounter("ncp", "rsaprivate", 1)
	h.card.wantCounter("n2cp", "aes", 1)
}

func TestJobsInstancesTrafficAndReset(t *testing.T) {
	h := load(t, cardWithKeys(t, "ncp"))
	h.card.Set(Instances, 2)
	h.card.Set(Jobs, 3)
	h.sign("small")
	h.sign("small")
	h.card.wantCounter("ncp", "ncp1:rsaprivate", 3)
	h.card.AddTraffic("rsaprivate", 100)
	h.sign("small")
	h.card.wantCounter("ncp", "rsaprivate", 109)

	crtime := func() string {
		text, err := h.card.show("ncp")
		check(t, err)
		return regexp.MustCompile("crtime.*").FindString(text)
	}
	before := crtime()
	h.card.ResetCounters()
	h.card.wantCounter("ncp", "rsaprivate", 0)
	if crtime() == before {
		t.Error("a reset kept crtime")
	}

	h.card.Set(HideCounters, 1)
	h.sign("small")
	_, fileErr := os.Stat(h.card.CounterPath("ncp"))
	if _, err := h.card.show("ncp"); err == nil || fileErr == nil {
		t.Error("hidden counters can be read")
	}
	h.card.Set(HideCounters, 0)
	h.card.wantCounter("ncp", "rsaprivate", 3)
}

func TestEveryFormat(t *testing.T) {
	rows := map[string]string{
		"ncp":        `ncp:0:ncp0:rsaprivate\t7\n`,
		"n2cp":       `n2cp:1:n2cp1:aes\t2147483648\n`,
		"nitrox":     `\[1\].*\n.*\n  Completed: 2147483648\n`,
		"nitrox-sdk": `Packet Requests: +-2147483648 +0\n`,
		"qat":        ` 2: +2 +2\n 3: +1 +1\n`,
		"qat-intel":  `Responses\[AE  3\]: +536870912 \|`,
		"ccp":        ` RSA: 7\n`,
		"zcrypt":     `^7\n2147483648\n$`,
		"interrupts": ` 40: +4 +3 `,
		"custom":     `^rsaprivate: 7\n`,
	}
	card := Simulated(t, "web", slices.Collect(maps.Keys(rows))...)
	card.Set(Instances, 2)
	card.AddTraffic("rsaprivate", 7)
	card.AddTraffic("aes", 1<<31)
	for format, row := range rows {
		shown, err := card.show(format)
		check(t, err)
		paths, _ := filepath.Glob(card.CounterPath(format))
		var files strings.Builder
		for _, path := range paths {
			text, err := os.ReadFile(path)
			check(t, err)
			files.Write(text)
		}
		if files.String() != shown || !regexp.MustCompile(row).MatchString(shown) {
			t.Errorf("%s: want %q in both of\n%s\n%s", format, row, shown, &files)
		}
	}
	if _, err := card.module.NewCard("odd", "ncpp"); err == nil || !strings.Contains(err.Error(), "ncpp") {
		t.Errorf("an unknown format: %v", err)
	}
}

func TestCounterFileIsNeverTorn(t *testing.T) {
	const digests, jobs = 3000, 9973 // a prime, which a torn number is unlikely to be a multiple of
	h := load(t, Simulated(t, "web", "n2cp"))
	h.card.Set(Jobs, jobs)
	done := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < digests && err == nil; i++ {
			if err = h.DigestInit(h.session, mechanism(pkcs11.CKM_SHA256, nil)); err == nil {
				_, err = h.Digest(h.session, message)
			}
		}
		done <- err
	}()
	for last := 0; len(done) == 0; {
		now := h.card.counter("n2cp", "sha256")
		if now < last || now%jobs != 0 {
			t.Errorf("read %d after %d", now, last)
		}
		last = now
	}
	check(t, <-done)
	h.card.wantCounter("n2cp", "sha256", digests*jobs)
}

func TestCardBehindRemoteTransport(t *testing.T) {
	card := cardWithKeys(t, "ncp")
	client, err := findLibrary("pkcs11/p11-kit-client.so", "p11-kit-modules")
	check(t, err)
	// p11-kit reads the client's address as it reads a module's `remote:` line.
	check(t, signElsewhere(client, "P11_KIT_SERVER_ADDRESS=|p11-kit remote "+card.Module))
	card.wantCounter("ncp", "rsaprivate", 1)
}
