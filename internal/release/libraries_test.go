package release

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func symbolFacts(t *testing.T, caller, _ build) facts {
	f := facts{}
	for _, folder := range []string{"engines-3", "ossl-modules", "pkcs11"} {
		library, err := elf.Open(caller.library(folder))
		check(t, err)
		symbols, err := library.DynamicSymbols()
		check(t, err)
		check(t, library.Close())
		for _, symbol := range symbols {
			if symbol.Section != elf.SHN_UNDEF && elf.ST_TYPE(symbol.Info) == elf.STT_FUNC {
				f.add("%s/p11accel.so exports %s", folder, symbol.Name)
			}
		}
	}
	return f
}

var (
	engineCommand    = regexp.MustCompile(`(?m)^ +(\w+): .*\n +\(input flags\): (\S+)`)
	engineAlgorithms = regexp.MustCompile(`(?m)^ \[(.*)\]$`)
	mechanism        = regexp.MustCompile(`(?m)^  ([\w-]+)`)
)

const (
	viaProvider = "-provider p11accel -provider default -propquery ?p11accel.offload=yes"
	viaModule   = "pkcs11-tool --module $MODULE --input-file message --output-file out"
	aesFlags    = "-aes-128-cbc -K 000102030405060708090a0b0c0d0e0f -iv 0f0e0d0c0b0a09080706050403020100"
)

// libraryWork has the same result each time, in the file "out", and raises the statistic.
var libraryWork = []struct{ what, statistic, command string }{
	{"ENGINE: a named key's signature", "rsaprivate", "openssl dgst -engine p11accel -keyform engine -sign token-rsa -out out message"},
	{"ENGINE: a PEM key's signature", "rsaprivate", "openssl dgst -engine p11accel -sign files/rsa.key -out out message"},
	{"ENGINE: a ciphertext", "aes", "openssl enc -engine p11accel " + aesFlags + " -bufsize 200000 -in large -out out"},
	{"ENGINE: a digest", "sha256", "openssl dgst -engine p11accel -engine_impl -sha256 -binary -out out large"},
	{"provider: a reference's signature", "rsaprivate", "openssl dgst " + viaProvider + " -sign references/cpu-rsa.key -out out message"},
	{"provider: a URI's signature", "rsaprivate", "openssl dgst " + viaProvider + " -sign p11accel:cpu-sign-only -out out message"},
	{"provider: a PEM key's signature", "rsaprivate", "openssl dgst " + viaProvider + " -sign files/rsa.key -out out message"},
	{"provider: a substitute", "rsaprivate", "openssl pkeyutl " + viaProvider + " -decrypt -inkey references/token-rsa.key -in block -out out"},
	{"provider: a ciphertext", "aes", "openssl enc " + viaProvider + " " + aesFlags + " -bufsize 200000 -in large -out out"},
	{"provider: a digest", "sha256", "openssl dgst " + viaProvider + " -sha256 -binary -out out large"},
	{"module: a signature", "rsaprivate", viaModule + " --sign --mechanism SHA256-RSA-PKCS --id $ID"},
	{"module: a digest", "sha256", viaModule + " --hash --mechanism SHA256"},
}

// libraryFacts drives the three libraries with stock programs.
func libraryFacts(t *testing.T, caller, daemon build) facts {
	s, f := serveStored(t, daemon), facts{}
	check(t, s.WriteFile("message", message))
	check(t, s.WriteFile("block", []byte(strings.Repeat("\x17", 256))))
	// This much goes as a stream, and through shared memory.
	check(t, s.WriteFile("large", []byte(strings.Repeat(string(message), 10_000))))
	key, err := dial(t, s.Daemon).OpenKey(t.Context(), "token-rsa")
	check(t, err)
	host := strings.NewReplacer("$MODULE", caller.library("pkcs11"), "$ID", fmt.Sprintf("%x", key.Info().ID))
	run := func(command string) string {
		words := strings.Fields(command)
		for i := range words {
			words[i] = host.Replace(words[i])
		}
		cmd := caller.beside(s.Daemon, words[0], words[1:]...)
		cmd.Env = append(cmd.Env, "P11ACCEL_OFFLOAD=all", "P11ACCEL_TIMEOUT=1m", "P11ACCEL_TRUST=nobody", "P11ACCEL_OPTIONAL=no")
		return output(t, cmd)
	}

	for _, work := range libraryWork {
		check(t, s.WriteFile("out", nil))
		before := s.MustTally(t, "", work.statistic)
		run(work.command)
		if s.MustTally(t, "", work.statistic) == before {
			t.Errorf("%s did not come from the daemon", work.what)
		}
		f.add("%s %s", work.what, outcome(readFile(t, filepath.Join(s.Dir, "out")), nil))
	}
	s.signWithReferences(t, caller)

	listing := run("openssl engine -c -vvvv p11accel")
	for _, command := range engineCommand.FindAllStringSubmatch(listing, -1) {
		f.add("ENGINE: the command %s takes a %s", command[1], command[2])
	}
	for _, list := range engineAlgorithms.FindAllStringSubmatch(listing, -1) {
		for name := range strings.SplitSeq(list[1], ", ") {
			f.add("ENGINE: offers %s", name)
		}
	}
	for _, m := range mechanism.FindAllStringSubmatch(run("pkcs11-tool --module $MODULE --token-label p11accel --list-mechanisms"), -1) {
		f.add("module: offers %s", m[1])
	}
	return f
}
