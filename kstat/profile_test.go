package kstat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	t2Parsable = "ncp:0:ncp0:class\tmisc\nncp:0:ncp0:crtime\t40.5\nncp:0:ncp0:rsaprivate\t70\nncp:0:ncp0:rsapublic\t3\n" +
		"ncp:0:ncp0:status\ton: line\nncp:1:ncp1:rsaprivate\t7\nncp:1:ncp1:rsapublic\t0\n" +
		"n2cp:0:n2cp0:aes\t11\nn2cp:0:n2cp0:des\t1\nn2cp:0:n2cp0:des3\t2\nn2cp:0:n2cp0:sha1\t5\nn2cp:0:n2cp0:sha1hmac\t6\n"
	ncpBlocks = "module: ncp                             instance: 0\nname:   ncp0                            class:    misc\n" +
		"\trsaprivate                      31\n\trsapublic                       4\n\n"
	nitroxText = "NITROX [0] Request Statistics\n  Posted: 90\n  Completed: 88\n  Dropped: 1\n"
	rule       = "----------------------------------------\n"
	sdkText    = rule + "   SSL Record Processing\n" + rule + "   Record Encrypt   Record Decrypt\nPacket Requests:  900  800\n" + rule +
		"\n   Crypto Processing\n" + rule + "   Encrypt   Decrypt\nPacket Requests:  -2  10\nBytes In:  5000000000  7\n" + rule +
		"   HMAC\nPacket Requests:  6\n" + rule + "   Something New\nPacket Requests:  1000\n"
	qatLinux = "AE          Requests        Responses\n 0:               12               10\n 1:               21               20\n"
	qatIntel = "+------+\n| FW Statistics for Qat Device |\n+------+\n| Firmware Requests [AE  0]:   9 |\n| Firmware Responses[AE  0]:   8 |\n" +
		"| RAS Events        [AE  0]: 500 |\n+------+\n| Firmware Requests [AE 10]:   7 |\n| Firmware Responses[AE 10]:   6 |\n"
	ccpText = "Total Interrupts Handled: 99\n Total Operations: 99\n AES: 1\n XTS AES: 20\n SHA: 2\n SHA: 3\n RSA: 4\n Pass-Thru: 50\n ECC: 0\n"
	irqText = "       CPU0       CPU1\n 30:  4294967295  11  PCI-MSI 1-edge  qat0-bundle0\n 31:  1  2  PCI-MSI 2-edge  eth0, qat0-bundle1\n" +
		" 32:  700  700  PCI-MSI 3-edge  nvme0q1\nLOC:  5  5  Local timer interrupts\nERR:  0\n"
	dcaText = "dca:0:dca0:3desbytes\t9000\ndca:0:dca0:3desjobs\t9\ndca:0:dca0:rngbytes\t64\ndca:0:dca0:rngjobs\t1\ndca:0:dca0:rngsha1jobs\t2\n" +
		"dca:0:dca0:rsaprivate\t17\ndca:0:dca0:rsapublic\t4\ndca:0:dcac0:hard\t33\nn2rng:0:n2rng0:rngbytes\t800\nn2rng:0:n2rng0:rngjobs\t8\n"
	kcfText = "kcf:0:rsa_provider_stats:kcf_ops_passed\t500\nkcf:0:n2rng_0_12_provider_stats:kcf_ops_passed\t60\n" +
		"kcf:0:dca_1_10_provider_stats:kcf_ops_passed\t7\nkcf:0:dca_1_10_provider_stats:kcf_ops_total\t9\nkcf:0:ncp_0_11_provider_stats:kcf_ops_passed\t1\n"
	lunaText = "HSM Event Counters:\n\n Operation Requests:  9000\n Operation Errors:  70\n Crypto Operation Requests:  41\n" +
		" Crypto Operation Errors:  2\n\nCommand Result : 0 (Success)\n"
	nShieldText = "+ServerGlobals:\n   -ReplyCount   900\n+PerModule:\n   +#1:\n      +ModuleEnvStats:\n         -SerialNumber 0000-0000-0000\n" +
		"      +ModuleJobStats:\n         -CmdCount   32\n         -ReplyCount   30\n         -CPULoadPercent 0.5\n   +#2:\n      +ModuleJobStats:\n" +
		"         -ReplyCount   4\n+Connections:\n   +#1:\n      -ReplyCount   800\n"
	octeonText = "CPT instruction requests   61\nCPT instruction latency    7000\nCPT NCB read requests      300\n"
)

// openFiles writes each text to a file, and opens spec on a glob of them all.
func openFiles(t testing.TB, spec Spec, texts ...string) (*Devices, string) {
	t.Helper()
	dir := t.TempDir()
	for i, text := range texts {
		writeFile(t, filepath.Join(dir, fmt.Sprint("stats", i)), text)
	}
	spec.Path = filepath.Join(dir, "stats*")
	d := Open([]Spec{spec})
	return d, dir
}

func writeFile(t testing.TB, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func readCounter(t testing.TB, d *Devices, statistic string) (Sample, error) {
	c, err := d.Counter(statistic)
	if err != nil {
		return Sample{}, err
	}
	return c.Read(t.Context())
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v, want one with %q", err, text)
	}
}

func customSpec(format, pattern, target string) Spec {
	return Spec{Profile: "custom", Format: format, Pattern: pattern, Map: map[string]string{"rsaprivate": target}}
}

type totals = map[string]uint64

var profileCases = []struct {
	spec Spec
	text string
	want totals
}{
	{Spec{Profile: "ncp"}, t2Parsable, totals{"rsaprivate": 77, "rsapublic": 3}},
	{Spec{Profile: "ncp"}, "Last login: today\r\n" + strings.ReplaceAll(t2Parsable, "\n", "\r\n"), totals{"rsaprivate": 77}},
	{Spec{Profile: "ncp"}, ncpBlocks, totals{"rsaprivate": 31, "rsapublic": 4}},
	{Spec{Profile: "ncp"}, strings.ReplaceAll(ncpBlocks, "\t", ""), totals{"rsaprivate": 31}},
	{Spec{Profile: "n2cp"}, t2Parsable, totals{"aes": 11, "des": 1, "des3": 2, "sha1": 5, "sha1hmac": 6}},
	{Spec{Profile: "nitrox"}, nitroxText, totals{"aes": 88, "des3": 88}},
	{Spec{Profile: "nitrox-sdk"}, sdkText, totals{"aes": 1<<32 - 2 + 10, "sha1hmac": 6}},
	{Spec{Profile: "qat"}, qatLinux, totals{"rsaprivate": 30, "aes": 30}},
	{Spec{Profile: "qat"}, qatIntel, totals{"ecdsasign": 14}},
	{Spec{Profile: "ccp"}, ccpText, totals{"aes": 1, "des3": 2, "sha256": 3, "rsaprivate": 4}},
	{Spec{Profile: "ccp"}, strings.Replace(ccpText, "SHA", "3DES", 1), totals{"des3": 2, "sha1": 3}},
	{Spec{Profile: "zcrypt"}, "123\n", totals{"rsaprivate": 123, "aes": 123}},
	{Spec{Profile: "dca"}, dcaText, totals{"rsaprivate": 17, "rsapublic": 4, "des3": 9, "rng": 3}},
	{Spec{Profile: "n2rng"}, dcaText, totals{"rng": 8}},
	{Spec{Profile: "kcf"}, kcfText, totals{"rsaprivate": 8, "aes": 8}},
	{Spec{Profile: "kcf"}, "kcf:0:ncp_0_11_provider_stats:kcf_ops_passed\t0\n", totals{"rsaprivate": 0}},
	{Spec{Profile: "luna"}, lunaText, totals{"rsaprivate": 41, "aes": 41}},
	{Spec{Profile: "nshield"}, nShieldText, totals{"ecdsasign": 34}},
	{Spec{Profile: "nshield"}, strings.ReplaceAll(strings.ReplaceAll(nShieldText, "\n      ", "\n"), "+Mod", "+#Mod"), totals{"aes": 34}},
	{Spec{Profile: "caam"}, "77\n", totals{"rsaprivate": 77, "sha256": 77}},
	{Spec{Profile: "octeon"}, octeonText, totals{"rsaprivate": 61, "aes": 61}},
	{Spec{Profile: "interrupts"}, irqText, totals{"rsaprivate": 13}},
	{Spec{Profile: "interrupts", Handler: "nvme*"}, irqText, totals{"aes": 1400}},
	{customSpec("kstat", "", "ncp:1::rsaprivate"), t2Parsable, totals{"rsaprivate": 7}},
	{customSpec("kstat", "", "/^rsap/"), t2Parsable, totals{"rsaprivate": 80}},
	{customSpec("labels", "", "RSA ops"), "title\nRSA ops: 5\nother: 9\nstate: up\n", totals{"rsaprivate": 5}},
	{customSpec("number", "", "count"), " 42 \n", totals{"rsaprivate": 42}},
	{customSpec("regex", `^done=(\d+)$`, "count"), "done=4\nundone=100\ndone=5\n", totals{"rsaprivate": 9}},
	{customSpec("regex", `rsa=(?P<rsa>\d+) aes=(?P<aes>\d+)`, "rsa"), "rsa=4 aes=9\n", totals{"rsaprivate": 4}},
	{Spec{Profile: "nitrox", Map: map[string]string{"rsaprivate": "Posted"}}, nitroxText, totals{"rsaprivate": 90, "aes": 88}},
}

func TestProfiles(t *testing.T) {
	for _, c := range profileCases {
		t.Run(c.spec.Profile, func(t *testing.T) {
			layouts := map[string][]string{"one file": {c.text}, "two files": {c.text, c.text}}
			if c.spec.Profile != "interrupts" {
				layouts["two files joined"] = []string{c.text + c.text}
			}
			for layout, texts := range layouts {
				d, _ := openFiles(t, c.spec, texts...)
				for statistic, want := range c.want {
					if layout != "one file" && (layout != "two files" || c.spec.Map["rsaprivate"] != "ncp:1::rsaprivate") {
						want *= 2
					}
					sample, err := readCounter(t, d, statistic)
					if err != nil || sample.Total() != want {
						t.Errorf("%s: %s = %d, %v; want %d", layout, statistic, sample.Total(), err, want)
					}
				}
			}
		})
	}
}

func TestLunaHasNoUsualPlace(t *testing.T) {
	wantError(t, Spec{Profile: "luna"}.Validate(), "set path or command")
}

func TestSumIsNamedAsKstatShowsIt(t *testing.T) {
	d, _ := openFiles(t, Spec{Profile: "nitrox-sdk"}, sdkText)
	const want = "cavium:::Crypto_*_Packet_Requests"
	if sample, err := readCounter(t, d, "aes"); err != nil || sample.Name != want {
		t.Errorf("name = %q, %v; want %q", sample.Name, err, want)
	}
}

func TestMissingIsNotZero(t *testing.T) {
	for _, c := range []struct {
		spec                  Spec
		text, statistic, want string
	}{
		{Spec{Profile: "nitrox"}, nitroxText, "rsaprivate", "Nitrox has no public RSA"},
		{Spec{Profile: "nitrox-sdk"}, sdkText, "rsaprivate", "Nitrox has no public RSA"},
		{Spec{Profile: "nitrox"}, nitroxText, "sha256", "counts only ciphers"},
		{Spec{Profile: "dca"}, dcaText, "aes", "no counter for aes"},
		{Spec{Profile: "n2rng"}, dcaText, "rsaprivate", "only random numbers"},
		{Spec{Profile: "kcf"}, "kcf:0:rsa_provider_stats:kcf_ops_passed\t500\n", "rsaprivate", "is missing"},
		{Spec{Profile: "kcf"}, "kcf:0:rsa_provider_stats:kcf_ops_passed\t0\nkcf:0:ncp_0_1_provider_stats:kcf_ops_passed\t0\n", "aes", "sys_config"},
		{Spec{Profile: "luna"}, "Operation Requests: 5\n", "aes", "is missing"},
		{Spec{Profile: "nshield"}, "+ServerGlobals:\n -ReplyCount 5\n", "aes", "no counters"},
		{Spec{Profile: "nshield"}, nShieldText + "+ModuleJobStats:\n -ReplyCount many\n", "aes", "malformed"},
		{Spec{Profile: "octeon"}, "CPT instruction requests   1,000\n", "aes", "malformed"},
		{Spec{Profile: "n2cp"}, t2Parsable, "rc4", "no counter for rc4"},
		{Spec{Profile: "ncp"}, t2Parsable, "aes", "profile n2cp"},
		{Spec{Profile: "ncp"}, t2Parsable, "dsasign", "ncp:::dsasign is missing"},
		{Spec{Profile: "ncp"}, "dca:0:dca0:rsaprivate\t5\n", "rsaprivate", "is missing"},
		{Spec{Profile: "ncp"}, "ncp:0:ncp0:rsaprivate\tmany\n", "rsaprivate", `"many" is not a whole number`},
		{Spec{Profile: "ncp"}, "", "rsaprivate", "is empty"},
		{Spec{Profile: "qat"}, "\x1b[2Jnonsense\n", "aes", `no counters in "\x1b[2Jnonsense"`},
		{Spec{Profile: "qat"}, qatLinux + " 2: 1 x\n", "aes", "malformed"},
		{Spec{Profile: "zcrypt"}, "12 13\n", "aes", "malformed"},
		{Spec{Profile: "interrupts", Handler: "interrupts"}, irqText, "aes", "counters.handler"},
		{customSpec("number", "", "count"), "1", "aes", "counters.map"},
		{customSpec("kstat", "", "rsaprivate"), "p11accel:0:cpu:rsaprivate\t9\n", "rsaprivate", "no counters"},
	} {
		d, _ := openFiles(t, c.spec, c.text)
		_, err := readCounter(t, d, c.statistic)
		wantError(t, err, c.want)
	}
}

func TestRise(t *testing.T) {
	row := func(instance int, created string, n any) string {
		return fmt.Sprintf("ncp:%d:ncp%[1]d:crtime\t%s\nncp:%[1]d:ncp%[1]d:rsaprivate\t%[3]v\n", instance, created, n)
	}
	for _, c := range []struct {
		name, before, after string
		rise                uint64
		err                 string
	}{
		{"plain", row(0, "1", 5), row(0, "1", 12), 7, ""},
		{"wrap at 32 bits", row(0, "1", 1<<32-2), row(0, "1", 3), 5, ""},
		{"wrap at 64 bits", row(0, "1", uint64(1<<64-2)), row(0, "1", 3), 5, ""},
		{"signed, past 31 bits", row(0, "1", 1<<31-1), row(0, "1", -1<<31+1), 2, ""},
		{"signed, past zero", row(0, "1", -1), row(0, "1", 1), 2, ""},
		{"one instance wraps", row(0, "1", 1<<32-1) + row(1, "1", 10), row(0, "1", 0) + row(1, "1", 20), 11, ""},
		{"reset", row(0, "1", 500), row(0, "1", 3), 0, "fell from 500 to 3"},
		{"reset from far up", row(0, "1", 1<<40-1), row(0, "1", 3), 0, "was reset"},
		{"reset hidden by the sum", row(0, "1", 9) + row(1, "1", 0), row(0, "1", 0) + row(1, "1", 99), 0, "was reset"},
		{"re-created", row(0, "1", 5), row(0, "2", 50), 0, "re-created"},
		{"instance added", row(0, "1", 5), row(0, "1", 5) + row(1, "1", 80), 0, "came or went"},
	} {
		t.Run(c.name, func(t *testing.T) {
			d, dir := openFiles(t, Spec{Profile: "ncp"}, c.before)
			before, err := readCounter(t, d, "rsaprivate")
			if err != nil {
				t.Fatal(err)
			}
			writeFile(t, filepath.Join(dir, "stats0"), c.after)
			after, err := readCounter(t, d, "rsaprivate")
			if err != nil {
				t.Fatal(err)
			}
			rise, err := after.RiseSince(before)
			if c.err != "" {
				wantError(t, err, c.err)
			} else if err != nil || rise != c.rise {
				t.Errorf("rise = %d, %v; want %d", rise, err, c.rise)
			}
		})
	}
}

func TestSeveralProfiles(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "t2"), t2Parsable)
	writeFile(t, filepath.Join(dir, "irq"), irqText)
	specs, err := Resolve([]string{"ncp", "n2cp"}, []Spec{
		{Profile: "interrupts", Path: "irq"},
		{Command: []string{"sh", "-c", "echo >>runs; cat t2"}},
	}, dir)
	if err != nil {
		t.Fatal(err)
	}
	d := Open(specs)
	snap := d.Read(t.Context())
	if runs, _ := os.ReadFile(filepath.Join(dir, "runs")); len(runs) != 1 {
		t.Errorf("the shared command ran %d times", len(runs))
	}
	if rows, err := snap.Rows(); err != nil || len(rows) != strings.Count(t2Parsable, "\n")+2 {
		t.Errorf("rows = %v, %v", rows, err)
	}
	for statistic, want := range (totals{"rsaprivate": 77, "aes": 11, "ecdsasign": 13}) {
		c, err := d.Counter(statistic)
		if err != nil {
			t.Fatal(err)
		}
		if sample, err := c.In(snap); err != nil || sample.Total() != want || c.Weak != (statistic == "ecdsasign") {
			t.Errorf("%s = %d, %v, weak %t; want %d", statistic, sample.Total(), err, c.Weak, want)
		}
	}
}

func FuzzProfiles(f *testing.F) {
	for i, c := range profileCases {
		f.Add(uint8(i), c.text)
		f.Add(uint8(i), "AE Requests Responses\n1: x y\n") // of two faults, always the first is told
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		spec := profileCases[int(which)%len(profileCases)].spec
		p, err := findProfile(spec.Profile)
		if err != nil {
			t.Fatal(err)
		}
		r := reading{device: &device{spec: spec, profile: p}}
		if !strings.Contains(text, "\r") {
			sameWithAnyLineEnds(t, spec, text)
		}
		if err := r.parse([]document{{"a", text}, {"b", text}}); err != nil {
			if message := err.Error(); printable(message) != message {
				t.Errorf("control characters in %q", message)
			}
			return
		}
		for _, row := range r.rows {
			if all := row.ID() + row.Class + row.Value; printable(all) != all || row.Module == OwnModule || row.Class == "" {
				t.Errorf("bad row %#v", row)
			}
		}
	})
}
